"""Looking in on, and stopping, what an agent has started."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import trio
from msgspec import Meta

from orchestrate.runs.roster import Member, Roster
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.actor.membership import publish_drafts
from orchestrate.runtime.landing.report_files import report_to_read
from orchestrate.runtime.landing.submission import merge_tasks
from orchestrate.tasks import planning
from orchestrate.tasks.task import HELD
from orchestrate.text import listing, packaged_text
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing


class OutputArguments(Arguments):
    task_id: str
    block: Annotated[bool, Meta(description="Wait for it to end. True by default")] = True
    timeout: Annotated[int, Meta(ge=0, le=600_000, description="In milliseconds")] = 30_000


class StopArguments(Arguments):
    task_id: Annotated[str, Meta(description="An agent's name or a command's id")]


async def task_output(actor: Actor, arguments: OutputArguments, _call: Call) -> str:
    store, seconds = actor.store, arguments.timeout / 1000 if arguments.block else 0
    if command := actor.commands.find(arguments.task_id):
        async with actor.waiting():
            with trio.move_on_after(seconds):
                await command.ended.wait()
        if command.ended.is_set():  # Its notice would only say the same again.
            await store.mailbox.acknowledge(actor.name, [command.notice_id])
        return command.describe()
    child = own_child(actor, await store.roster.read(), arguments.task_id)
    if not child.is_child:
        await publish_drafts(actor)  # It is waiting on its team, in its way.
        return f"Teammate {child.name} is {child.state}" + (f", with task {child.task}." if child.task else ".")
    async with actor.waiting():
        with trio.move_on_after(seconds):
            await store.roster.until(lambda roster: roster.members[child.name].is_gone)
    return await _final_report(actor, child.name) or f"{child.name} is still running."


async def task_stop(actor: Actor, arguments: StopArguments, _call: Call) -> str:
    store = actor.store
    if command := actor.commands.find(arguments.task_id):
        await command.stop()
        return command.describe()
    child = own_child(actor, await store.roster.read(), arguments.task_id)
    if child.is_child:
        return " ".join(filter(None, [await _stop_child(actor, child), await _give_up_merge(actor, child.name)]))
    if child.has_left:
        return f"{child.name} had already ended. {await _give_up_merge(actor, child.name)}".strip()
    kept = await stop_teammates(actor, [child.name], f"{actor.name} stopped it.")
    await store.mailbox.acknowledge(actor.name, [f"gone/{child.name}"])
    held = f" Task {child.task} is back on the board." if child.task else ""
    return f"Teammate {child.name} has stopped.{held} {kept}".strip()


async def stop_teammates(actor: Actor, names: Sequence[str], reason: str) -> str:
    """Paused ones too. Returns what to say of the changes that they had made outside any task."""
    store = actor.store
    if actor.member.kind == "main":
        tasks = (await store.board.read()).tasks.values()
        left = [task.id for task in tasks if task.status in ("pending", *HELD)]
        await actor.run.amend(left_undone=tuple(left))
    for name in names:
        await store.request_stop(actor.name, reason, agent=name)
    async with actor.waiting():
        await store.roster.until(lambda roster: all(roster.members[name].has_left for name in names))
    return " ".join(filter(None, [prompts.loose_work(name, await store.assignment(name).read()) for name in names]))


async def _stop_child(actor: Actor, child: Member) -> str:
    if child.is_gone:
        return f"{child.name} had already ended."
    await actor.store.request_stop(actor.name, f"{actor.name} stopped it.", agent=child.name)
    async with actor.waiting():
        await actor.store.roster.until(lambda roster: roster.members[child.name].is_gone)
    return await _final_report(actor, child.name) or f"{child.name} has stopped."


async def _give_up_merge(actor: Actor, name: str) -> str:
    tasks = merge_tasks(await actor.store.board.read(), name)
    if not (tasks and tasks[-1].status in ("failed", "pending", "cancelled")):
        return ""
    await actor.store.board.commit(planning.cancel, tasks[-1].id)
    return "Its merge is called off, and its work stays on its branch."


def own_child(actor: Actor, roster: Roster, name: str) -> Member:
    """An agent oversees those that it spawned, and a lead also the pool."""

    def is_own(member: Member) -> bool:
        return member.parent == actor.name or (member.kind == "teammate" and actor.member.is_leader)

    if (member := roster.find(name)) and is_own(member):
        return member
    known = [*(member.name for member in roster.members.values() if is_own(member)), *actor.commands.ids]
    raise ToolError(f"You started nothing called {name!r}. You started: {listing(known, 50) or 'nothing'}.")


async def _final_report(actor: Actor, name: str) -> str | None:
    assignment = await actor.store.assignment(name).read()
    if assignment.announced < assignment.lives or not (await actor.store.roster.read()).members[name].is_gone:
        return None
    await actor.store.mailbox.acknowledge(actor.name, [f"report/{name}/{assignment.lives}"])  # It would say the same.
    return await report_to_read(actor.store, name, prompts.child_report(name, assignment))


def oversight_tools(actor: Actor) -> list[AnyTool]:
    return [
        Tool(
            name="TaskOutput",
            description=packaged_text(__package__, "task_output.md"),
            arguments=OutputArguments,
            run=partial(task_output, actor),
            replayable=True,
            access=touches_nothing,
            summary=lambda arguments: arguments.task_id,
        ),
        Tool(
            name="TaskStop",
            description=packaged_text(__package__, "task_stop.md"),
            arguments=StopArguments,
            run=partial(task_stop, actor),
            replayable=True,
            access=touches_nothing,
            summary=lambda arguments: arguments.task_id,
        ),
    ]
