"""Has each submission reviewed while the merge queue checks it, and the goal once the board has drained."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import trio
from msgspec.structs import replace

from orchestrate.analysis.diffs import patch_for_model
from orchestrate.concurrency import in_background, task_group
from orchestrate.config.names import LEAD, RUNTIME
from orchestrate.events import TaskReturned
from orchestrate.mailbox.mail import Notice
from orchestrate.runs import marks
from orchestrate.runs.record import GoalReview
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.landing.queue import land_submissions
from orchestrate.runtime.landing.submission import merge_tasks
from orchestrate.runtime.prompts import reviews
from orchestrate.runtime.roles.reviewer import ReviewRequest
from orchestrate.runtime.supervision.reviewers import Reviewers
from orchestrate.tasks import claims
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Review, Task
from orchestrate.worktrees.git import Git, merge_trees
from orchestrate.worktrees.merge.upstream import before_resolution


@asynccontextmanager
async def landing(execution: Execution, reviewers: Reviewers | None) -> AsyncIterator[None]:
    """For the length of the block, whatever is submitted is reviewed, checked and landed."""
    reviewers = reviewers if execution.run.options.review == "tasks" else None
    queue = partial(land_submissions, execution.run, execution.repository, has_reviewer=bool(reviewers))
    async with in_background(queue, *([partial(_review_submissions, reviewers)] if reviewers else [])):
        yield


async def review_goal(reviewers: Reviewers) -> bool:
    """Judge the tip, unless that is done. Returns whether the lead has been sent gaps to close."""
    run, repository = reviewers.execution.run, reviewers.execution.repository
    run.record = await run.store.record.read()
    tip, earlier = await repository.tip(), run.record.goal_review
    key = f"goal/{tip}" + "+" * len(run.record.feedback)  # The same tip is judged again for each feedback.

    async def brief() -> str:
        git, tasks = repository.private.git, list((await run.store.board.read()).own_work().values())
        base, since = await repository.fork_point(tip), None
        if earlier and earlier.met is False:
            since = await _since(git, earlier.tip, base, tip)
        return reviews.goal_review(run, tasks, reviews.Patches(base, await patch_for_model(git, base, tip), since))

    async def record(met: bool | None, findings: tuple[str, ...] = ()) -> None:
        refusals = (earlier.refusals if earlier else 0) + (met is False)
        review = GoalReview(tip=tip, met=met, findings=findings, refusals=refusals)
        if met is None and earlier and earlier.met is False:  # Nobody has found its gaps closed.
            review = replace(earlier, tip=tip, findings=(*earlier.findings, *findings), is_passed_on=True)
        await run.amend(goal_review=review)

    if not earlier or earlier.tip != tip:
        await reviewers.review(ReviewRequest(key, tip, None, brief, record))
    review = run.record.goal_review
    if not review or review.met is not False or review.is_passed_on or review.refusals > run.options.review_rounds:
        return False
    await run.store.post(RUNTIME, LEAD, key, Notice(reviews.gaps(review.findings)))
    await run.amend(goal_review=replace(review, is_passed_on=True))
    return True


async def _review_submissions(reviewers: Reviewers) -> None:
    board = reviewers.execution.run.store.board
    started: set[str] = set()

    def new(state: BoardState) -> list[Task]:
        return [task for task in state.held.values() if task.awaits_review and _key(task) not in started]

    async with task_group() as nursery:
        while True:
            for task in await board.until(new):
                started.add(_key(task))
                nursery.start_soon(_review, reviewers, task)


def _key(task: Task) -> str:
    return f"{marks.attempt_at(task)}/{task.submission}"


async def _review(reviewers: Reviewers, task: Task) -> None:
    run, repository = reviewers.execution.run, reviewers.execution.repository
    store, commit, earlier = run.store, task.submission, task.review
    assert commit

    async def record(approved: bool | None, findings: tuple[str, ...] = ()) -> None:
        saw = bool(task.changed_check)
        review = Review(submission=commit, approved=approved, findings=findings, saw_changed_check=saw)
        feedback = reviews.refusal(findings) if approved is False else ""
        with trio.CancelScope(shield=True):
            if feedback:
                await store.emit(TaskReturned(task.id, feedback))
            await store.board.commit(claims.record_review, task, review, feedback)

    git = (await repository.open()).git
    if await repository.fetch_those_left([commit]):  # The merge queue sends it back.
        await record(None)
        return
    base = await git.text("merge-base", await repository.tip(), commit)
    since = await _since(git, earlier.submission, base, commit) if earlier and earlier.approved is not None else None
    if earlier and earlier.approved and since == "" and earlier.saw_changed_check == bool(task.changed_check):
        await record(True, earlier.findings)  # It is the same work, merged with a newer tip.
        return

    async def brief() -> str:
        is_subagents = task in merge_tasks(await store.board.read())
        text = (await store.assignment(task.owner or "").read()).prompt if is_subagents else task.description
        start = await before_resolution(git, commit) if task.sync else base
        return reviews.task_review(
            run, task, text, reviews.Patches(start, await patch_for_model(git, start, commit), since)
        )

    await reviewers.review(ReviewRequest(_key(task), commit, task, brief, record))


async def _since(git: Git, reviewed: str, base: str, commit: str) -> str | None:
    """What the author has changed since a review, without what has landed meanwhile."""
    if not await git.has_commit(reviewed):
        return None
    return await patch_for_model(git, (await merge_trees(git, base, reviewed)).tree, commit)
