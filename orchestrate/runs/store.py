"""Everything that is stored about one run. Actors meet here and nowhere else."""

import copy
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

import msgspec
import trio

from orchestrate.agents.transcript import Record
from orchestrate.budget.account import SharedAccount
from orchestrate.budget.ledger import Charge, Tally
from orchestrate.budget.rules import Account, Call
from orchestrate.config.names import RUNTIME, USER
from orchestrate.config.policy import Grants, Policy
from orchestrate.events import Event, MailSent, Warned
from orchestrate.extensions.definitions import Definition
from orchestrate.mailbox.mail import Body, Idle, Mail, Message, Notice, Priority, ShutdownRequest
from orchestrate.mailbox.mailbox import Mailbox, NamespaceMailbox
from orchestrate.models.throttle import Health
from orchestrate.runs.assignment import Assignment, AssignmentUpdate
from orchestrate.runs.edits import Edited
from orchestrate.runs.hook_transcripts import HookTranscripts
from orchestrate.runs.record import RecordUpdate, RunRecord
from orchestrate.runs.roster import Member, MemberUpdate, Roster, amend, wake
from orchestrate.runs.snapshots import Departure, HandedIn, Snapshot
from orchestrate.runs.storage import Storage, board_of
from orchestrate.runs.team_notes import TeamNotes
from orchestrate.store.document import Document
from orchestrate.store.files import StoreError, make_private_folder, write_atomically, writing
from orchestrate.store.lease import Lease
from orchestrate.store.locks import Mutex
from orchestrate.store.log import Log
from orchestrate.store.namespace import FileNamespace, Namespace
from orchestrate.store.semaphore import Semaphore
from orchestrate.store.shared_file import SYNC_FOLDER
from orchestrate.text import one_line, safe_name, well_formed
from orchestrate.tools.checkpoints.journal import Journal
from orchestrate.worktrees.refs import Refs
from orchestrate.worktrees.workdir.known_files import INDEX_FILE

if TYPE_CHECKING:
    from orchestrate.tools.checkpoints.recorder import Recorder

SHELL_FOLDER = "shell"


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
    shared_account: SharedAccount
    health: Document[Health]

    @classmethod
    def named(cls, name: str, storage: Storage) -> "BatchStore":
        folder = storage.home_path / "batches" / name
        make_private_folder(folder)
        namespace = FileNamespace(folder)
        shared_account = SharedAccount(account_on(namespace), partial(_dead_among, storage.namespace))
        return cls(folder, shared_account, namespace.document("health", Health()))


