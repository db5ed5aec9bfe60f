"""`task drop`: take a task and its dependents off the run's branch, whole or not at all."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import msgspec
import trio

from orchestrate.analysis.delivery import Delivery
from orchestrate.config.names import RUNTIME
from orchestrate.control.merge_check import SpareWorktree, spare_worktree
from orchestrate.control.sync import delivery_to_change
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runs.record import Dropping, RunRecord
from orchestrate.runs.store import RunStore
from orchestrate.runs.takeover import driving
from orchestrate.runs.ticks import merge_past_ticks
from orchestrate.tasks import rework
from orchestrate.tasks.task import BoardError, Task
from orchestrate.text import listing, one_line, safe_name
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import Git, commit_tree
from orchestrate.worktrees.merge.deleted_tests import deleted_tests
from orchestrate.worktrees.merge.result_branch import ResultBranch
from orchestrate.worktrees.merge.rewriting import InTheWayError, pick, rebuild, tree_without
from orchestrate.worktrees.remote.remote import Remote


@dataclass(frozen=True)
class DropPlan:
    """What to show the user before `drop_tasks`."""

    tasks: Sequence[Task]
    """The one that was named, and then its dependents."""
    reverts_because: str | None
    """None if the branch is to be rewritten."""
    head: str | None
    start: str
    """The run's tip, with whatever the user has done to the branch."""
    chain: Sequence[str]
    """Its first parents back to the base, oldest first."""


class Dropped(msgspec.Struct, frozen=True):
    """The output of `task drop --json`."""

    run_id: str
    branch: str
    tip: str
    reverted: bool
    dropped: dict[str, str | None]
    """Each task, with the branch that keeps its work."""


async def plan_drop(store: RunStore, directory: Path, task_id: str) -> DropPlan:
    """Changes nothing. Raises `UsageError` if the task cannot be dropped."""
    delivery = await delivery_to_change(store, directory)
    if await store.presence(RUNTIME).is_held():
        raise UsageError(f"Run {store.id} is still running. Wait for it, or stop it: orchestrate stop --run {store.id}")
    return await _plan(store, delivery, task_id)


async def drop_tasks(
    store: RunStore, directory: Path, environment: Mapping[str, str], plan: DropPlan, announce: Callable[[str], None]
) -> Dropped:
    """Raises `OrchestrateError`, with nothing changed, if other work is in the way or the check fails."""
    store.make_folder()
    async with driving(store):
        delivery, named = await delivery_to_change(store, directory), plan.tasks[0].id
        if await _plan(store, delivery, named) != plan:
            raise OrchestrateError("Nothing was changed. The run or its branch has changed meanwhile, so drop again.")
        checkout = await _checkout(delivery, directory)
        git = replace(checkout.git, environment=await checkout.identity())
        order = (
            await git.text("rev-list", "--topo-order", "--reverse", plan.start, f"^{delivery.branch.base}")
        ).split()
        owners = {commit: task for task in plan.tasks for commit in task.commits}
        unwanted = {commit: owners[commit] for commit in order if commit in owners}
        try:
            tip, rewritten = await _without(git, delivery.record, plan, list(unwanted))
        except InTheWayError as error:
            raise await _explained(store, named, error) from error
        if delivery.record.options.setup or await _checks(store, plan):
            async with spare_worktree(
                store, delivery.record, checkout, environment, announce, is_foreign=delivery.is_fetched, to_skip=""
            ) as spare:
                await _check(spare, await _checks(store, plan), plan, tip)
        kept = dict.fromkeys(task.id for task in plan.tasks) | await _keep(store, delivery, git, tip, unwanted)
        if not plan.reverts_because:
            await _add_branch(checkout, f"{delivery.branch.name}-before-drop", plan.start)
        await _share(store, delivery, tip, f"tip/{tip[:12]}")
        reverts = bool(plan.reverts_because)
        dropping = Dropping(task=named, head=plan.head, tip=tip, reverts=reverts, kept=kept, rewritten=rewritten)
        await store.amend_record(dropping=dropping)
        return _outcome(await finish_drop(store, directory), dropping)


async def finish_cut_off_drop(store: RunStore, directory: Path) -> Dropped | None:
    """Returns the drop that a kill had cut off, if there was one."""
    if not (dropping := (await store.record.read()).dropping):
        return None
    store.make_folder()
    async with driving(store):
        return _outcome(await finish_drop(store, directory), dropping)


def _outcome(record: RunRecord, dropping: Dropping) -> Dropped:
    branches = {task: work[0] if work else None for task, work in dropping.kept.items()}
    return Dropped(record.id, str(record.branch), dropping.tip, dropping.reverts, branches)


