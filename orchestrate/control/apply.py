"""`apply`: work out the merge, check it if nobody has, and only then change the user's checkout."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import msgspec

from orchestrate.analysis.delivery import Delivery, Result
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runs.store import RunStore
from orchestrate.tasks.task import Task
from orchestrate.worktrees.apply.fast_forward import FastForward, HalfAppliedError
from orchestrate.worktrees.apply.proposal import Proposal, propose_merge, propose_squash
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import changes

Verification = Literal["passed", "passed_in_run", "failed_before_too", "no_check", "skipped"]


class Applied(msgspec.Struct, frozen=True):
    """The output of `apply --json`."""

    run_id: str
    branch: str
    applied: bool
    commit: str
    files_changed: int = 0
    verification: Verification | None = None
    checked: tuple[str, ...] = ()
    """The commands that passed on the merged files just now."""


async def apply_run(
    store: RunStore, directory: Path, environment: Mapping[str, str], announce: Callable[[str], None], *, verify: bool
) -> Applied:
    delivery = await Delivery.of(store, directory)
    record, checkout = delivery.record, await Checkout.find(directory)
    if checkout.common_dir != delivery.branch.checkout.common_dir.resolve():
        raise UsageError(f"Run {record.id} belongs to another repository. Apply it in {record.directory}.")
    fast_forward = FastForward(checkout)
    try:
        await fast_forward.recover()
        result, current = await delivery.result(), await checkout.current_ref()
        name = result.branch.name
        if not (delivery.is_fetched or delivery.tip == record.base or await result.branch.head()):
            announce(f"There is no branch {name}, so this is all that the run landed.")
        proposal = await _propose(delivery, result, checkout, announce)
        if proposal is None:
            return Applied(store.id, name, applied=False, commit=await checkout.head())

        head, target = proposal.head, proposal.target
        verification: Verification = "skipped"
        checked: tuple[str, ...] = ()
        if verify:
            verification, checked = await _verify(store, delivery, result, checkout, proposal, environment, announce)
        if (await checkout.head(), await checkout.current_ref()) != (head, current):
            raise OrchestrateError("Your HEAD has moved in the meantime. Apply again.")
        files = len(await changes(checkout.git, head, target))
        await fast_forward.run(head, target, f"orchestrate apply: merge {name}")
    except (UsageError, HalfAppliedError):
        raise
    except (OrchestrateError, OSError) as error:
        raise OrchestrateError(f"Nothing was changed. {error}") from error
    return Applied(store.id, name, True, target, files, verification, checked)


async def _propose(
    delivery: Delivery, result: Result, checkout: Checkout, announce: Callable[[str], None]
) -> Proposal | None:
    record, name = delivery.record, result.branch.name
    snapshot = record.base if record.base_is_snapshot else None
    if result.tip == record.base:
        return None
    if not await _base_was_dropped(delivery, result, checkout):
        return await propose_merge(checkout, tip=result.tip, branch=name, snapshot=snapshot)
    proposal = await propose_squash(
        checkout, base=result.base, tip=result.tip, branch=name, run_id=record.id, snapshot=snapshot
    )
    if proposal:
        announce("The run's base is no longer in your history, so its changes come as one commit.")
    return proposal


async def _verify(
    store: RunStore,
    delivery: Delivery,
    result: Result,
    checkout: Checkout,
    proposal: Proposal,
    environment: Mapping[str, str],
    announce: Callable[[str], None],
) -> tuple[Verification, tuple[str, ...]]:
    """Raises if the merge must not be applied."""
    record, options = delivery.record, delivery.record.options
    tasks = [task for task in (await store.board.read()).tasks.values() if _has_own_check(task, options.verify)]
    if not (options.setup or options.verify or tasks):
        return "no_check", ()
    is_judged = record.base_is_checked and record.tip == delivery.tip  # A check given on resuming may not have run.
    if is_judged and not await changes(checkout.git, delivery.tip, proposal.to_check):
        if record.tolerated_failure:
            announce("--verify fails on this result, as it did before the run (--allow-failing-base).")
            return "failed_before_too", ()
        return "passed_in_run", ()

    from orchestrate.control.merge_check import check_merge, spare_worktree  # Late: it brings in most of the runtime.

    await FastForward(checkout).rehearse(proposal.head, proposal.target)
    tasks = [task for task in tasks if not (task.commit and await result.branch.has_undone(task.commit, result.tip))]
    own_checks = list(dict.fromkeys(task.verify for task in tasks if task.verify))
    async with spare_worktree(store, record, checkout, environment, announce, is_foreign=delivery.is_fetched) as spare:
        passed = await check_merge(spare, proposal, delivery.tip, own_checks)
    return "failed_before_too" if options.verify and options.verify not in passed else "passed", passed


def _has_own_check(task: Task, run_check: str | None) -> bool:
    return task.status == "completed" and not task.already_done and task.verify not in (None, "", run_check)


async def _base_was_dropped(delivery: Delivery, result: Result, checkout: Checkout) -> bool:
    """Whether the result rests on a commit that the user has since amended, rebased or reset away."""
    git, record = checkout.git, delivery.record
    base = f"{record.base}^" if record.base_is_snapshot else f"{record.base}"
    if await git.contains("HEAD", base) or not await git.contains(result.tip, base):
        return False
    if not await git.succeeds("merge-base", "HEAD", result.tip):
        return True
    if delivery.is_fetched or not record.started_on:  # This clone may never have had it.
        return False
    started_on = await git.resolve(record.started_on)
    return not (started_on and await git.contains(started_on, base))
