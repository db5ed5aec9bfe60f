"""An agent's own worktree: entering it, putting what it holds on a branch, and merging that back."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from orchestrate.checks.commands import ProjectCommands
from orchestrate.config.names import LEAD
from orchestrate.errors import OrchestrateError
from orchestrate.runs.assignment import Site, Work
from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.actor.gates import problems_with
from orchestrate.runtime.hooks.firing import RunHooks
from orchestrate.runtime.landing.ignored_files import keep_ignored_files
from orchestrate.runtime.landing.salvage import agents_branches
from orchestrate.runtime.landing.snapshots import bring_home, fetch_latest, forget_snapshot, relocated
from orchestrate.tasks import claims, planning
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import HELD, Task, TaskSpec
from orchestrate.text import listing, one_line, safe_name, well_formed
from orchestrate.tools.contract import ToolError
from orchestrate.worktrees.git import Merge, changes
from orchestrate.worktrees.screening import fit_to_push
from orchestrate.worktrees.worktree import Worktree


def is_view(site: Site) -> bool:
    """A lead's or coordinator's read-only view of the run's branch. Changes reach it only by the merge queue."""
    return site.worktree == LEAD


async def enter_own_worktree(
    actor: Actor, source: Site, work: Work | None, occasion: str | None = None
) -> Sequence[str]:
    """Move `actor` to a copy of the present files at `source`, or back to its own unmerged `work`.

    On a new `occasion`, work that is meant to land catches up with the tip. Returns the paths that then conflict.
    """
    run = actor.run
    await run.open_repository()
    worktree = run.worktree(actor.name)
    async with actor.sync.moving():
        await worktree.recover()
        if is_new := not worktree.exists:  # If it does, a crash left it, with edits that exist nowhere else.
            if work:
                await run.fetch(work.base, work.commit)
                await worktree.restore(work.base, work.commit)
            else:
                await worktree.reset(await present_files(run, source))
        conflicts = await worktree.catch_up(await run.tip(), occasion) if occasion and is_view(source) else ()

    directory = _counterpart(run, source, worktree)
    earlier = (str(each / directory.relative_to(worktree.path)) for each in actor.sync.earlier_directories)
    actor.move_to(Site(str(directory), actor.name, (source.directory, *source.aliases, *earlier)))
    directory.mkdir(parents=True, exist_ok=True)  # After the move, which a worker refuses if a link leads outside.
    await actor.update_roster()
    if is_new or actor.sync.is_new_here:
        await actor.hooks.made_worktree(worktree.path)
    commands = ProjectCommands(run, actor.name, worktree, actor.agent.toolbox.workspace.environment)
    if not conflicts and (failure := await commands.set_up()):
        await actor.tell_later(failure)
    return conflicts


async def save_work(run: Run, name: str, *, publish: bool = True, goes_on: bool = False) -> None:
    """Record what the agent's worktree holds in its assignment, and remove the worktree if that leaves nothing behind.

    An agent that `goes_on` in a later execution keeps its worktree, and its branch is only a copy.
    """
    member = (await run.store.roster.read()).members[name]
    await bring_home(run, member)
    if run.remote and member.is_child:
        snapshot = await run.store.snapshot(name).read()
        if left := (*snapshot.left_behind, *snapshot.ignored):
            await run.store.amend_assignment(name, left_behind=left, left_behind_in=snapshot.whereabouts)
    if run.store.has_worktree(member.worktree_name):
        await run.open_repository()
        await _save_work(run, member, run.worktree(member.worktree_name), publish=publish, goes_on=goes_on)
    if not goes_on:
        await forget_snapshot(run, name)


async def _save_work(run: Run, member: Member, worktree: Worktree, *, publish: bool, goes_on: bool) -> None:
    name, assignment = member.name, await run.store.assignment(member.name).read()
    if not worktree.exists:
        return
    work = await _present_work(run, worktree, one_line(assignment.description) or f"Work of {name}")
    if work and run.remote and not member.is_leader:
        work = await _shared(run, name, worktree, work, goes_on=goes_on)
    if work and (earlier := assignment.work):
        tree = await run.repository.tree_of(work.commit)
        if publish and earlier.branch and await run.repository.is_copy(earlier.branch, tree):
            work = earlier
        else:
            await drop_branch_of(run, earlier)
    await run.store.amend_assignment(name, work=work)
    if publish:
        await put_on_branch(run, name, goes_on=goes_on)
    if goes_on:
        return
    source = Site(run.record.directory) if member.is_leader else assignment.site and relocated(run, assignment.site)
    directory = _counterpart(run, source, worktree) if source and member.kind != "teammate" else worktree.path
    await keep_ignored_files(run, name, worktree, directory)
    if (publish or run.remote or not work) and not await worktree.holds_unlanded_work():
        await RunHooks(run).removing_worktree(worktree.path)
        await worktree.remove()


async def put_on_branch(run: Run, name: str, *, goes_on: bool = False) -> None:
    """On a worker, this is left to the driver: only it has the user's repository."""
    if run.loan or not (work := (await run.store.assignment(name).read()).work):
        return
    repository = await run.open_repository()
    if not work.branch:
        await run.fetch(work.commit)
        branch = await repository.keep_as_branch(work.commit, f"{agents_branches(run)}/{safe_name(name)}")
        await run.store.amend_assignment(name, work=replace(work, branch=branch))
    if not goes_on and (run.store.worktrees / name).exists():  # `clean` may have taken the commit with it.
        await repository.mark_safe(work.commit)