async def finish_drop(store: RunStore, directory: Path) -> RunRecord:
    """For the run's driver. Every step can be repeated. The branch moves first, since `diff` and `apply` go by that."""
    delivery = await Delivery.of(store, directory)
    if not (dropping := delivery.record.dropping):
        return delivery.record
    branch, tip = await delivery.branch.located(), dropping.tip
    if delivery.record.options.remote:
        await Remote(delivery.record.options.remote, store.id, store.patience).fetch(branch.checkout.git, tip)
    if private := delivery.repository:
        await private.clear_debris([branch.name])
    if await branch.head() == dropping.head:
        await _check_not_checked_out(branch)
        reason = f"orchestrate task drop {dropping.task}"
        await branch.checkout.git.run("update-ref", "-m", reason, f"refs/heads/{branch.name}", tip, dropping.head or "")
    if await branch.head() == tip:
        await trio.to_thread.run_sync(branch.note_published, tip)
    if private:
        await private.keep(tip)
        await private.advance(await private.tip(), tip)
    await store.board.commit(rework.drop, dropping.task, dropping.kept, dropping.rewritten)
    gone = await deleted_tests(branch.checkout.git, await branch.fork_point(tip), tip)
    return await store.amend_record(tip=tip, deleted_tests=tuple(gone), dropping=None)


async def _plan(store: RunStore, delivery: Delivery, task_id: str) -> DropPlan:
    state = await store.board.read()
    try:
        task = state.get(task_id)
    except BoardError as error:
        raise UsageError(str(error)) from error
    if task.sync:
        raise UsageError(
            f"Task {task_id!r} is a merge of your own commits. Revert those on {task.sync.label}, and sync."
        )
    if task.is_dropped:
        raise UsageError(f"Task {task_id!r} has been dropped already.")
    if not task.commits:
        advice = "" if task.status in ("completed", "cancelled") else " To call it off: orchestrate task cancel"
        raise UsageError(f"Task {task_id!r} has landed no change, so there is nothing to drop.{advice}")
    tasks = rework.with_dependents(state, task_id)
    if any(each.status == "landing" for each in tasks):  # It may be on the branch already.
        raise UsageError(
            f"Run {store.id} was stopped while that work was landing. First: orchestrate resume {store.id}"
        )
    await delivery.publish_tip()
    branch = await delivery.branch.located()
    await _check_not_checked_out(branch)
    git, head = branch.checkout.git, await branch.head()
    start = await branch.joined(head, delivery.tip) if head else delivery.tip
    chain = (await git.text("rev-list", "--first-parent", "--reverse", start, f"^{branch.base}", "--")).split()
    if not all([await git.contains(start, commit) for commit in task.commits]):
        raise UsageError(f"The commits of task {task_id!r} are no longer on {branch.name}, so it cannot be dropped.")
    if start != delivery.tip or not {commit for each in tasks for commit in each.commits} <= set(chain):
        why: str | None = "you have edited it"
    elif state.held or any(each.is_child and each.due for each in (await store.roster.read()).members.values()):
        why = "unfinished work builds on it"
    else:
        why = await _why_others_have_it(delivery, branch, chain[0])
    return DropPlan(tasks, why, head, start, chain)


async def _why_others_have_it(delivery: Delivery, branch: ResultBranch, first_commit: str) -> str | None:
    record, git = delivery.record, branch.checkout.git
    refs = (await git.text("for-each-ref", f"--contains={first_commit}", "--format=%(refname)")).splitlines()
    # The run's own branches, here and on its --remote.
    ours = [f"{record.branch}-{kind}" for kind in ("unlanded/", "dropped/", "before-drop")]
    ours += [f"orchestrate/{record.id}-{kind}/" for kind in ("shared", "agents", "rescued")]
    others = [ref for ref in refs if ref != f"refs/heads/{branch.name}" and not any(f"/{each}" in ref for each in ours)]
    if record.pushed or any(ref.startswith("refs/remotes/") for ref in others):
        return "it has been pushed"
    squashed = ("rev-list", "-1", "--fixed-strings", f"--grep=Orchestrate-Applied: {record.id} ", "--branches", "--")
    if others or await git.contains("HEAD", first_commit) or await git.text(*squashed):
        return "it has been applied"
    if delivery.is_fetched or (record.driven_from and record.driven_from.moves):
        return "another machine has it too"
    return None


async def _check_not_checked_out(branch: ResultBranch) -> None:
    if where := await branch.checkout.git.text("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch.name}"):
        raise UsageError(f"{branch.name} is checked out in {where}. Switch to another branch there, and try again.")


