"""What a user can do to a run from outside it: write to its agents, stop them, and edit its board."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from orchestrate.analysis.observer import Observer
from orchestrate.analysis.results import TaskResult, task_result
from orchestrate.config.names import LEAD, MAIN, RUNTIME, USER
from orchestrate.config.settings_file import catalogue_for
from orchestrate.config.validation import check_model, check_task
from orchestrate.control.redo import redo_task
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.events import TaskAdded
from orchestrate.mailbox.inbox import MailRefusedError
from orchestrate.mailbox.mail import Message
from orchestrate.runs.home import Home
from orchestrate.runs.record import RunRecord, RunState
from orchestrate.runs.roster import Member, Roster
from orchestrate.runs.store import RunStore
from orchestrate.tasks import planning
from orchestrate.tasks.plan import read_task_fields
from orchestrate.tasks.state import BoardState, Change
from orchestrate.tasks.task import ANY_GUEST, BoardError, Task, TaskSpec
from orchestrate.text import did_you_mean, listing

TEAM = "*"
STOP_SECONDS = 60.0
_POLL_SECONDS = 0.05  # A lock that its holder's exit frees rings no doorbell.
_TASK_MAIL_CHARACTERS = 15_000  # It fits in a message, whatever the script.

_CLEARED: dict[str, dict[str, Any]] = {
    "description": {"description": ""},
    "files": {"files": ()},
    "owner": {"assignee": None},
    "priority": {"priority": 0},
    **{key: {key: None} for key in ("verify", "agent", "model")},
}


class Sent(msgspec.Struct, frozen=True):
    run_id: str
    to: list[str]
    queued: bool
    """The run is not running, so the mail waits."""


class Stopped(msgspec.Struct, frozen=True):
    run_id: str
    agent: str | None
    """None for the whole run."""
    stopped: bool
    """False if it was not running."""
    state: RunState
    """The run's, afterwards."""


@dataclass(frozen=True)
class Edges:
    blocked_by: Sequence[str] = ()
    blocks: Sequence[str] = ()


async def send(store: RunStore, to: str, text: str, *, sender: str = USER) -> Sent:
    if not text.strip():
        raise UsageError("The message is empty. Give the text, or - to read it from stdin.")
    record, roster = await Observer(store).record(), await _roster_with_leader(store)
    is_running = record.state == "running"
    recipients = _recipients(record, roster, to, sender)
    mail_id, refusals = f"{sender}/{secrets.token_hex(8)}", {}
    for member in recipients:
        try:
            await store.deliver(sender, member.name, mail_id, Message(text), revive=member.is_child and is_running)
        except MailRefusedError as error:
            refusals[member.name] = error
            continue
        if member.is_child and not is_running:  # It is revived when the run is.
            await store.amend_member(member.name, due=True)
    if refusals:
        refusal = f"Not sent to {listing(refusals)}. {next(iter(refusals.values()))}"
        if len(refusals) < len(recipients):
            raise OrchestrateError(f"{refusal} The others got it.")
        raise UsageError(refusal)
    return Sent(store.id, [member.name for member in recipients], queued=not is_running)


async def stop(store: RunStore, name: str | None = None, *, by: str = USER) -> Stopped:
    """Stop an agent or the whole run, and return once that has happened."""
    observer = Observer(store)
    member = None if name is None else _member(store.id, await _roster_with_leader(store), name)
    if member and member.kind == "reviewer":
        raise UsageError(
            f"{member.name} is a reviewer. To go on without reviews, stop the run and resume it with --review off."
        )
    agent = member.name if member and not member.is_leader else None
    state = (await observer.record()).state
    if state != "running" or (agent and member and member.is_gone):
        return Stopped(store.id, agent, stopped=False, state=state)
    life = (await store.assignment(agent).read()).lives if agent else 0

    async def has_happened() -> bool:
        if not await store.presence(RUNTIME).is_held():
            return True
        if agent is None:
            return False
        # Mail may revive a child between two looks.
        return (await store.roster.read()).members[agent].is_gone or (await store.assignment(agent).read()).lives > life

    await store.request_stop(by, f"{'The user' if by == USER else 'An MCP client'} stopped it.", agent=agent)
    with trio.move_on_after(STOP_SECONDS):
        while not await has_happened():  # noqa: ASYNC110
            await trio.sleep(_POLL_SECONDS)
        return Stopped(store.id, agent, stopped=True, state=(await observer.record()).state)
    raise OrchestrateError(
        f"{agent or f'Run {store.id}'} has not stopped after {STOP_SECONDS:.0f} s. The request stands. "
        f"To see what it is doing: orchestrate status {store.id}"
    )


