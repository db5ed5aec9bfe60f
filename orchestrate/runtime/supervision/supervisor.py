"""Keeps every member of the roster running on a host, restarts those that die, stops them on request, and clears up."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

import trio

from orchestrate.concurrency import in_background, race, task_group
from orchestrate.config.names import RUNTIME
from orchestrate.errors import OrchestrateError
from orchestrate.mailbox.mail import Mail, ShutdownRequest
from orchestrate.runs.limits import Limits
from orchestrate.runs.roster import Member, Roster
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.execution.programs import outside_agents_of
from orchestrate.runtime.hooks.firing import hooks_of
from orchestrate.runtime.roles.quiet import wait_for_work
from orchestrate.runtime.roles.restarts import Restarts, describe_crash, is_crash
from orchestrate.runtime.supervision.hosts import Host, TaskHost, goes_remote, remote_host
from orchestrate.runtime.supervision.on_exit import ExitHandler
from orchestrate.tasks.state import BoardState
from orchestrate.text import listing, one_line

SHUTDOWN_SECONDS = 10.0


@dataclass
class _Life:
    # Shielded: when the run is cancelled, its agents are asked to stop before they are made to.
    scope: trio.CancelScope = field(default_factory=lambda: trio.CancelScope(shield=True))
    stopped_because: str | None = None
    is_unwanted: trio.Event = field(default_factory=trio.Event)
    has_started: bool = False
    death: str | None = None
    """How it died for the last time."""

    def end_soon(self) -> None:
        self.is_unwanted.set()
        self.scope.deadline = min(self.scope.deadline, trio.current_time() + SHUTDOWN_SECONDS)


@asynccontextmanager
async def supervising(execution: Execution, host_for: Callable[[Execution], Host]) -> AsyncIterator[None]:
    """However the block ends, every agent has stopped by the time this does."""
    run = execution.run
    exits = ExitHandler(run.store, run, execution.repository, hooks_of(execution))
    facts = run.catalogue.facts(run.options.model)
    await Limits(run.store, run.options).start(has_prices=bool(facts and (facts.input or facts.output)))
    programs = [each.name for each in run.definitions.values() if each.command and not each.protocol]
    if programs and run.options.hard_budget:
        await run.store.warn(f"--budget does not cover what agents that are programs spend: {listing(programs)}.")
    if names := await outside_agents_of(run):
        await run.store.warn(
            f"Other agents ({listing(names)}) keep your home and your network, and run some commands without asking. "
            "The limit on spending is not hard for them: a cost counts once they report it, and is unknown until then."
        )
    try:
        async with task_group() as lives:
            supervisor = _Supervisor(execution, exits, lives, host_for(execution))
            try:
                async with in_background(supervisor.start_members, supervisor.take_stop_requests):
                    yield
            finally:
                with trio.CancelScope(shield=True):
                    await supervisor.close()
    finally:
        # Only now, or an agent that is still working would take the others for gone, and act on that.
        with trio.CancelScope(shield=True):
            async with task_group() as nursery:
                for member in (await run.store.roster.read()).members.values():
                    if not member.is_gone:
                        nursery.start_soon(exits.set_aside, member.name)


class _Supervisor:
    def __init__(self, execution: Execution, exits: ExitHandler, nursery: trio.Nursery, host: Host) -> None:
        self._options = execution.run.options
        self._store = execution.run.store
        self._exits = exits
        self._in_process = TaskHost(execution)
        self._nursery = nursery
        self._host = host
        self._workers = remote_host(execution.run, execution.repository)
        self._lives: dict[str, _Life] = {}
        self._closing = trio.Event()

    async def start_members(self) -> None:
        while True:
            for member in await self._store.roster.until(self._startable):
                self._start(member)

    async def take_stop_requests(self) -> None:
        def is_for_an_agent(mail: Mail) -> bool:
            return isinstance(mail.body, ShutdownRequest) and mail.body.agent is not None

        while True:
            for mail in await self._store.mailbox.wait(RUNTIME, is_for_an_agent):
                assert isinstance(mail.body, ShutdownRequest)
                assert mail.body.agent
                await self._stop(mail.body.agent, mail.body.reason)
                await self._store.mailbox.acknowledge(RUNTIME, [mail.id])

    async def close(self) -> None:
        self._closing.set()
        for life in self._lives.values():
            life.end_soon()
        for name in list(self._lives):
            await self._store.post(RUNTIME, name, "shutdown", ShutdownRequest("The run is over."))

    def _startable(self, roster: Roster) -> list[Member]:
        """A child is started only when there is a place for it, so that a thousand in the queue cost nothing."""
        members = [member for member in roster.members.values() if member.is_supervised and not member.is_gone]
        busy = sum(each.name in self._lives and _is_busy(each) for each in members)
        wanted = [member for member in members if member.name not in self._lives]
        children = [member for member in wanted if member.is_child]
        return [member for member in wanted if not member.is_child] + children[: max(0, self._options.agents - busy)]

    def _start(self, member: Member, stopped_because: str | None = None) -> None:
        if member.name not in self._lives:
            self._lives[member.name] = life = _Life(stopped_because=stopped_because)
            self._nursery.start_soon(self._see_out, member, life)

    async def _stop(self, name: str, reason: str) -> None:
        """The agent is asked first, and killed at the deadline."""
        member = (await self._store.roster.read()).members[name]
        if life := self._lives.get(name):
            life.stopped_because = life.stopped_because or reason
            life.end_soon()
            await self._store.post(RUNTIME, name, "shutdown", ShutdownRequest(reason))
        elif member.is_supervised and not (member.is_gone if member.is_child else member.has_left):
            self._start(member, stopped_because=reason)

    async def _see_out(self, member: Member, life: _Life) -> None:
        name = member.name
        with life.scope:
            await self._discard_stop_request(name)
            if not (life.stopped_because or self._closing.is_set()):
                await self._keep_alive(name, life, await self._host_of(member))
        with trio.CancelScope(shield=True):
            await self._clear_up(name, life)
            del self._lives[name]
            if not self._closing.is_set():  # Mail may have revived it meanwhile, or its place may be another's turn.
                for waiting in self._startable(await self._store.roster.read()):
                    self._start(waiting)

    async def _host_of(self, member: Member) -> Host:
        if self._workers and goes_remote(member, await self._store.roster.read(), self._options):
            return self._workers
        # A foreground child's parent does nothing meanwhile, and a guest has its own process already.
        return self._in_process if member.foreground or member.is_guest else self._host

    async def _keep_alive(self, name: str, life: _Life, host: Host) -> None:
        """A restart is a start: the actor finds its conversation, claim, worktree and mail as it left them."""
        restarts = Restarts()
        while not life.is_unwanted.is_set():
            try:
                cause = f"Its process died. {await host.run(name)}".strip()
            except Exception as error:
                if not is_crash(error):
                    raise
                cause = describe_crash(self._store, name, error)
            member = (await self._store.roster.read()).members[name]
            life.has_started |= member.phase != "wanted"
            if member.phase in ("leaving", "pausing") or life.is_unwanted.is_set():
                return
            held = (await self._store.board.read()).held_by(name)
            if (pause := restarts.next_pause(held.id if held else None)) is None:
                life.death = cause
                return
            await self._store.warn(f"{name} has died, and will be restarted. {one_line(cause, 400)}")
            await self._store.dismiss(name)
            await race(partial(self._wait_until_needed, member, pause), life.is_unwanted.wait)
            await self._store.amend_member(name, state="waiting", phase="wanted")

    async def _wait_until_needed(self, member: Member, pause: float) -> None:
        """An idle teammate stays dead until there is something for it to do."""
        await trio.sleep(pause)
        if member.state == "idle" and not member.is_guest:
            await wait_for_work(self._store, member)

    async def _clear_up(self, name: str, life: _Life) -> None:
        roster = await self._store.roster.read()
        phase = roster.members[name].phase
        if self._closing.is_set() and not life.stopped_because:
            return
        if phase == "pausing" and not life.stopped_because:
            await self._exits.set_aside(name)
            if not life.stopped_because:  # The request may have come just now.
                return
        if phase == "wanted" and life.death and not life.has_started:  # No other would fare better.
            self._closing.set()
            raise OrchestrateError(f"{name} could not start on the {self._options.backend} backend. {life.death}")
        for child in roster.running_children(name):
            await self._stop(child.name, f"Its parent, {name}, has ended.")
        await race(partial(self._wait_for_verdict, name), self._closing.wait)
        if not _has_verdict(name, await self._store.board.read()):
            return  # It is set aside with the rest, or nobody would be there if the work came back.
        await self._exits.clear_up_after(name, stopped_because=life.stopped_because, death=life.death)

    async def _wait_for_verdict(self, name: str) -> None:
        """Work that is in the queue may still land. If it comes back instead, someone else has to take it."""
        await self._store.board.until(partial(_has_verdict, name))

    async def _discard_stop_request(self, name: str) -> None:
        """One that was meant for an earlier life of this agent."""
        if any(mail.id == "shutdown" for mail in await self._store.mailbox.unread(name)):
            await self._store.mailbox.acknowledge(name, ["shutdown"])


def _is_busy(member: Member) -> bool:
    """Or about to be. An idle teammate that no worker has is `wanted` too."""
    return member.state == "working" or (member.phase == "wanted" and member.state != "idle")


def _has_verdict(name: str, state: BoardState) -> bool:
    return not (held := state.held_by(name)) or held.status != "landing"
