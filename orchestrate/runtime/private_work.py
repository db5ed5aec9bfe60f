"""An agent's own worktree: entering it, putting what it holds on a branch, and merging that back."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrate.errors import OrchestrateError
from orchestrate.runtime.actor import Actor
from orchestrate.runtime.charter import Site, Work
from orchestrate.runtime.commands import ProjectCommands
from orchestrate.runtime.hooks.firing import RunHooks
from orchestrate.runtime.objections import problems_with
from orchestrate.runtime.roster import LEAD
from orchestrate.runtime.run import Run
from orchestrate.runtime.salvage import agents_branches
from orchestrate.tasks import claims, planning
from orchestrate.tasks.task import HELD, Task, TaskSpec
from orchestrate.text import listing, one_line, safe_name, well_formed
from orchestrate.tools.contract import ToolError
from orchestrate.worktrees.git import Merge, changes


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
    repository = await run.open_repository()
    worktree = run.worktree(actor.name)
    await worktree.recover()
    if is_new := not worktree.exists:  # If it does, a crash left it, with edits that exist nowhere else.
        if work:
            await worktree.restore(work.base, work.commit)
        else:
            await worktree.reset(await _present_files(run, source))
    conflicts = await worktree.catch_up(await repository.tip(), occasion) if occasion and is_view(source) else ()

    source_root = run.store.worktrees / source.worktree if source.worktree else repository.checkout.root
    directory = worktree.path / Path(source.directory).relative_to(source_root)
    directory.mkdir(parents=True, exist_ok=True)
    actor.move_to(Site(str(directory), actor.name, (source.directory, *source.aliases)))
    await actor.update_roster()
    if is_new:
        await actor.hooks.made_worktree(worktree.path)
    commands = ProjectCommands(run, actor.name, worktree, actor.agent.toolbox.workspace.environment)
    if not conflicts and (failure := await commands.set_up()):
        await actor.tell_later(failure)
    return conflicts


async def shelve(run: Run, name: str, *, publish: bool = True) -> None:
    """Record what the agent's worktree holds in its charter, and remove the worktree if that leaves nothing behind."""
    if not (run.store.worktrees / name).exists():
        return
    repository = await run.open_repository()
    worktree, charter = run.worktree(name), await run.store.charter(name).read()
    if not worktree.exists:
        return
    work = None
    if commit := await worktree.snapshot(f"{one_line(charter.description) or f'Work of {name}'}\n"):
        files = tuple(well_formed(change.path) for change in await changes(repository.git, worktree.base, commit))
        work = Work(
            base=worktree.base, commit=commit, files=files, problems=tuple(await problems_with(run, worktree, commit))
        )
        if charter.work and await repository.tree_of(charter.work.commit) == await repository.tree_of(commit):
            work = charter.work
    await run.store.amend_charter(name, work=work)
    if publish:
        await put_on_branch(run, name)
    elif work:
        return
    if not await worktree.holds_unlanded_work():
        await RunHooks(run).removing_worktree(worktree.path)
        await worktree.remove()


async def put_on_branch(run: Run, name: str) -> None:
    work = (await run.store.charter(name).read()).work
    if work and not work.branch:
        repository = await run.open_repository()
        branch = await repository.keep_as_branch(work.commit, f"{agents_branches(run)}/{safe_name(name)}")
        kept = Work(base=work.base, commit=work.commit, files=work.files, problems=work.problems, branch=branch)
        await run.store.amend_charter(name, work=kept)
        await repository.mark_safe(work.commit)


async def merge_into_directory(actor: Actor, call_id: str, work: Work, *, only_if_clean: bool) -> Merge:
    """Bring `work` into the files where `actor` works. The user's index and HEAD stay as they are."""
    repository = await actor.run.open_repository()
    target = actor.run.worktree(actor.site.worktree) if actor.site.worktree else repository
    root = actor.store.worktrees / actor.site.worktree if actor.site.worktree else repository.checkout.root
    if refusal := await actor.gate.check_merge(call_id, [root / path for path in work.files]):
        raise ToolError(f"Permission denied: {refusal.reason}")
    return await target.merge_into_files(work.base, work.commit, only_if_clean=only_if_clean)


async def forget_merged_work(run: Run, name: str, work: Work) -> None:
    await run.repository.mark_safe(work.commit)
    await run.store.amend_charter(name, work=None)
    if not await (worktree := run.worktree(name)).holds_unlanded_work():
        await RunHooks(run).removing_worktree(worktree.path)
        await worktree.remove()


async def land(actor: Actor, name: str, work: Work, subject: str, result: str) -> Task:
    """Send `work` through the merge queue, as a task named after its author. Returns the task with its verdict."""
    if work.problems:
        raise ToolError(f"The work of {name} cannot land. Ask it to fix this:\n{listing(work.problems)}")
    paths = [actor.store.worktrees / LEAD / path for path in work.files]
    if refusal := await actor.gate.check_merge(f"{actor.name}/{work.commit}", paths):
        raise ToolError(f"Permission denied: {refusal.reason}")
    board = actor.store.board
    state = await board.read()
    earlier = [task for task in state.tasks.values() if task.origin and task.origin.startswith(f"merge/{name}/")]
    if earlier and earlier[-1].status != "completed":
        task = earlier[-1]
    else:
        task_id = next(
            each for n in range(len(state.tasks) + 1) if not state.was_used(each := f"{name}.{n}" if n else name)
        )
        spec = TaskSpec(id=task_id, subject=subject, assignee=name)
        (task,) = await board.commit(planning.add, [spec], creator=actor.name, origin=f"merge/{name}/{len(earlier)}")
    if task.status not in HELD:  # If it is, this is the same call again, after a crash.
        (task,) = await board.commit(claims.submit_for, task.id, name, work.commit, result or None)
    async with actor.waiting():
        task = await board.until(lambda state: now if (now := state.get(task.id)).status != "landing" else None)
    if task.status == "in_progress":
        (task,) = await board.commit(claims.fail, task, task.feedback or "")
    return task


async def _present_files(run: Run, site: Site) -> str:
    if is_view(site):
        return await run.repository.tip()
    if site.worktree:
        worktree = run.worktree(site.worktree)
        with suppress(OrchestrateError):
            if worktree.exists:
                return await worktree.snapshot(f"Uncommitted work of {site.worktree}\n") or worktree.base
        if work := (await run.store.charter(site.worktree.partition("+")[0]).read()).work:
            return work.commit
        if run.record.branch:
            return await run.repository.tip()
    return await run.repository.snapshot_checkout()