class BoardEditor:
    """The board as the user sees and changes it. Each edit commits whole, or raises `UsageError`."""

    def __init__(self, home: Home, store: RunStore) -> None:
        self._home = home
        self._store = store

    async def tasks(self) -> list[TaskResult]:
        spending, state = await Observer(self._store).spending(), await self._store.board.read()
        return [task_result(task, state, spending) for task in state.tasks.values()]

    async def task(self, task_id: str) -> TaskResult:
        spending, state = await Observer(self._store).spending(), await self._store.board.read()
        return task_result(_get(state, task_id), state, spending)

    async def add(self, written: Mapping[str, object], edges: Edges, *, creator: str | None = None) -> TaskResult:
        """`written` has the keys of a task in a plan file. A `creator` is someone other than the user."""
        fields = read_task_fields(dict(written))
        if "subject" not in fields:
            raise UsageError("The subject is blank. Say in a line what the task is.")
        fields = await self._checked(TaskSpec(**fields), fields)
        most = (await self._store.record.read()).most_new_tasks

        def rule(state: BoardState) -> Change:
            spec = TaskSpec(**fields, blocked_by=_ids(state, edges.blocked_by))
            added, *blocked = planning.add(state, [spec], blocks=_ids(state, edges.blocks)).tasks
            added = planning.counted(state, replace(added, creator=creator), most) if creator else added
            return Change((added, *blocked))

        task, *_ = await self._commit(rule)
        await self._store.events.append(TaskAdded(task.id, task.subject, task.blocked_by))
        await self._tell_leader_if_untaken(task, "added")
        return await self.task(task.id)

    async def update(self, task_id: str, written: Mapping[str, object], added: Edges, removed: Edges) -> TaskResult:
        """A key of `written` that is None stays as it is; one that is blank is cleared."""
        fields: dict[str, Any] = {}
        for key, value in written.items():
            if value is not None:
                if not (changed := read_task_fields({key: value}) or _CLEARED.get(key)):
                    raise UsageError(f"A task's {key} cannot be blank. Give one, or leave the option out.")
                fields |= changed
        if not (fields or added.blocked_by or added.blocks or removed.blocked_by or removed.blocks):
            raise UsageError("Say what to change. For the options: orchestrate task update --help")
        fields = await self._checked(replace(_get(await self._store.board.read(), task_id), **fields), fields)

        def rule(state: BoardState) -> Change:
            freed_from, freed = _ids(state, removed.blocked_by), _ids(state, removed.blocks)
            for waiter, blocker in (*((task_id, each) for each in freed_from), *((each, task_id) for each in freed)):
                if blocker not in state.get(waiter).blocked_by:
                    raise BoardError(f"Task {waiter!r} does not wait for {blocker!r}, so there is nothing to remove.")
            return planning.edit(
                state,
                task_id,
                fields=fields,
                add_blocked_by=_ids(state, added.blocked_by),
                add_blocks=_ids(state, added.blocks),
                remove_blocked_by=freed_from,
                remove_blocks=freed,
            )

        await self._commit(rule)
        return await self.task(task_id)

    async def retry(self, task_id: str) -> TaskResult:
        def rule(state: BoardState) -> Change:
            if state.get(task_id).status == "pending":  # It may be a draft, which this would publish half wired.
                raise BoardError(f"Task {task_id!r} is pending. Only a failed or cancelled task can be retried.")
            return planning.retry(state, task_id)

        (task,) = await self._commit(rule)
        await self._tell_leader_if_untaken(task, "reopened")
        return await self.task(task_id)

    async def redo(self, task_id: str, feedback: str) -> TaskResult:
        await redo_task(self._store, task_id, feedback)
        return await self.task(task_id)

    async def cancel(self, task_id: str, reason: str | None = None) -> TaskResult:
        await self._commit(lambda state: planning.cancel(state, task_id, reason))
        return await self.task(task_id)

    async def _tell_leader_if_untaken(self, task: Task, done: str) -> None:
        """A swarm hires teammates for its tasks. A job has only those that its leader has spawned."""
        members = (await self._store.roster.read()).members.values()
        has_taker = any(each.kind == "teammate" and not each.has_left and each.may_take(task) for each in members)
        if has_taker or (await self._store.record.read()).kind == "run":
            return
        parts = [
            f"I have {done} task {task.id}, and no teammate can take it. See that it gets done: {task.subject}",
            f"It waits for {listing(task.blocked_by)}." if task.blocked_by else None,
            task.description,
            task.verify and f"It must pass `{task.verify}`.",
            task.feedback and f"The last try failed. {task.feedback}",
        ]
        await send(self._store, MAIN, "\n\n".join(filter(None, parts))[:_TASK_MAIL_CHARACTERS])

    async def _commit(self, rule: Callable[[BoardState], Change]) -> tuple[Task, ...]:
        try:
            return await self._store.board.commit(rule)
        except BoardError as error:
            raise UsageError(str(error)) from error

    async def _checked(self, task: TaskSpec, fields: dict[str, Any]) -> dict[str, Any]:
        """The `fields` that were given for `task`, with its owner spelt as the run spells it."""
        record = await self._store.record.read()
        check_task(task, (await self._store.definitions.read()).by_name)
        if model := fields.get("model"):
            catalogue = catalogue_for(self._home.path, record.options)
            check_model(catalogue.resolve(model), record.options, catalogue)
        if owner := fields.get("assignee"):
            return fields | {"assignee": await self._owner(record, owner)}
        return fields

    async def _owner(self, record: RunRecord, name: str) -> str:
        if name.lower() == ANY_GUEST and record.kind == "run":
            return ANY_GUEST
        roster = await self._store.roster.read()
        member = roster.find(name)
        if member is None and record.kind == "run":  # A swarm hires the owner when the task is ready.
            promised = (await self._store.board.read()).assignees
            return next((each for each in promised if each.lower() == name.lower()), name)
        takers = [each.name for each in roster.members.values() if each.kind == "teammate" and not each.has_left]
        if member and member.name in takers:
            return member.name
        why = "has left the run" if member and member.kind == "teammate" else "is no teammate in this run"
        choices = f"choose from: {listing(takers, 50)}" if takers else "choose another"
        raise UsageError(f"{name!r} {why}, so the task would never start. Leave the owner out, or {choices}.")


