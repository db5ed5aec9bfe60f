"""No branch holds the files that git ignores, so those that an agent wrote are copied out of its worktree."""

import shutil
from pathlib import Path

import trio

from orchestrate.agents.transcript import Resulted
from orchestrate.errors import OrchestrateError
from orchestrate.runs.run import Run
from orchestrate.worktrees.worktree import Worktree


async def keep_ignored_files(run: Run, name: str, worktree: Worktree, directory: Path) -> None:
    """`directory` is where in the worktree the agent worked. What its commands built there is not kept."""
    assignment, (records, _) = await run.store.assignment(name).read(), await run.store.transcript(name).read()
    inherited = set(assignment.seen.values())
    written = {
        directory / path
        for record in records
        if isinstance(record, Resulted)
        for path, file in record.traces.seen.items()
        if file.shown_by is None and file.digest not in inherited
    }
    # A link could lead to what a sandbox hides.
    paths = await worktree.ignored(sorted(path for path in written if path.resolve() == path and path.is_file()))
    folder = run.store.outputs / name / "ignored"

    def copy() -> None:
        for path in paths:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(worktree.path / path, folder / path)

    try:
        await trio.to_thread.run_sync(copy)
    except OSError as error:
        raise OrchestrateError(f"the files that git ignores could not be copied: {error}") from error
    if paths or assignment.ignored:
        await run.store.amend_assignment(name, ignored=tuple(paths), ignored_kept_in=str(folder))
