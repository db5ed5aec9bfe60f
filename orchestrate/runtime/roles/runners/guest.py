"""An MCP client as a teammate's runner. It reads what it is told in the transcript, and answers in the assignment."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from orchestrate.agents.framing import notice
from orchestrate.concurrency import race
from orchestrate.config.names import RUNTIME
from orchestrate.runs.assignment import Assignment
from orchestrate.runs.store import RunStore
from orchestrate.runtime.roles.runners.runner import ExternalRunner, Handover
from orchestrate.store.lease import Lease

T = TypeVar("T")

SUBMITTED = "submitted"
"""A declaration that the worktree is ready, which holds for one handover. `completed` vouches for no change too."""

_GRACE_SECONDS = 0.5


def connection(store: RunStore, guest: str) -> Lease:
    """Held by the guest's `mcp serve`, for as long as the guest is there."""
    return store.presence(f"{guest}+client")


async def wait_for_guest(store: RunStore, name: str, seconds: float, acts: Callable[[], Awaitable[T]]) -> T:
    """One that has gone or stays silent is stopped like any teammate, which keeps its work and frees its task."""

    async def dismiss() -> T:
        with trio.move_on_after(seconds) as patience:
            await trio.sleep(_GRACE_SECONDS)  # What it did before it went still counts.
            await connection(store, name).until_free()
        is_silent = patience.cancelled_caught
        why = f"It handed nothing in for {seconds:g} s (--work-timeout)." if is_silent else "Its client has gone."
        await store.warn(f"The guest {name} is dismissed. {why}")
        await store.request_stop(RUNTIME, why, agent=name)
        while True:
            await trio.sleep_forever()

    return await race(acts, dismiss)


class GuestRunner(ExternalRunner):
    closing = "When the task is complete, call submit_task."
    no_changes = notice(
        "No file in your worktree has changed, so nothing was submitted. Make sure that you work there, and not in "
        "your usual directory. If the task needs no change, submit with needs_no_change; if you cannot do it, give up."
    )

    @property
    def label(self) -> str:
        return "an MCP client"

    async def work(self) -> Handover:
        """The answer is recorded before the declaration is cleared, so the client never takes this for its turn."""
        me, conversation = self.actor.me, self.actor.agent.conversation

        def has_declared(assignment: Assignment) -> bool:
            return assignment.declared is not None and assignment.declared.attempt == conversation.mark

        if conversation.awaits_reply:
            seconds = self.actor.run.options.work_timeout
            await wait_for_guest(me.store, me.name, seconds, lambda: me.wait_for_assignment(has_declared))
            assert me.assignment.declared
            await self.record_answer(me.assignment.declared.reason)
        if me.assignment.declared and me.assignment.declared.status == SUBMITTED:
            await me.amend_assignment(declared=None)
        return Handover()
