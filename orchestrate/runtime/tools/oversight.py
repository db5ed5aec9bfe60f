"""Looking in on, and stopping, what an agent has started."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import trio
from msgspec import Meta

from orchestrate.runs.roster import Member, Roster
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.landing.report_files import report_to_read
from orchestrate.runtime.landing.submission import merge_tasks
from orchestrate.tasks import planning
from orchestrate.tasks.task import HELD
from orchestrate.text import listing, packaged_text
from orchestrate.tools.background import BackgroundCommands
from orchestrate.tools.contract import WORKING_AGENTS, AnyTool, Arguments, Call, Tool, ToolError, touches_nothing


class OutputArguments(Arguments):
    task_id: str
    block: Annotated[bool, Meta(description="Wait for it to end. True by default")] = True
    timeout: Annotated[int, Meta(ge=0, le=600_000, description="In milliseconds")] = 30_000


class StopArguments(Arguments):
    task_id: Annotated[str, Meta(description="An agent's name or a command's id")]


@dataclass(frozen=True)
class OversightTools:
    run: Run
    store: RunStore
    me: Membership
    commands: BackgroundCommands

    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                name="TaskOutput",
                offered_to=(*WORKING_AGENTS, "lead"),
                description=packaged_text(__package__, "task_output.md"),
                arguments=OutputArguments,
                run=self._output,
                replayable=True,
                access=touches_nothing,
                summary=lambda arguments: arguments.task_id,
            ),
            Tool(
                name="TaskStop",
                offered_to=(*WORKING_AGENTS, "lead", "coordinator"),
                description=packaged_text(__package__, "task_stop.md"),
                arguments=StopArguments,
                run=self._stop,
                replayable=True,
                access=touches_nothing,
                summary=lambda arguments: arguments.task_id,
            ),
        ]

    async def stop_teammates(self, names: Sequence[str], reason: str) -> str:
        """Paused ones too. Returns what to say of the changes that they had made outside any task."""
        if self.me.member.kind == "main":
            tasks = (await self.store.board.read()).tasks.values()
            left = [task.id for task in tasks if task.status in ("pending", *HELD)]
            await self.run.amend(left_undone=tuple(left))
        for name in names:
            await self.store.request_stop(self.me.name, reason, agent=name)
        async with self.me.waiting():
            await self.store.roster.until(lambda roster: all(roster.members[name].has_left for name in names))
        return " ".join(
            filter(None, [prompts.loose_work(name, await self.store.assignment(name).read()) for name in names])
        )

    def own_child(self, roster: Roster, name: str) -> Member:
        """An agent oversees those that it spawned, and a lead also the pool."""

        def is_own(member: Member) -> bool:
            return member.parent == self.me.name or (member.kind == "teammate" and self.me.member.is_leader)

        if (member := roster.find(name)) and is_own(member):
            return member
        known = [*(member.name for member in roster.members.values() if is_own(member)), *self.commands.ids]
        raise ToolError(f"You started nothing called {name!r}. You started: {listing(known, 50) or 'nothing'}.")

    async def _output(self, arguments: OutputArguments, _call: Call) -> str:
        seconds = arguments.timeout / 1000 if arguments.block else 0
        if command := self.commands.find(arguments.task_id):
            async with self.me.waiting():
                with trio.move_on_after(seconds):
                    await command.ended.wait()
            if command.ended.is_set():  # Its notice would only say the same again.
                await self.store.mailbox.acknowledge(self.me.name, [command.notice_id])
            return await self.commands.describe(command)
        child = self.own_child(await self.store.roster.read(), arguments.task_id)
        if not child.is_child:
            await self.me.publish_drafts()  # It is waiting on its team, in its way.
            return f"Teammate {child.name} is {child.state}" + (f", with task {child.task}." if child.task else ".")
        async with self.me.waiting():
            with trio.move_on_after(seconds):
                await self.store.roster.until(lambda roster: roster.members[child.name].is_gone)
        return await self._final_report(child.name) or f"{child.name} is still running."

    async def _stop(self, arguments: StopArguments, _call: Call) -> str:
        if command := self.commands.find(arguments.task_id):
            await command.stop()
            return await self.commands.describe(command)
        child = self.own_child(await self.store.roster.read(), arguments.task_id)
        if child.is_child:
            return " ".join(filter(None, [await self._stop_child(child), await self._give_up_merge(child.name)]))
        if child.has_left:
            return f"{child.name} had already ended. {await self._give_up_merge(child.name)}".strip()
        kept = await self.stop_teammates([child.name], f"{self.me.name} stopped it.")
        await self.store.mailbox.acknowledge(self.me.name, [f"gone/{child.name}"])
        held = f" Task {child.task} is back on the board." if child.task else ""
        return f"Teammate {child.name} has stopped.{held} {kept}".strip()

    async def _stop_child(self, child: Member) -> str:
        if child.is_gone:
            return f"{child.name} had already ended."
        await self.store.request_stop(self.me.name, f"{self.me.name} stopped it.", agent=child.name)
        async with self.me.waiting():
            await self.store.roster.until(lambda roster: roster.members[child.name].is_gone)
        return await self._final_report(child.name) or f"{child.name} has stopped."

    async def _give_up_merge(self, name: str) -> str:
        tasks = merge_tasks(await self.store.board.read(), name)
        if not (tasks and tasks[-1].status in ("failed", "pending", "cancelled")):
            return ""
        await self.store.board.commit(planning.cancel, tasks[-1].id)
        return "Its merge is called off, and its work stays on its branch."

    async def _final_report(self, name: str) -> str | None:
        assignment = await self.store.assignment(name).read()
        if assignment.announced < assignment.lives or not (await self.store.roster.read()).members[name].is_gone:
            return None
        notice_id = f"report/{name}/{assignment.lives}"  # That notice would say the same.
        await self.store.mailbox.acknowledge(self.me.name, [notice_id])
        return await report_to_read(self.store, name, prompts.child_report(name, assignment))
