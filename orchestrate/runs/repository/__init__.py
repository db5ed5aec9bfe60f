"""A run's code: its worktrees, its tip, and the branches that keep what has not landed."""

from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.repository.shared import SharedRepository
from orchestrate.runs.run import Run
from orchestrate.worktrees.remote.remote import Remote


def repository_of(run: Run) -> RunRepository:
    """The one place that asks whether a run has a `--remote`."""
    if not run.options.remote:
        return RunRepository(run)

    return SharedRepository(run, Remote(run.options.remote, run.store.id, run.store.patience))
