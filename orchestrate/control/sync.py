"""`sync`: put a commit of the user's in the merge queue, to be merged into the run's branch."""

from pathlib import Path

from orchestrate.analysis.delivery import Delivery
from orchestrate.config.validation import find_definition
from orchestrate.errors import UsageError
from orchestrate.events import TaskAdded
from orchestrate.runs.store import RunStore
from orchestrate.tasks import syncs
from orchestrate.tasks.task import Sync, Task
from orchestrate.text import one_line, well_formed
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.remote.remote import Remote


async def find_upstream(store: RunStore, directory: Path, ref: str | None) -> tuple[str, str]:
    """The commit that `ref` names, or else the branch that the run started from, and what to call it."""
    delivery = await delivery_to_change(store, directory)
    started_on, checkout = delivery.record.started_on, delivery.branch.checkout
    if ref is None and started_on in (None, "HEAD"):
        raise UsageError(f"Run {store.id} did not start from a branch. Say what to merge: --with REF")
    here = await Checkout.around(directory)  # HEAD means that of the worktree which the user is in.
    git = here.git if here and here.common_dir == checkout.common_dir.resolve() else checkout.git
    name = str(started_on) if ref is None else ref
    label = well_formed(name.removeprefix("refs/heads/"))
    if not ((found := await git.resolve(name)) and (commit := await git.resolve(f"{found}^{{commit}}"))):
        raise UsageError(f"This repository has no branch or commit {label!r}. Fetch it, or name another: --with REF")
    return commit, label


async def queue_sync(
    store: RunStore, commit: str, label: str, *, is_upstream: bool = False, directory: Path | None = None
) -> Task | None:
    """Returns the task that merges `commit`, or None if the run has that already. The run's driver lands it.

    The commit must be in the run's repository, or in the clone that holds `directory`. Unless it `is_upstream`,
    it counts as the run's own work, as what others push to its pull request does, and `diff` shows it.
    """
    record = await store.record.read()
    delivery = await delivery_to_change(store, directory or Path(record.directory))
    git, state = delivery.branch.checkout.git, await store.board.read()
    if under_way := syncs.sync_of(syncs.open_syncs(state), commit):
        return under_way
    await delivery.publish_tip()
    if await git.contains(delivery.tip, commit):
        return None
    if not await git.succeeds("merge-base", delivery.tip, commit):
        raise UsageError(f"{label} shares no history with run {store.id}, so it cannot be merged.")
    if delivery.repository:
        await delivery.repository.keep(commit)
    if record.options.remote:
        await Remote(record.options.remote, store.id, store.patience).push(git, commit, f"kept/sync-{commit[:12]}")
    sync = Sync(commit, one_line(label, 100), is_upstream)
    (task,) = await store.board.commit(syncs.add, sync, await _only_program(store))
    await store.emit(TaskAdded(task.id, task.subject, ()))
    return task


async def delivery_to_change(store: RunStore, directory: Path) -> Delivery:
    """Refuses a run whose branch cannot be changed from here."""
    delivery = await Delivery.of(store, directory)
    record = delivery.record
    if record.kind != "run":
        raise UsageError(f"Run {store.id} is not a swarm. Ask its agent instead: orchestrate exec --resume {store.id}")
    if delivery.is_fetched and not record.options.remote:
        assert record.driven_from
        raise UsageError(f"Run {store.id} was started without --remote, so do this on {record.driven_from.host}.")
    return delivery


async def _only_program(store: RunStore) -> str | None:
    """A run whose work is all for one program may have no model, so that program gets its conflicts too."""
    agents = {task.agent for task in (await store.board.read()).own_work().values() if not task.sync}
    name = agents.pop() if len(agents) == 1 else None
    definitions = (await store.definitions.read()).by_name
    return name if name and find_definition(definitions, name).command else None
