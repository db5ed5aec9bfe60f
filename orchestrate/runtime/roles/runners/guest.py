"""An MCP client as a teammate's worker. It reads what it is told in the transcript, and answers in the assignment."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from orchestrate.agents.framing import notice
from orchestrate.concurrency import race
from orchestrate.config.names import RUNTIME
from orchestrate.runs.assignment import Assignment
from orchestrate.runs.store import RunStore
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.roles.runners.runner import ExternalRunner, Handover
from orchestrate.store.lease import Lease

T = TypeVar("T")

SUBMITTED = "submitted"
"""A declaration that the worktree is ready, which holds for one handover. `completed` vouches for no change too."""

_GRACE_SECONDS = 0.5


def connection(store: RunStore, guest: str) -> Lease:
    """Held by the guest's `mcp serve`, for as long as the guest is there."""
    return store.presence(f"{guest}+client")


async def wait_for_guest(actor: Actor, acts: Callable[[], Awaitable[T]]) -> T:
    """One that has gone or stays silent is stopped like any teammate, which keeps its work and frees its task."""

    async def see_out() -> T:
        seconds = actor.run.options.work_timeout
        with trio.move_on_after(seconds) as patience:
            await trio.sleep(_GRACE_SECONDS)  # What it did before it went still counts.
            await connection(actor.store, actor.name).until_free()
        is_silent = patience.cancelled_caught
        why = f"It handed nothing in for {seconds:g} s (--work-timeout)." if is_silent else "Its client has gone."
        await actor.store.warn(f"The guest {actor.name} is dismissed. {why}")
        await actor.store.request_stop(RUNTIME, why, agent=actor.name)
        while True:
            await trio.sleep_forever()

    return await race(acts, see_out)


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
        actor = self.actor
        conversation, stored = actor.agent.conversation, actor.store.assignment(actor.name)

        def has_declared(assignment: Assignment) -> Assignment | None:
            return assignment if assignment.declared and assignment.declared.attempt == conversation.mark else None

        if conversation.awaits_reply:
            actor.assignment = await wait_for_guest(actor, lambda: stored.until(has_declared))
            assert actor.assignment.declared
            await self.record_answer(actor.assignment.declared.reason)
        if actor.assignment.declared and actor.assignment.declared.status == SUBMITTED:
            actor.assignment = await actor.store.amend_assignment(actor.name, declared=None)
        return Handover()