async def _checkout(delivery: Delivery, directory: Path) -> Checkout:
    for each in (directory, Path(delivery.record.directory)):
        if (found := await Checkout.around(each)) and found.common_dir == delivery.branch.checkout.common_dir.resolve():
            return found
    raise UsageError(f"Run {delivery.record.id} belongs to another repository. Go to a checkout of that.")


async def _without(git: Git, record: RunRecord, plan: DropPlan, unwanted: Sequence[str]) -> tuple[str, dict[str, str]]:
    mend = partial(merge_past_ticks, record.checklist) if record.checklist else None
    if not plan.reverts_because:
        return await rebuild(git, plan.chain, unwanted, mend)
    tree = await tree_without(git, plan.start, plan.chain, unwanted, mend)
    reverts = "".join(f"This reverts commit {commit}.\n" for commit in unwanted)
    message = f'Revert "{one_line(plan.tasks[0].subject, 200)}"\n\n{reverts}\nOrchestrate-Run: {record.id}\n'
    return await commit_tree(git, tree, message, plan.start), {}


async def _explained(store: RunStore, named: str, error: InTheWayError) -> OrchestrateError:
    later = next((task for task in (await store.board.read()).tasks.values() if error.commit in task.commits), None)
    redo = f'orchestrate task redo {shlex.quote(named)} --feedback "Take this change out again"'
    if not later or later.sync:
        return OrchestrateError(f"Nothing was changed. {error}\n  To have an agent undo it: {redo}")
    return OrchestrateError(
        f"Nothing was changed. Task {later.id} does not depend on {named}, but builds on its lines in "
        f"{listing(error.paths)}.\n  To drop that too, first: orchestrate task drop {shlex.quote(later.id)}\n"
        f"  To keep it, and have an agent undo {named}: {redo}"
    )


async def _checks(store: RunStore, plan: DropPlan) -> list[str]:
    """The run's, and those of the tasks that stay."""
    tasks = (await store.board.read()).own_work().values()
    going = {task.id for task in plan.tasks}
    own = [task.verify for task in tasks if task.status == "completed" and task.id not in going]
    return list(dict.fromkeys(filter(None, [(await store.record.read()).options.verify, *own])))


async def _check(spare: SpareWorktree, checks: Sequence[str], plan: DropPlan, tip: str) -> None:
    record = spare.commands.run.record
    failures = await spare.failures(tip, f"the branch without {listing(task.id for task in plan.tasks)}", checks)
    if record.tolerated_failure and record.options.setup not in failures:
        failures.pop(record.options.verify or "", None)
    # A task's own check ran only as that task landed, and a later task may have outdated it.
    if failures and failures.keys().isdisjoint([record.options.setup, record.options.verify]):
        outdated = await spare.failures(plan.start, "the branch as it is", list(failures))
        failures = {command: failure for command, failure in failures.items() if command not in outdated}
    if failures:
        raise OrchestrateError(f"Nothing was changed. Without that work:\n{next(iter(failures.values()))}")


async def _keep(
    store: RunStore, delivery: Delivery, git: Git, tip: str, unwanted: Mapping[str, Task]
) -> dict[str, tuple[str, str] | None]:
    """Each task's work goes on top of the new tip where it fits there, so that `task retry` can start from it."""
    work = {}
    for commit, task in unwanted.items():
        picked = await pick(git, tip, f"{commit}^", commit)
        if picked.clean:
            tip = await commit_tree(git, picked.tree, f"Dropped: {one_line(task.subject)}\n", tip)
        work[task.id] = tip if picked.clean else commit
    kept: dict[str, tuple[str, str] | None] = {}
    for task_id, commit in work.items():
        name = f"{delivery.branch.name}-dropped/{safe_name(task_id)}"
        kept[task_id] = await _add_branch(delivery.branch.checkout, name, commit), commit
        await _share(store, delivery, commit, f"kept/dropped-{commit[:12]}")
    return kept


async def _add_branch(checkout: Checkout, name: str, commit: str) -> str:
    """Numbered if the name is taken by other work."""
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    while (head := await checkout.head_of(branch := next(names))) != commit:
        if not head:
            await checkout.git.run("update-ref", f"refs/heads/{branch}", commit, "")
            break
    return branch


async def _share(store: RunStore, delivery: Delivery, commit: str, name: str) -> None:
    if url := delivery.record.options.remote:
        await Remote(url, store.id, store.patience).push(delivery.branch.checkout.git, commit, name)
