"""Runs reviewers in the driver: up to `-j` at once, each with a worktree that it keeps from one review to the next."""

from dataclasses import replace
from functools import partial

import trio

from orchestrate.errors import UsageError
from orchestrate.events import Reviewed, ReviewStarted
from orchestrate.runs.roster import Member, Roster, amend, join, wake
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.roles.restarts import describe_crash, is_crash
from orchestrate.runtime.roles.reviewer import TRIES, Reviewer, ReviewRequest, is_reviewed_outside, reviewers_model


async def find_reviewers(execution: Execution, *, uses_model: bool) -> "Reviewers | None":
    """A run whose work is all for programs or guests needs no key, and then has no reviewer."""
    run = execution.run
    if run.options.review == "off":
        return None
    if not (uses_model or is_reviewed_outside(run)):
        try:
            await execution.models.check_is_there(reviewers_model(run))
        except UsageError as error:
            if run.options.review_model or run.options.review_agent:
                raise
            await run.store.warn(f"This run has no reviewer, so only its checks judge the work. {error}")
            return None
    return Reviewers(execution)


class Reviewers:
    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self._store = execution.run.store
        self._places = trio.Semaphore(execution.run.options.agents)
        self._choosing = trio.Lock()
        self._busy: set[str] = set()

    async def review(self, request: ReviewRequest) -> None:
        """When this returns, the request's `record` has been called."""
        task = request.task.id if request.task else None
        async with self._places:
            name = await self._choose(task)
            spent_before = await self._spent_by(name)
            await self._store.emit(ReviewStarted(task, name))

            async def record(approved: bool | None, findings: tuple[str, ...]) -> None:
                # An outside agent says what it has spent only after its verdict.
                spent = None if is_reviewed_outside(self.execution.run) else await self._spent_by(name)
                cost = None if spent is None or spent_before is None else round(spent - spent_before, 10)
                await self._store.emit(Reviewed(task, name, approved, findings, cost))
                await request.record(approved, findings)

            if why_not := await self._run(name, replace(request, record=record)):
                await record(None, (f"The reviewer gave no verdict. {why_not}",))
            await self._store.amend_member(name, state="stopped", task=None)
            self._busy.remove(name)

    async def _run(self, name: str, request: ReviewRequest) -> str | None:
        """Returns why there is no verdict."""
        why_not = None
        for _ in range(TRIES):
            member, assignment = (
                (await self._store.roster.read()).members[name],
                await self._store.assignment(name).read(),
            )
            reviewer = Reviewer(self.execution, member, assignment, request)
            try:
                await reviewer.live()
            except Exception as error:
                if not is_crash(error):
                    raise
                why_not = describe_crash(self._store, name, error)
            else:
                return None if reviewer.has_verdict else reviewer.why_not
            if reviewer.has_verdict:
                return None
        return why_not

    async def _choose(self, task: str | None) -> str:
        """One that a kill cut off still names its task in the roster, and is kept for that."""
        async with self._choosing:
            roster, state = await self._store.roster.read(), await self._store.board.read()
            free = [each for each in roster.members.values() if each.kind == "reviewer" and each.name not in self._busy]
            cut_off = [each for each in free if each.task == task and each.phase == "present"]
            spare = [each for each in free if not ((its := state.tasks.get(each.task or "")) and its.awaits_review)]
            chosen = next((each.name for each in (*cut_off, *spare)), None)
            roster = await self._store.roster.update(partial(_with_reviewer, chosen, task))
            self._busy.add(name := chosen or next(reversed(roster.members)))
            return name

    async def _spent_by(self, name: str) -> float | None:
        total = (await self._store.tally.read()).by_agent.get(name)
        return total.cost_usd if total else 0.0


def _with_reviewer(name: str | None, task: str | None, roster: Roster) -> Roster:
    if name:
        return wake(amend(roster, name, state="stopped", task=task), name)
    return join(roster, Member(name=roster.unused_name("review"), kind="reviewer", task=task))
