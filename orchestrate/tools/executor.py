"""Runs the calls of one reply: reads and delegations side by side, everything else alone and in order."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import groupby

import trio

from orchestrate.concurrency import in_background
from orchestrate.models.messages import ToolResult, ToolUse
from orchestrate.tools.toolbox import Outcome, Scheduling

MAX_CONCURRENT_CALLS = 10

_SKIPPED = "Not run, because an earlier Bash call in the same reply failed."

Run = Callable[[ToolUse], Awaitable[Outcome]]


@dataclass
class _Job:
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    done: trio.Event = field(default_factory=trio.Event)
    outcome: Outcome | None = None


class Executor:
    def __init__(self, nursery: trio.Nursery, run: Run, pace_of: Callable[[ToolUse], Scheduling]) -> None:
        self._nursery = nursery
        self._run = run
        self._pace_of = pace_of
        self._limiter = trio.CapacityLimiter(MAX_CONCURRENT_CALLS)
        self._jobs: dict[str, _Job] = {}
        self._may_start_early = True
        self._bash_failed = False

    def call_streamed(self, call: ToolUse) -> None:
        """Start a read at once, unless a call before it might change what it reads."""
        self._may_start_early &= self._pace_of(call) is Scheduling.READ
        if self._may_start_early:
            self._start(call)

    def discard(self) -> None:
        """Forget the calls of a reply that is being asked for again."""
        for job in self._jobs.values():
            job.scope.cancel()
        self._jobs.clear()
        self._may_start_early = True

    async def run_all(
        self,
        calls: Sequence[ToolUse],
        unusable: Mapping[str, str],
        record: Callable[[ToolUse, Outcome], Awaitable[None]],
    ) -> None:
        """Give `record` exactly one outcome per call, in the calls' order."""
        for concurrent, grouped in groupby(calls, lambda call: self._pace_of(call) is not Scheduling.ALONE):
            group = list(grouped)
            for call in group if concurrent else ():
                if call.id not in unusable:
                    self._start(call)
            for call in group:
                outcome = await self._outcome(call, unusable.get(call.id))
                self._bash_failed |= call.name == "Bash" and outcome.result.is_error
                await record(call, outcome)

    async def _outcome(self, call: ToolUse, refusal: str | None) -> Outcome:
        if call.name == "Bash" and self._bash_failed:
            refusal = refusal or _SKIPPED
        if refusal:
            return Outcome(ToolResult(call.id, refusal, is_error=True))
        if job := self._jobs.get(call.id):
            await job.done.wait()
            assert job.outcome is not None
            return job.outcome
        return await self._run(call)

    def _start(self, call: ToolUse) -> None:
        if call.id not in self._jobs:
            self._jobs[call.id] = _Job()
            self._nursery.start_soon(self._work, call, self._jobs[call.id])

    async def _work(self, call: ToolUse, job: _Job) -> None:
        with job.scope:
            async with self._limiter if self._pace_of(call) is Scheduling.READ else nullcontext():
                job.outcome = await self._run(call)
            job.done.set()


@asynccontextmanager
async def open_executor(run: Run, pace_of: Callable[[ToolUse], Scheduling]) -> AsyncIterator[Executor]:
    """Calls that are still running when the block ends are cancelled."""
    async with in_background() as nursery:
        yield Executor(nursery, run, pace_of)
