"""Making a worktree here from a snapshot that was taken elsewhere."""

from pathlib import Path, PurePosixPath

from orchestrate.runs.assignment import Site
from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run
from orchestrate.runs.snapshots import Snapshot
from orchestrate.runtime.prompts import left_behind_by
from orchestrate.worktrees.remote.remote import GoneError
from orchestrate.worktrees.worktree import Worktree


def is_here(run: Run, worktree: Worktree, snapshot: Snapshot) -> bool:
    """Then the worktree is at least as new as the snapshot."""
    return snapshot.machine == run.store.machine and worktree.exists


async def unpack(run: Run, worktree: Worktree, snapshot: Snapshot) -> bool:
    """Replace whatever the worktree holds. Returns False if changes were lost, because the remote has them no more."""
    if not snapshot.base:
        await worktree.remove()
        return True
    commit = await _unlanded(run, snapshot)
    await worktree.recover()
    try:
        await run.fetch(commit or snapshot.base)
    except GoneError:
        await worktree.reset(await run.tip())
        return not commit or snapshot.is_safe
    await worktree.restore(snapshot.base, commit or snapshot.base, snapshot.conflicted if commit else ())
    if commit and (conflict := snapshot.conflict):
        await worktree.restore_conflict(conflict.work, conflict.paths, conflict.occasion)
    if commit:
        await (run.repository.mark_safe if snapshot.is_safe else run.repository.mark_unsafe)(commit)
    return True


async def bring_home(run: Run, member: Member) -> None:
    """Give the driver a copy of what a member that is not running has changed, to put away like any other worktree."""
    if not run.remote or member.is_leader:
        return
    await run.open_repository()
    worktree, snapshot = run.worktree(member.worktree_name), await run.store.snapshot(member.name).read()
    if is_here(run, worktree, snapshot):
        return
    if snapshot.left_behind and not member.is_child:  # A child's report says so.
        await run.warn_once(left_behind_by(member.name, snapshot.left_behind, snapshot.whereabouts))
    # A child that has undone its earlier work needs a worktree to show that.
    if await _unlanded(run, snapshot) or (member.is_child and (await run.store.assignment(member.name).read()).work):
        if not await unpack(run, worktree, snapshot):
            await run.warn_once(f"The remote no longer has the work of {member.name}. See {snapshot.whereabouts}")
    else:
        await worktree.remove()


async def fetch_latest(run: Run, name: str) -> str | None:
    """The files of an agent that may be at work, and so may delete one snapshot while this fetches it."""
    document = run.store.snapshot(name)
    while (snapshot := await document.read()).base:
        try:
            await run.fetch(commit := snapshot.commit or snapshot.base)
        except GoneError:
            if await document.read() == snapshot:
                raise
        else:
            return commit
    return None


async def forget_snapshot(run: Run, name: str) -> None:
    """Its work has been put away. Where it last worked is kept, for a conversation that goes on."""

    def forgotten(old: Snapshot) -> Snapshot:
        # A worktree that is still here holds what could not be put away, and remains the agent's own.
        stays = old.machine == run.store.machine and Path(old.directory or "").is_dir()
        machine = old.machine if stays else None
        return Snapshot(machine=machine, answered=old.answered, directory=old.directory, moves=old.moves)

    if run.remote:
        await run.store.snapshot(name).update(forgotten)


def relocated(run: Run, site: Site) -> Site:
    """The same place on this machine."""
    if not run.remote:
        return site
    name, directory = site.worktree and Path(site.worktree).name, run.directory
    if name:
        folder = PurePosixPath(site.directory.partition(f"/{run.store.id}/worktrees/{name}")[2].lstrip("/"))
        directory = run.store.worktrees / name / (folder if ".." not in folder.parts else "")
    return site if str(directory) == site.directory else Site(str(directory), name, (site.directory, *site.aliases))


async def _unlanded(run: Run, snapshot: Snapshot) -> str | None:
    tasks = (await run.store.board.read()).tasks.values() if snapshot.commit else ()
    has_landed = any(task.status == "completed" and task.submission == snapshot.commit for task in tasks)
    return None if has_landed else snapshot.commit
