"""Everything that is stored about one run. Actors meet here and nowhere else."""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import trio

from orchestrate.agents.definitions import Definition
from orchestrate.agents.transcript import Record
from orchestrate.events import Event, MailSent
from orchestrate.mailbox.mail import Body, Idle, Mail, Message, Notice, Priority, ShutdownRequest
from orchestrate.mailbox.mailbox import FileMailbox, Mailbox
from orchestrate.models.throttle import Health
from orchestrate.runtime.budget import Account, Call
from orchestrate.runtime.charter import Charter
from orchestrate.runtime.ledger import Charge, Tally
from orchestrate.runtime.policy import Grants, Policy
from orchestrate.runtime.purse import Purse
from orchestrate.runtime.roster import RUNTIME, USER, Roster, wake
from orchestrate.runtime.run_record import RunRecord
from orchestrate.store.document import Document, FileDocument
from orchestrate.store.files import StoreError, write_atomically
from orchestrate.store.locks import Mutex
from orchestrate.store.log import FileLog, Log
from orchestrate.store.semaphore import FileSemaphore, Semaphore
from orchestrate.store.shared_file import SYNC_FOLDER
from orchestrate.tasks.board import Board, FileBoard
from orchestrate.text import one_line
from orchestrate.tools.journal import Journal


class Definitions(msgspec.Struct, frozen=True):
    """As they were when the run began, so that every host agrees and no agent can widen one by editing its file."""

    by_name: dict[str, Definition] = {}


class SlashCommand(msgspec.Struct, frozen=True):
    summary: str
    hint: str = ""
    """Its arguments, as help shows them."""


class SlashCommands(msgspec.Struct, frozen=True):
    """Those that are no skills, for a chat to list."""

    by_name: dict[str, SlashCommand] = {}


@dataclass(frozen=True)
class BatchStore:
    """What the jobs of one batch share."""

    folder: Path
    purse: Purse
    health: Document[Health]

    @classmethod
    def named(cls, name: str, home: Path) -> "BatchStore":
        folder = home / "batches" / name
        return cls(folder, _purse(account_in(folder), home / "runs"), FileDocument(folder / "health.json", Health()))


class RunStore:
    def __init__(self, folder: Path, record: RunRecord) -> None:
        self.id = record.id
        self.folder = folder
        self.record: Document[RunRecord] = FileDocument(folder / "run.json", record)
        self.roster: Document[Roster] = FileDocument(folder / "team.json", Roster())
        self.definitions: Document[Definitions] = FileDocument(folder / "definitions.json", Definitions())
        self.slash_commands: Document[SlashCommands] = FileDocument(folder / "commands.json", SlashCommands())
        self.policy: Document[Policy] = FileDocument(folder / "policy.json", Policy())
        self.grants: Document[Grants] = FileDocument(folder / "grants.json", Grants())
        self.board: Board = FileBoard(folder / "tasks")
        self.mailbox: Mailbox = FileMailbox(folder / "inboxes")
        self.events: Log[Event] = FileLog(folder / "events.jsonl", Event, durable=False)
        self.earlier_events = 0
        """The cursor after the events of earlier sittings."""
        self.ledger: Log[Charge] = FileLog(folder / "ledger.jsonl", Charge)
        self.tally = Tally(self.ledger)
        self.account: Document[Account] = account_in(folder)
        self.purse = _purse(self.account, folder.parent)
        self.health: Document[Health] = FileDocument(folder / "health.json", Health())
        self.places: Semaphore = FileSemaphore(folder / SYNC_FOLDER / "places", record.options.agents)

        self.repository = folder / "repo.git"
        self.repository_lock = Mutex(folder / SYNC_FOLDER / "repository.lock")
        self.worktrees = folder / "worktrees"
        self.outputs = folder / "outputs"
        self.scratch = folder / "tmp"
        self.hook_files = folder / "hooks"
        self.package_cache = folder / "cache"
        self.journal = Journal(folder / "checkpoints")
        self.set_aside = folder / "set-aside"
        self._batch: BatchStore | None = None

    def transcript(self, agent: str) -> Log[Record]:
        return FileLog(self.transcript_file(agent), Record)

    def transcript_file(self, agent: str) -> Path:
        return self.folder / "transcripts" / f"{agent}.jsonl"

    def charter(self, agent: str) -> Document[Charter]:
        return FileDocument(self.folder / "agents" / f"{agent}.json", Charter())

    def report_file(self, agent: str) -> Path:
        return self.outputs / agent / "report.txt"

    def presence(self, name: str) -> Mutex:
        """Held for as long as that agent, or the runtime, lives."""
        return Mutex(self.folder / SYNC_FOLDER / f"{name}.alive")

    def calling(self, agent: str) -> Mutex:
        """Held for the length of each model call. `presence` would not do: a restarted agent holds that again."""
        return _calling(self.folder, agent)

    def batch(self) -> BatchStore | None:
        """The batch that this run is a job of."""
        if self._batch is None and (link := self.folder / "batch").exists():
            name = link.read_text("ascii", "replace").strip()
            if not name.isalnum():
                raise StoreError(f"{link} is damaged. It should hold the name of a folder in batches/.")
            self._batch = BatchStore.named(name, self.folder.parents[1])
        return self._batch

    async def join_batch(self, batch: BatchStore) -> None:
        await trio.to_thread.run_sync(write_atomically, self.folder / "batch", f"{batch.folder.name}\n".encode())
        self._batch = batch

    async def amend_record(self, **facts: Any) -> RunRecord:
        return await self.record.update(lambda record: msgspec.structs.replace(record, **facts))

    async def amend_charter(self, agent: str, **facts: Any) -> Charter:
        return await self.charter(agent).update(lambda charter: msgspec.structs.replace(charter, **facts))

    async def post(self, sender: str, recipient: str, mail_id: str, body: Body) -> None:
        """Control mail and the user come first, then other agents, then notices."""
        priority: Priority = "later" if isinstance(body, Notice | Idle) else "now"
        if isinstance(body, Message) and sender != USER:
            priority = "next"
        await self.mailbox.send(recipient, Mail(id=mail_id, sender=sender, body=body, priority=priority))
        if isinstance(body, Message):
            with suppress(StoreError):  # The mail has gone, and its sender must not be told otherwise.
                await self.events.append(MailSent(sender, recipient, one_line(body.summary or body.text, 300)))

    async def deliver(self, sender: str, recipient: str, mail_id: str, body: Body, *, revive: bool = True) -> None:
        """Post mail, and have a finished subagent or fork started again to read it."""
        await self.post(sender, recipient, mail_id, body)
        if revive and (await self.roster.read()).members[recipient].is_child:
            await self.roster.update(lambda roster: wake(roster, recipient))

    async def request_stop(self, sender: str, reason: str, *, agent: str | None = None) -> None:
        """Of one agent, or of the whole run."""
        await self.post(sender, RUNTIME, f"stop/{secrets.token_hex(8)}", ShutdownRequest(reason, agent))


def _calling(run_folder: Path, agent: str) -> Mutex:
    return Mutex(run_folder / SYNC_FOLDER / f"{agent}.calling")


def account_in(folder: Path) -> FileDocument[Account]:
    return FileDocument(folder / "account.json", Account())


def _purse(account: Document[Account], runs: Path) -> Purse:
    def is_alive(call: Call) -> bool:
        return _calling(runs / call.run, call.agent).is_held()

    return Purse(account, is_alive)
