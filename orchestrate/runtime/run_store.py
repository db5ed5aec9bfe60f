"""Everything that is stored about one run. Actors meet here and nowhere else."""

import time
from pathlib import Path
from typing import Any, Literal

import msgspec

from orchestrate.agents.transcript import Record
from orchestrate.agents.turn import Ending
from orchestrate.errors import UsageError
from orchestrate.events import Event
from orchestrate.mailbox.mail import Body, Mail
from orchestrate.mailbox.mailbox import FileMailbox, Mailbox
from orchestrate.runtime.ledger import Charge
from orchestrate.runtime.options import Options
from orchestrate.runtime.roster import Roster
from orchestrate.store.document import Document, FileDocument
from orchestrate.store.files import StoreError
from orchestrate.store.locks import Mutex
from orchestrate.store.log import FileLog, Log
from orchestrate.store.semaphore import FileSemaphore, Semaphore
from orchestrate.store.shared_file import SYNC_FOLDER
from orchestrate.tasks.board import Board, FileBoard

FORMAT_VERSION = 1

RunKind = Literal["run", "exec"]
RunState = Literal["running", "completed", "failed", "stopped"]


class RunRecord(msgspec.Struct, frozen=True, kw_only=True):
    format: int
    id: str
    kind: RunKind
    prompt: str | None
    options: Options
    directory: str
    """Where the user started it."""
    project: str
    """What groups runs: the repository's git directory, or `directory` outside a repository."""
    can_ask: bool
    """Whether someone is there to answer a permission question."""
    started_at: float = msgspec.field(default_factory=time.time)
    ended_at: float | None = None
    state: RunState = "running"
    reason: str | None = None
    result: str | None = None
    ending: Ending | None = None
    """How the last turn of an `exec` ended."""
    api_error_status: int | None = None

    base: str | None = None
    base_is_snapshot: bool = False
    branch: str | None = None
    tip: str | None = None
    tolerated_failure: str | None = None
    """Under `--allow-failing-base`: why `--verify` fails on the tip, until it first passes."""
    deleted_tests: tuple[str, ...] = ()


class _Versioned(msgspec.Struct):
    format: int


def read_record(folder: Path) -> RunRecord:
    path = folder / "run.json"
    try:
        data = path.read_bytes()
        if (version := msgspec.json.decode(data, type=_Versioned).format) > FORMAT_VERSION:
            raise UsageError(
                f"Run {folder.name} is stored in format {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade orchestrate to open it."
            )
        return msgspec.json.decode(data, type=RunRecord)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StoreError(f"{path} is damaged ({error}). It was left as it is.") from error


class RunStore:
    def __init__(self, folder: Path, record: RunRecord) -> None:
        self.id = record.id
        self.folder = folder
        self.record: Document[RunRecord] = FileDocument(folder / "run.json", record)
        self.roster: Document[Roster] = FileDocument(folder / "team.json", Roster())
        self.board: Board = FileBoard(folder / "tasks")
        self.mailbox: Mailbox = FileMailbox(folder / "inboxes")
        self.events: Log[Event] = FileLog(folder / "events.jsonl", Event, durable=False)
        self.ledger: Log[Charge] = FileLog(folder / "ledger.jsonl", Charge)
        self.places: Semaphore = FileSemaphore(folder / SYNC_FOLDER / "places", record.options.agents)

        self.repository = folder / "repo.git"
        self.worktrees = folder / "worktrees"
        self.outputs = folder / "outputs"
        self.scratch = folder / "tmp"
        self.package_cache = folder / "cache"

    def transcript(self, agent: str) -> Log[Record]:
        return FileLog(self.folder / "transcripts" / f"{agent}.jsonl", Record)

    def presence(self, name: str) -> Mutex:
        """Held for as long as that agent, or the runtime, lives."""
        return Mutex(self.folder / SYNC_FOLDER / f"{name}.alive")

    async def amend_record(self, **facts: Any) -> RunRecord:
        return await self.record.update(lambda record: msgspec.structs.replace(record, **facts))

    async def post(self, sender: str, recipient: str, mail_id: str, body: Body) -> None:
        mail = Mail(id=mail_id, sender=sender, body=body)
        await self.mailbox.send(recipient, msgspec.structs.replace(mail, priority="now") if mail.is_control else mail)
