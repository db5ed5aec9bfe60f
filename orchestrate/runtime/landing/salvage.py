"""Work that has not landed is put on a branch in the user's repository, where they can find it."""

import re
import shutil
from pathlib import Path

import trio

from orchestrate.agents.transcript import Resulted
from orchestrate.errors import OrchestrateError
from orchestrate.runs.assignment import Site, Work
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.roster import Member
from orchestrate.runs.store import RunStore
from orchestrate.runtime.hooks.firing import RunHooks
from orchestrate.store.files import is_real_folder, real_path
from orchestrate.tasks import claims
from orchestrate.tasks.task import Task
from orchestrate.text import one_line, well_formed
from orchestrate.tools.checkpoints.scan import holds_dependencies
from orchestrate.worktrees.merge.screening import screen
from orchestrate.worktrees.workdir.worktree import Worktree

_CACHE = re.compile(r"(^|[._-])cache$|\.egg-info$|^\.(hypothesis|turbo|nyc_output)$")


async def keep_unlanded_work(repository: RunRepository, worktree: Worktree, task: Task) -> str | None:
    """Returns the commit that now holds the worktree's changes, if it has any."""
    await repository.keep_side_work(worktree)
    commit = await worktree.snapshot(f"Unfinished: {one_line(task.subject)}\n") if worktree.exists else None
    return commit and await repository.keep_task_work(worktree, task.id, commit)


async def holds_loose_work(repository: RunRepository, teammate: Member) -> bool:
    """Whether it has changes that belong to no task."""
    if teammate.task or not teammate.worktree:
        return False
    return await repository.worktree(teammate.worktree_name).holds_unlanded_work()


async def drop_copy_of_work(repository: RunRepository, worktree: Worktree, task: Task) -> None:
    """The task goes on, so the branch that its interruption left is not needed. One that holds anything more stays."""
    private = repository.private
    if not (task.branch and worktree.exists) or private.is_safe(tree := await worktree.current_tree()):
        return
    if await private.is_copy(task.branch, tree) and await private.checkout.delete_branch(task.branch):
        await repository.store.board.commit(claims.record_branch, task.id, None)


async def drop_branch_of(repository: RunRepository, work: Work) -> None:
    """For work that its worktree has carried further. A branch that the user has changed or checked out stays."""
    private = repository.private
    if not (work.branch and await private.checkout.has_branch(work.branch)):
        return
    await repository.fetch(work.commit)
    if await private.is_copy(work.branch, await private.tree_of(work.commit)):
        await private.checkout.delete_branch(work.branch)


async def save_work(
    repository: RunRepository, hooks: RunHooks, name: str, *, publish: bool = True, goes_on: bool = False
) -> None:
    """Record what the agent's worktree holds in its assignment, and remove the worktree if that loses nothing.

    An agent that `goes_on` in a later execution keeps its worktree, and its branch is only a copy.
    """
    member = (await repository.store.roster.read()).members[name]
    await repository.collect(member)
    await repository.note_left_behind(member)
    if repository.store.has_worktree(member.worktree_name):
        await repository.open()
        if (worktree := repository.worktree(member.worktree_name)).exists:
            work = await _record_work(repository, member, worktree, publish=publish, goes_on=goes_on)
            if not goes_on:
                await repository.keep_side_work(worktree)
                directory = await _directory_of(repository, member, worktree)
                await _keep_ignored_files(repository.store, member, worktree, directory)
                if publish or repository.is_shared or not work:
                    await remove_if_spare(worktree, hooks)
    if not goes_on:
        await repository.forget_snapshot(name)


async def products_in(worktree: Worktree) -> set[Path]:
    """The untracked files that an agent has made, apart from dependencies and caches."""
    made = await worktree.made_since_setup()

    def products() -> set[Path]:
        folders = filter(is_real_folder, made)
        spare = {path for path in folders if holds_dependencies(path) or _CACHE.search(path.name)}
        files = (path for path in made if spare.isdisjoint(path.parents) and path.suffix != ".pyc")
        return {path for path in files if not path.is_symlink() and path.is_file()}

    return await trio.to_thread.run_sync(products)


async def remove_if_spare(worktree: Worktree, hooks: RunHooks) -> None:
    if not await worktree.holds_unlanded_work():
        await hooks.removing_worktree(worktree.path)
        await worktree.remove()


def counterpart(source: Site, worktree: Worktree) -> Path:
    """The directory in `worktree` that stands for `source`, of which it is a copy."""
    root = worktree.path.with_name(source.worktree) if source.worktree else worktree.repository.checkout.root
    return worktree.path / Path(source.directory).relative_to(root)


async def _record_work(
    repository: RunRepository, member: Member, worktree: Worktree, *, publish: bool, goes_on: bool
) -> Work | None:
    store, private, name = repository.store, repository.private, member.name
    assignment, work = await store.assignment(name).read(), None
    if commit := await worktree.snapshot(f"{one_line(assignment.description) or f'Work of {name}'}\n"):
        files = tuple(well_formed(change.path) for change in await worktree.changes_in(commit))
        work = Work(base=worktree.base, commit=commit, files=files, problems=tuple(await screen(worktree, commit)))
        work = await repository.share_work(member, worktree, work, goes_on=goes_on)
    if work and (earlier := assignment.work):
        if publish and earlier.branch and await private.is_copy(earlier.branch, await private.tree_of(work.commit)):
            work = earlier
        else:
            await drop_branch_of(repository, earlier)
    await store.amend_assignment(name, work=work)
    if publish:
        await repository.keep_agent_work(name, goes_on=goes_on)
    return work


async def _directory_of(repository: RunRepository, member: Member, worktree: Worktree) -> Path:
    """Where in its worktree the agent worked."""
    if member.is_leader:
        return counterpart(Site((await repository.store.record.read()).directory), worktree)
    site = (await repository.store.assignment(member.name).read()).site
    return counterpart(repository.relocated(site), worktree) if site and member.is_child else worktree.path


async def _keep_ignored_files(store: RunStore, member: Member, worktree: Worktree, directory: Path) -> None:
    """No branch holds the files that git ignores, so they are copied. A teammate's commands only served its tasks."""
    name = member.name
    assignment, (records, _) = await store.assignment(name).read(), await store.transcript(name).read()
    inherited = set(assignment.seen.values())
    written = {
        directory / path
        for record in records
        if isinstance(record, Resulted)
        for path, file in record.traces.seen.items()
        if file.shown_by is None and file.digest not in inherited
    }
    if member.kind not in ("teammate", "lead", "coordinator"):
        written |= await products_in(worktree)
    # A link could lead to what a sandbox hides.
    paths = await worktree.ignored(sorted(path for path in written if real_path(path) == path and path.is_file()))
    folder = store.outputs / name / "ignored"

    def copy() -> None:
        for path in paths:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(worktree.path / path, folder / path)

    try:
        await trio.to_thread.run_sync(copy)
    except OSError as error:
        raise OrchestrateError(f"the files that git ignores could not be copied: {error}") from error
    if paths or assignment.ignored:
        await store.amend_assignment(name, ignored=tuple(map(well_formed, paths)), ignored_kept_in=str(folder))
