from functools import partial

from orchestrate.config.names import LEAD
from orchestrate.errors import OrchestrateError
from orchestrate.runs.assignment import Work
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.actor.own_worktree import forget_merged_work, merge_into_directory
from orchestrate.runtime.landing.gates.gate import Submission
from orchestrate.runtime.landing.submission import SavedChanges, enqueue, findings_in, merge_tasks, verdict_on
from orchestrate.runtime.tools.oversight import own_child
from orchestrate.tasks import claims, planning
from orchestrate.tasks.task import HELD, Task, TaskSpec
from orchestrate.text import listing, packaged_text, plural, well_formed
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing
from orchestrate.worktrees.git import Merge, changes


class MergeArguments(Arguments):
    agent: str


async def merge(actor: Actor, arguments: MergeArguments, call: Call) -> str:
    record = await actor.store.record.read()
    if actor.member.kind == "main" and arguments.agent in record.teams:
        return await _merge_team(actor, call)
    child = own_child(actor, await actor.store.roster.read(), arguments.agent)
    if not (child.is_child or child.has_left):
        raise ToolError(f"{child.name} is a teammate. Its work lands by itself, through the merge queue.")
    if not child.is_gone:
        await _let_it_leave(actor, child.name)
    assignment = await actor.store.assignment(child.name).read()
    if not (work := assignment.work):
        return f"{child.name} has no changes that are not merged."
    if not actor.site.is_view:
        outcome = _describe(await _into_own_files(actor, call, work, only_if_clean=False), work)
        await forget_merged_work(actor, child.name, work)
        return outcome
    if not record.branch:
        raise ToolError("This is a dry run, so nothing can land.")
    words = assignment.reports[-1].text if assignment.reports else ""
    task = await _land(actor, child.name, work, assignment.description or f"Work of {child.name}", words)
    if task.status != "completed":
        attempts = actor.run.options.attempts
        advice = (
            "Send it this with SendMessage. It goes on with the latest code merged in; Merge again when it reports."
            if task.attempts < attempts and child.is_child
            else f"That was attempt {task.attempts} of {attempts}, and there will be no other."
        )
        raise ToolError(
            f"The work of {child.name} did not land. {task.error}\n\n{advice} To give this work up, or to have another "
            f"agent redo it, call TaskStop on {child.name}. Until then it counts as a failure."
        )
    await forget_merged_work(actor, child.name, work)
    commit = f" as {task.commit[:8]}" if task.commit else ""
    return f"Landed on {record.branch}{commit}, {'verified' if task.verified else 'with no check'}."


async def merge_unasked(actor: Actor, name: str, work: Work, call: Call) -> str | None:
    """Merge a foreground child's work if that is clean. Returns what to say of it, or None if it was left."""
    try:
        merged = await _into_own_files(actor, call, work, only_if_clean=True)
    except OrchestrateError as error:
        return f"Merging its changes failed: {error}"
    if not merged.clean:
        return f"Its changes conflict with your files in {listing(merged.conflicts)}, so they were not merged."
    await forget_merged_work(actor, name, work)
    return _describe(merged, work)


async def _land(actor: Actor, name: str, work: Work, subject: str, result: str) -> Task:
    """Send `work` through the merge queue, as a task named after its author. Returns the task with its verdict."""
    board = actor.store.board
    state = await board.read()
    earlier = merge_tasks(state, name)
    if earlier and earlier[-1].status == "completed" and earlier[-1].submission == work.commit:
        return earlier[-1]  # This is the same call again, after a crash.
    changes = SavedChanges(work, actor.store.worktrees / LEAD)
    if findings := await findings_in(Submission(changes, actor.name, actor.gate, actor.hooks, actor.run.policy)):
        raise ToolError(f"The work of {name} cannot land. Ask it to fix this:\n{listing(findings)}")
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
        task = await enqueue(board, task, name, work.commit, result)
    async with actor.waiting():
        task = await verdict_on(board, task)
    if task.status == "in_progress":
        (task,) = await board.commit(claims.fail, task, task.feedback or "")
    return task


async def _let_it_leave(actor: Actor, name: str) -> None:
    """A child's report arrives a moment before it leaves the roster."""
    assignment = await actor.store.assignment(name).read()
    if not assignment.has_reported or any(mail.wakes_model for mail in await actor.store.mailbox.unread(name)):
        raise ToolError(f"{name} is still working. Wait for its notice, or stop it with TaskStop.")
    async with actor.waiting():
        await actor.store.roster.until(lambda roster: roster.members[name].is_gone)


async def _into_own_files(actor: Actor, call: Call, work: Work, *, only_if_clean: bool) -> Merge:
    await actor.agent.toolbox.prepare_for_changes()
    return await merge_into_directory(actor, call.id, work, only_if_clean=only_if_clean)


async def _merge_team(actor: Actor, call: Call) -> str:
    repository = await actor.repository.open()
    record, tip = await actor.store.record.read(), await actor.repository.tip()
    base = record.merged_tip or record.base
    assert base
    files = tuple(well_formed(change.path) for change in await changes(repository.git, base, tip))
    if not files:
        return "The team has landed nothing that is not merged."
    work = Work(base=base, commit=tip, files=files)
    merged = await _into_own_files(actor, call, work, only_if_clean=False)
    await actor.run.amend(merged_tip=tip)
    return _describe(merged, work)


def _describe(merged: Merge, work: Work) -> str:
    text = f"Merged changes to {plural(len(work.files), 'file')} into your files: {listing(work.files, 30)}."
    if merged.clean:
        return text
    return (
        f"{text}\nThere are conflicts to resolve in {listing(merged.conflicts, 30)}. The upper part of each is yours."
    )


def merge_tools(actor: Actor) -> list[AnyTool]:
    return [
        Tool(
            name="Merge",
            description=packaged_text(__package__, "merge.md"),
            arguments=MergeArguments,
            run=partial(merge, actor),
            access=touches_nothing,  # Which files it writes is known only once it runs, and the gate is asked then.
            summary=lambda arguments: arguments.agent,
            delegates=actor.site.is_view,  # Side by side, so that the queue checks them as one batch.
            replayable=actor.site.is_view,
        )
    ]