async def _roster_with_leader(store: RunStore) -> Roster:
    """The first agent joins only after the run's checks, and can be written to before that."""
    record, roster = await store.record.read(), await store.roster.read()
    if record.kind != "run":
        return Roster({MAIN: Member(name=MAIN, kind="main"), **roster.members})
    return Roster({LEAD: Member(name=LEAD, kind="lead"), **roster.members}) if record.prompt else roster


def _member(run_id: str, roster: Roster, name: str) -> Member:
    if member := roster.find(name):
        return member
    raise UsageError(
        f"Run {run_id} has no agent {name!r}.{did_you_mean(name, roster.members)} "
        f"Its agents are: {listing(roster.members, 50) or 'none yet'}."
    )


def _recipients(record: RunRecord, roster: Roster, to: str, sender: str) -> list[Member]:
    def can_read(member: Member) -> bool:
        if member.kind == "teammate":
            return not member.has_left
        return member.kind != "reviewer" and not (
            member.kind == "lead" and member.is_gone and record.state == "running"
        )

    readers = [member for member in roster.members.values() if can_read(member)]
    if to == TEAM:
        if team := [member for member in readers if not member.is_child and member.name != sender]:
            return team
        raise UsageError(f"Run {record.id} has no team to write to. To see its agents: orchestrate status {record.id}")
    if (member := _member(record.id, roster, to)) not in readers:
        others = f"You can write to: {listing((each.name for each in readers), 50)}." if readers else "Nobody is left."
        why = (
            "is a reviewer, which reads no mail"
            if member.kind == "reviewer"
            else "has stopped, and will read no more mail"
        )
        raise UsageError(f"{member.name} {why}. {others}")
    return [member]


def _get(state: BoardState, task_id: str) -> Task:
    try:
        return state.get(task_id)
    except BoardError as error:
        raise UsageError(str(error)) from error


def _ids(state: BoardState, given: Iterable[str]) -> tuple[str, ...]:
    """Commas part ids, unless a task has that very id."""
    parts = (part.strip() for each in given for part in ([each] if each in state.tasks else each.split(",")))
    return tuple(dict.fromkeys(filter(None, parts)))