async def drop_branch_of(run: Run, work: Work) -> None:
    """For work that its worktree has carried further. A branch that the user has changed or checked out stays."""
    repository = run.repository
    if not (work.branch and await repository.checkout.has_branch(work.branch)):
        return
    await run.fetch(work.commit)
    if await repository.is_copy(work.branch, await repository.tree_of(work.commit)):
        await repository.checkout.delete_branch(work.branch)


async def merge_into_directory(actor: Actor, call_id: str, work: Work, *, only_if_clean: bool) -> Merge:
    """Bring `work` into the files where `actor` works. The user's index and HEAD stay as they are."""
    repository = await actor.run.open_repository()
    target = actor.run.worktree(actor.site.worktree) if actor.site.worktree else actor.run.users_files
    root = actor.store.worktrees / actor.site.worktree if actor.site.worktree else repository.checkout.root
    paths = [root / path for path in work.files]
    if refusal := await actor.gate.check_merge(call_id, paths):
        raise ToolError(f"Permission denied: {refusal.reason}")
    await actor.run.fetch(work.base, work.commit)
    async with actor.agent.toolbox.recording_merge(call_id, paths), actor.sync.moving():
        return await target.merge_into_files(work.base, work.commit, only_if_clean=only_if_clean)


async def forget_merged_work(parent: Actor, name: str, work: Work) -> None:
    run = parent.run
    await run.fetch(work.commit)
    await run.repository.mark_safe(work.commit)
    if not await (worktree := run.worktree(name)).holds_unlanded_work():
        await RunHooks(run).removing_worktree(worktree.path)
        await worktree.remove()
    if parent.site.worktree and not is_view(parent.site):  # Its files may now be the very same, and have yet to land.
        await run.repository.mark_unsafe(work.commit)
    await run.store.amend_assignment(name, work=None)


async def land(actor: Actor, name: str, work: Work, subject: str, result: str) -> Task:
    """Send `work` through the merge queue, as a task named after its author. Returns the task with its verdict."""
    board = actor.store.board
    state = await board.read()
    earlier = merge_tasks(state, name)
    if earlier and earlier[-1].status == "completed" and earlier[-1].submission == work.commit:
        return earlier[-1]  # This is the same call again, after a crash.
    if work.problems:
        raise ToolError(f"The work of {name} cannot land. Ask it to fix this:\n{listing(work.problems)}")
    paths = [actor.store.worktrees / LEAD / path for path in work.files]
    if refusal := await actor.gate.check_merge(f"{actor.name}/{work.commit}", paths):
        raise ToolError(f"Permission denied: {refusal.reason}")
    if earlier and earlier[-1].status != "completed":
        task = earlier[-1]
    else:
        task_id = next(
            each for n in range(len(state.tasks) + 1) if not state.was_used(each := f"{name}.{n}" if n else name)
        )
        spec = TaskSpec(id=task_id, subject=subject, assignee=name)
        (task,) = await board.commit(planning.add, [spec], creator=actor.name, origin=f"merge/{name}/{len(earlier)}")
    if task.status not in HELD:  # If it is, this is the same call again, after a crash.
        if task.attempts >= actor.run.options.attempts:
            return task
        (task,) = await board.commit(claims.submit_for, task.id, name, work.commit, result or None)
    async with actor.waiting():
        task = await board.until(lambda state: now if (now := state.get(task.id)).status != "landing" else None)
    if task.status == "in_progress":
        (task,) = await board.commit(claims.fail, task, task.feedback or "")
    return task


def merge_tasks(state: BoardState, name: str | None = None) -> list[Task]:
    """The tasks that `land` has made, for one author or for all."""
    prefix = f"merge/{name}/" if name else "merge/"
    return [task for task in state.tasks.values() if (task.origin or "").startswith(prefix)]


def _counterpart(run: Run, source: Site, worktree: Worktree) -> Path:
    source_root = run.store.worktrees / source.worktree if source.worktree else run.repository.checkout.root
    return worktree.path / Path(source.directory).relative_to(source_root)


async def _present_work(run: Run, worktree: Worktree, subject: str) -> Work | None:
    if not (commit := await worktree.snapshot(f"{subject}\n")):
        return None
    files = tuple(well_formed(change.path) for change in await changes(run.repository.git, worktree.base, commit))
    problems = tuple(await problems_with(run, worktree, commit))
    return Work(base=worktree.base, commit=commit, files=files, problems=problems)


async def _shared(run: Run, name: str, worktree: Worktree, work: Work, *, goes_on: bool) -> Work:
    """Its parent may be on another machine. What may not be pushed stays in the worktree, if that is here."""
    commit, left_behind = await fit_to_push(worktree, work.commit)
    await run.share(commit, f"kept/{safe_name(name)}-{commit[:12]}")
    if not goes_on:
        await run.repository.mark_safe(commit)
    absent = (*left_behind, *(await run.store.snapshot(name).read()).left_behind)
    problems = [f"{path} is huge or looks like a key, so it is not part of the work." for path in dict.fromkeys(absent)]
    files = tuple(path for path in work.files if path not in absent)
    return replace(work, commit=commit, files=files, problems=(*work.problems, *problems))


async def present_files(run: Run, site: Site) -> str:
    if is_view(site):
        return await run.tip()
    if site.worktree:
        owner, worktree = site.worktree.partition("+")[0], run.worktree(site.worktree)
        if run.remote and (pushed := await fetch_latest(run, owner)):
            return pushed
        with suppress(OrchestrateError):
            if worktree.exists:
                return await worktree.snapshot(f"Uncommitted work of {site.worktree}\n") or worktree.base
        if work := (await run.store.assignment(owner).read()).work:
            await run.fetch(work.commit)
            return work.commit
        if run.record.branch:
            return await run.tip()
    return (await run.snapshot_checkout()).commit