class RunStore:
    def __init__(self, folder: Path, record: RunRecord, storage: Storage) -> None:
        """`folder` is the run's on this machine. Without a database, it holds the namespace as well."""
        self.id = record.id
        self.folder = folder
        self.home_path = storage.home_path
        self.patience = storage.patience
        self.postgres = storage.postgres_namespace(record.id)
        self.namespace: Namespace = self.postgres or FileNamespace(folder)
        self._storage = storage

        namespace = self.namespace
        self.record: Document[RunRecord] = namespace.document("run", record)
        self.roster: Document[Roster] = namespace.document("team", Roster())
        self.definitions: Document[Definitions] = namespace.document("definitions", Definitions())
        self.slash_commands: Document[SlashCommands] = namespace.document("commands", SlashCommands())
        self.policy: Document[Policy] = namespace.document("policy", Policy())
        self.grants: Document[Grants] = namespace.document("grants", Grants())
        self.team_notes: Document[TeamNotes] = namespace.document("team-notes", TeamNotes())
        self.edits: Log[Edited] = namespace.log("edits", Edited, durable=False)
        self.board = board_of(self.postgres, folder)
        self.mailbox: Mailbox = NamespaceMailbox(namespace)
        self.events: Log[Event] = namespace.log("events", Event, durable=False)
        self.earlier_events = 0
        """The cursor after the events of earlier executions."""
        self.ledger: Log[Charge] = namespace.log("ledger", Charge)
        self.tally = Tally(self.ledger)
        self.account = account_on(namespace)
        self.shared_account = SharedAccount(
            self.account, partial(_dead_among, lambda _: namespace), is_in_database=bool(self.postgres)
        )
        self.health: Document[Health] = namespace.document("health", Health())
        self.handed_in: Document[HandedIn] = namespace.document("handed-in", HandedIn())
        self.refs: Document[Refs] = namespace.document("refs", Refs())
        self.places: Semaphore = namespace.semaphore("places", record.options.agents)

        self.repository = folder / "repo.git"
        self.repository_lock = Mutex(folder / SYNC_FOLDER / "repository.lock")
        self.worktrees = folder / "worktrees"
        self.outputs = folder / "outputs"
        self.scratch = folder / "tmp"
        self.hook_files = folder / "hooks"
        self.shell_snapshot = self.hook_files / SHELL_FOLDER
        self.hook_transcripts = HookTranscripts(self.hook_files / "transcripts", self.id, self.transcript)
        self.package_cache = folder / "cache"
        self.set_aside = folder / "set-aside"
        self._batch: BatchStore | None = None
        self._warned: set[str] = set()

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.folder / "checkpoints")

    def recorder(self, directory: str) -> "Recorder":
        """`directory` is the run's."""
        from orchestrate.tools.checkpoints.recorder import Recorder  # Late, so that `status` starts sooner.

        return Recorder(self.journal, self.id, Path(directory), self.home_path)

    @cached_property
    def machine(self) -> str:
        """Tells this folder from the run's folders elsewhere. One that is deleted and made again is another."""
        path = self.folder / "machine"
        if not path.exists():
            with writing(path):
                self.make_folder()
                draft = path.with_name(f".machine-{secrets.token_hex(8)}")
                write_atomically(draft, secrets.token_hex(8).encode())
                with suppress(FileExistsError):  # Of two at once, one wins.
                    path.hardlink_to(draft)
                draft.unlink()
        return machine_of(self.folder) or ""

    def make_folder(self) -> None:
        """For a process that will work here. One that only looks at a run in a database leaves nothing behind."""
        make_private_folder(self.folder / SYNC_FOLDER)

    def has_worktree(self, name: str) -> bool:
        """Also if its folder is lost, and can be restored."""
        known = self.repository / "worktrees" / safe_name(name) / INDEX_FILE
        return (self.worktrees / name).exists() or known.exists()

    def transcript(self, agent: str) -> Log[Record]:
        return self.namespace.log(f"transcripts/{agent}", Record)

    def transcript_file(self, agent: str) -> Path:
        return self.folder / "transcripts" / f"{agent}.jsonl"

    def assignment(self, agent: str) -> Document[Assignment]:
        return self.namespace.document(f"agents/{agent}", Assignment())

    def report_file(self, agent: str) -> Path:
        return self.outputs / agent / "report.txt"

    def presence(self, name: str) -> Lease:
        """Held for as long as that agent, or the runtime, lives."""
        return self.namespace.lease(name)

    def calling(self, agent: str) -> Lease:
        """Held for the length of each model call. `presence` would not do: a restarted agent holds that again."""
        return self.namespace.lease(_calling(agent))

    def worker_lease(self, agent: str) -> Lease:
        """Held by the worker that has the agent."""
        return self.namespace.lease(f"seats/{agent}")

    def watcher_lease(self) -> Lease:
        """Held by `pr --watch`. In a database it is kept apart, since each new driver revokes all of the run's."""
        return (self._storage.postgres_namespace(f"{self.id}-watcher") or self.namespace).lease("watchers/pull-request")

    def departure(self, agent: str) -> Document[Departure]:
        return self.namespace.document(f"departures/{agent}", Departure())

    def snapshot(self, agent: str) -> Document[Snapshot]:
        return self.namespace.document(f"snapshots/{agent}", Snapshot())

    async def dismiss(self, agent: str) -> None:
        """Whatever is left of the agent's last life can write no more, and its next need not wait."""
        for lease in (self.worker_lease(agent), self.presence(agent), self.calling(agent)):
            await lease.revoke()

    def batch(self) -> BatchStore | None:
        """The batch that this run is a job of."""
        if self._batch is None and (link := self.folder / "batch").exists():
            name = link.read_text("ascii", "replace").strip()
            if not name.isalnum():
                raise StoreError(f"{link} is damaged. It should hold the name of a folder in batches/.")
            self._batch = BatchStore.named(name, self._storage)
        return self._batch

    async def join_batch(self, batch: BatchStore) -> None:
        await trio.to_thread.run_sync(write_atomically, self.folder / "batch", f"{batch.folder.name}\n".encode())
        self._batch = batch

    async def amend_record(self, **facts: Unpack[RecordUpdate]) -> RunRecord:
        return await self.record.update(lambda record: msgspec.structs.replace(record, **facts))

    async def amend_assignment(self, agent: str, **facts: Unpack[AssignmentUpdate]) -> Assignment:
        return await self.assignment(agent).update(lambda assignment: msgspec.structs.replace(assignment, **facts))

    async def amend_member(self, name: str, **facts: Unpack[MemberUpdate]) -> Member:
        return (await self.roster.update(lambda roster: amend(roster, name, **facts))).members[name]

    async def emit(self, event: Event) -> None:
        await self.events.append(event)

    async def warn(self, text: str) -> None:
        await self.emit(Warned(well_formed(text)))

    async def warn_once(self, text: str) -> None:
        """For what every agent of this process comes across."""
        if text not in self._warned:
            self._warned.add(text)
            await self.warn(text)

    def detached(self, folder: Path, record: RunRecord) -> Self:
        """A view that reads what the run has stored. Its record, events, grants and git are in `folder`."""
        (folder / SYNC_FOLDER).mkdir(parents=True)
        view, files = copy.copy(self), FileNamespace(folder)
        view.record, view.events = files.document("run", record), files.log("events", Event, durable=False)
        view.grants = files.document("grants", Grants())
        view.repository, view.repository_lock = folder / "repo.git", Mutex(folder / "repository.lock")
        view.worktrees, view.scratch = folder / "worktrees", folder / "tmp"
        view.shell_snapshot = folder / SHELL_FOLDER
        return view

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


def machine_of(folder: Path) -> str | None:
    with suppress(OSError):
        return (folder / "machine").read_text("ascii", "replace").strip()
    return None


def _calling(agent: str) -> str:
    return f"calling/{agent}"


async def _dead_among(namespace_of: Callable[[str], Namespace], calls: Sequence[Call]) -> set[str]:
    by_run: dict[str, set[str]] = {}
    for call in calls:
        by_run.setdefault(call.run, set()).add(_calling(call.agent))
    held = {run: await namespace_of(run).held_among(names) for run, names in by_run.items()}
    return {call.id for call in calls if _calling(call.agent) not in held[call.run]}


def account_on(namespace: Namespace) -> Document[Account]:
    return namespace.document("account", Account())


OF_SERVERS = "mcp__"
"""How the names of the commands that are no skills begin."""
