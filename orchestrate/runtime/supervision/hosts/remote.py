"""Actors on workers. The driver offers each agent in the store, and hears there how its stay has ended."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio
from msgspec.structs import replace

from orchestrate.agents.conversation import Conversation
from orchestrate.concurrency import in_background, race
from orchestrate.config.names import RUNTIME
from orchestrate.errors import OrchestrateError
from orchestrate.mailbox.mail import ShutdownRequest
from orchestrate.runs import marks
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.roster import Member, MemberUpdate, State
from orchestrate.runs.run import Run
from orchestrate.runs.snapshots import Departure, snapshot_branch
from orchestrate.runs.store import RunStore
from orchestrate.runtime.landing.salvage import drop_branch_of, drop_copy_of_work, keep_unlanded_work
from orchestrate.runtime.roles.quiet import wait_for_work
from orchestrate.store.files import StoreError
from orchestrate.store.postgres.agent_queue import AgentQueue
from orchestrate.tasks.state import BoardState

_SILENT_SECONDS = 5.0


class RemoteHost:
    def __init__(self, run: Run, repository: RunRepository) -> None:
        assert run.store.postgres, "a remote needs a database"
        self._repository, self._store, self._namespace = repository, run.store, run.store.postgres
        self._agent_queue = AgentQueue(self._namespace.database, run.store.patience)
        self._absence = _Absence(run.store, run.options.worker_wait)

    async def run(self, name: str) -> str:
        """One life may pass over several workers. Between them, a teammate with nothing to do is on none."""
        member = (await self._store.roster.read()).members[name]
        await (self._pack_child(name) if member.is_child else self._drop_copies(member))
        while await race(partial(self._until_needed, member), partial(self._until_shutdown, name)):
            departure = await self._stay(member)
            if departure and not departure.wants_other_worker:
                if not departure.has_ended:
                    raise OrchestrateError(_cause_of_death(departure))
                break
        return ""

    async def _stay(self, member: Member) -> Departure | None:
        """None if no worker took it while it was needed."""
        name, store = member.name, self._store
        await self._show(name, "waiting")
        await store.departure(name).update(lambda _: Departure())
        try:
            await self._agent_queue.offer(self._namespace, name)
            async with in_background(self._absence.mind):
                is_taken = await race(
                    partial(self._until_taken, name),
                    partial(self._until_needless, member),
                    partial(self._until_shutdown, name),
                )
            if not is_taken and await self._agent_queue.withdraw(self._namespace, name):
                return None
            async with self._absence.ended():
                await store.worker_lease(name).until_free()
            await store.dismiss(name)
        except BaseException:
            with trio.CancelScope(shield=True), suppress(StoreError):
                await self._agent_queue.withdraw(self._namespace, name)
                await store.dismiss(name)
            raise
        return await store.departure(name).read()  # Only now, when its worker can write no more.

    async def _until_taken(self, name: str) -> bool:
        await self._agent_queue.until_taken(self._namespace, name)
        return True

    async def _until_shutdown(self, name: str) -> bool:
        await self._store.mailbox.wait(name, lambda mail: isinstance(mail.body, ShutdownRequest))
        return False

    async def _until_needed(self, member: Member) -> bool:
        while not await self._is_needed(member):
            await self._set_work_aside(member.name)
            await self._show(member.name, "idle")
            await wait_for_work(self._store, member)
        return True

    async def _until_needless(self, member: Member) -> bool:
        """Or a run whose workers have gone could not end, although its work is done."""
        await self._store.board.until(lambda state: not _has_task_for(member, state))
        if await self._is_needed(member):
            await trio.sleep_forever()
        return False

    async def _is_needed(self, member: Member) -> bool:
        store, name = self._store, member.name
        if member.is_child or _has_task_for(member, await store.board.read()):
            return True
        if any(mail.wakes_model for mail in await store.mailbox.unread(name)):
            return True
        return marks.owes_free_turn(await self._conversation(name), await store.assignment(name).read())

    async def _set_work_aside(self, name: str) -> None:
        """That of a task which was called off while no worker had its teammate. There may never be another worker."""
        repository, store = self._repository, self._store
        if not (await store.snapshot(name).read()).commit:
            return
        if task := marks.taken_away((await self._conversation(name)).mark, await store.board.read(), None):
            member = (await store.roster.read()).members[name]
            await repository.collect(member)
            if commit := await keep_unlanded_work(repository, repository.worktree(member.worktree_name), task):
                await repository.private.mark_safe(commit)
            await repository.forget_snapshot(name)

    async def _conversation(self, name: str) -> Conversation:
        conversation = Conversation()
        for record in (await self._store.transcript(name).read())[0]:
            conversation.apply(record)
        return conversation

    async def _show(self, name: str, state: State) -> None:
        facts: MemberUpdate = {"state": state, "phase": "wanted", "pid": None, "host": None}
        if state == "idle":
            facts["task"] = None
        await self._store.amend_member(name, **facts)

    async def _pack_child(self, name: str) -> None:
        """It starts from its parent's files, which may be nowhere but here."""
        repository, assignment, earlier = (
            self._repository,
            await self._store.assignment(name).read(),
            await self._store.snapshot(name).read(),
        )
        if assignment.site and not (assignment.work or earlier.base):
            await repository.open()
            start = await repository.present_files(repository.relocated(assignment.site))
            await repository.share(start, branch := snapshot_branch(name, start))
            packed = replace(earlier, base=start, branch=branch)
            await self._store.snapshot(name).update(lambda _: packed)

    async def _drop_copies(self, teammate: Member) -> None:
        """Those that a stop has left in the user's repository. A teammate on this machine does so itself."""
        repository = self._repository
        await repository.open()
        if not (await self._store.snapshot(teammate.name).read()).commit:
            return
        if work := (await self._store.assignment(teammate.name).read()).work:
            await drop_branch_of(repository, work)
        if held := (await self._store.board.read()).held_by(teammate.name):
            await drop_copy_of_work(repository, repository.worktree(teammate.worktree_name), held)


def _cause_of_death(departure: Departure) -> str:
    worker = f"The worker {departure.worker}" if departure.worker else "Its worker"
    return f"{worker} reports: {departure.crash}" if departure.crash else f"{worker} has stopped answering."


def _has_task_for(teammate: Member, state: BoardState) -> bool:
    return bool(state.held_by(teammate.name)) or any(map(teammate.may_take, state.ready()))


class _Absence:
    """Says so when agents wait and no worker has any, and in the end stops the run."""

    def __init__(self, store: RunStore, seconds: float) -> None:
        self._store, self._seconds = store, seconds
        self._stays = 0
        self._changed = trio.Event()
        self._minding = trio.Lock()

    @asynccontextmanager
    async def ended(self) -> AsyncIterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    async def mind(self) -> None:
        """Runs until cancelled, for each agent that waits."""
        async with self._minding:
            while True:
                await race(self._changed.wait, trio.sleep_forever if self._stays else self._lose_patience)

    async def _lose_patience(self) -> None:
        seconds = self._seconds
        deadline, advice = trio.current_time() + seconds, "To start one, on any machine: orchestrate worker --store URL"
        await trio.sleep(min(seconds, _SILENT_SECONDS))
        await self._store.warn(f"The run is waiting for a worker with room. {advice}")
        await trio.sleep_until(deadline)
        await self._store.request_stop(RUNTIME, f"No worker took an agent in {seconds:g} s (--worker-wait). {advice}")
        await trio.sleep_forever()

    def _count(self, step: int) -> None:
        self._stays += step
        self._changed.set()
        self._changed = trio.Event()
