"""The questions of a detached run. They wait for `approve` or `watch`, but not so long that the night is lost."""

import math

import trio

from orchestrate.cli.output.terminal import duration
from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.runs.approvals import Answer
from orchestrate.runs.store import RunStore
from orchestrate.text import one_line

_BRIEF_SECONDS = 60.0


class Absence:
    def __init__(self) -> None:
        self.seems_long = False
        """A question went unanswered, and none has been answered since."""

    async def wait_for_answer(self, store: RunStore, agent: str, request: PermissionRequest) -> Answer:
        """Returns a no when the time is up. An answer from another terminal cancels this."""
        options = (await store.record.read()).options
        seconds = min(options.question_wait, _BRIEF_SECONDS if self.seems_long else math.inf)
        question = f"{agent}: {request.tool} {one_line(request.detail, 200)}"
        await store.warn(f"A question waits, from {question} (to answer: orchestrate watch {store.id})")
        try:
            await trio.sleep(math.inf if options.wait_for_approval else seconds)
        except trio.Cancelled:
            self.seems_long = False
            raise
        self.seems_long = True
        await store.warn(f"Nobody answered in {duration(seconds)}, so it is a no to {question}")
        return Answer(False, reason="That is only because they are away and did not answer. Do what you can without.")
