"""The tools that read and change the task board."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from orchestrate.config.options import Options
from orchestrate.config.validation import check_task
from orchestrate.events import TaskAdded
from orchestrate.extensions.definitions import Definition
from orchestrate.policy.access import Access, HasEffects, RunsCommand, StartsAgent
from orchestrate.runs.limits import Limits
from orchestrate.runs.store import RunStore
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.runtime.prompts.board import describe_board
from orchestrate.runtime.tools.messages import teamwork
from orchestrate.store.shared_file import readable_json
from orchestrate.tasks import planning
from orchestrate.tasks.task import ANY_GUEST, Task, TaskSpec
from orchestrate.text import listing, packaged_text
from orchestrate.tools.contract import WORKING_AGENTS, AnyTool, Arguments, Call, Tool, ToolError, touches_nothing
from orchestrate.tools.workspace import Workspace

_SHOWN_FIELDS = (
    *("id", "subject", "description", "status", "owner", "assignee", "blockedBy", "blocks", "files", "verify"),
    *("metadata", "attempts", "result", "error", "commit", "branch"),
)


class CreateArguments(Arguments, rename="camel"):
    subject: Annotated[str, Meta(pattern=r"\S", description="One imperative line, like a commit's subject")]
    description: str = ""
    id: Annotated[str, Meta(description="A short name to use in blockedBy. Left out, the task is numbered")] = ""
    blocked_by: Annotated[tuple[str, ...], Meta(description="Tasks whose code this one needs")] = ()
    files: Annotated[tuple[str, ...], Meta(description="Files or folders that it will change")] = ()
    verify: Annotated[str | None, Meta(description="A command that must pass before this task lands")] = None
    agent: Annotated[str | None, Meta(description="The type of agent to do it")] = None
    active_form: Annotated[str | None, Meta(description="Shown while it runs, such as 'Adding the model'")] = None


class PlannerCreateArguments(CreateArguments, rename="camel"):
    changes_checks: Annotated[bool, Meta(description="The goal asks for behaviour that existing tests forbid")] = False


class UpdateArguments(Arguments, rename="camel"):
    task_id: str
    status: Literal["pending", "in_progress", "completed", "failed", "cancelled", "deleted"] | None = None
    reason: str = ""
    owner: Annotated[str | None, Meta(description="The only teammate that may take it; empty for anyone")] = None
    add_blocks: tuple[str, ...] = ()
    add_blocked_by: tuple[str, ...] = ()


class PlannerUpdateArguments(UpdateArguments, rename="camel"):
    description: str | None = None
    verify: str | None = None
    remove_blocked_by: tuple[str, ...] = ()


class GetArguments(Arguments, rename="camel"):
    task_id: str


@dataclass(frozen=True)
class BoardTools:
    store: RunStore
    me: Membership
    hooks: AgentHooks
    options: Options
    definitions: Mapping[str, Definition]
    role: Definition | None
    set_status: Callable[[Task, str, str], Awaitable[str]]

    def tools(self) -> list[AnyTool]:
        describe = partial(packaged_text, __package__)
        plans = self.me.member.kind != "teammate"
        return [
            Tool(
                name="TaskCreate",
                offered_to=("main", "lead", "teammate"),
                description=describe("task_create.md"),
                arguments=PlannerCreateArguments if plans else CreateArguments,
                run=self._create_task,
                access=self._creates,
                summary=lambda arguments: arguments.subject,
                replayable=True,
            ),
            Tool(
                name="TaskUpdate",
                offered_to=("main", "lead", "teammate"),
                kept_despite=teamwork(self.me.member),
                description=describe("task_update.md" if plans else "task_update_own.md"),
                arguments=PlannerUpdateArguments if plans else UpdateArguments,
                run=self._update_task,
                access=self._runs_its_check if plans else touches_nothing,
                summary=lambda arguments: f"{arguments.task_id} {arguments.status or ''}",
                replayable=True,
            ),
            Tool(
                name="TaskGet",
                offered_to=(*WORKING_AGENTS, "lead"),
                kept_despite=teamwork(self.me.member),
                description=describe("task_get.md"),
                arguments=GetArguments,
                run=self._get_task,
                access=touches_nothing,
                summary=lambda arguments: arguments.task_id,
                read_only=True,
            ),
            Tool(
                name="TaskList",
                offered_to=(*WORKING_AGENTS, "lead"),
                kept_despite=teamwork(self.me.member),
                description=describe("task_list.md"),
                arguments=Arguments,
                run=self._list_tasks,
                access=touches_nothing,
                summary=lambda _: "",
                read_only=True,
            ),
        ]

    async def _create_task(self, arguments: CreateArguments, call: Call) -> str:
        spec = TaskSpec(**msgspec.structs.asdict(arguments))
        check_task(spec, self.definitions)
        if self.hooks.has("TaskCreated"):
            state = await self.store.board.read()
            (to_be,) = planning.add(state, [spec], creator=self.me.name, origin=call.id).tasks
            if to_be.id not in state.tasks and (refusal := await self.hooks.refusal_of("TaskCreated", to_be)):
                raise ToolError(f"The task was not created. {refusal}")
        task = await Limits(self.store, self.options).add_task(self.me.name, spec, call.id)
        await self.store.emit(TaskAdded(task.id, task.subject, task.blocked_by))
        return f"Created task {task.id}."

    async def _update_task(self, given: UpdateArguments, _call: Call) -> str:
        arguments = PlannerUpdateArguments(**msgspec.structs.asdict(given))
        task = (await self.store.board.read()).get(arguments.task_id)
        edited = await self._edit(task, arguments)
        match arguments.status:
            case None if not edited:
                return f"Task {task.id} is unchanged."
            case "in_progress" | "completed" | "failed":
                return await self.set_status(task, arguments.status, arguments.reason)
            case "pending":
                self._check_authority(task)
                await self.store.board.commit(planning.retry, task.id, self.me.name)
            case "cancelled":
                self._check_authority(task, weakens=True)
                await self.store.board.commit(planning.cancel, task.id, arguments.reason or None)
            case "deleted":
                self._check_authority(task, weakens=True)
                await self.store.board.commit(planning.delete, task.id)
        return f"Updated task {task.id}."

    async def _edit(self, task: Task, arguments: PlannerUpdateArguments) -> bool:
        fields: dict[str, Any] = {}
        if arguments.description is not None:
            fields["description"] = arguments.description
        if arguments.verify is not None:
            fields["verify"] = arguments.verify or None
        claims_it = arguments.owner == self.me.name and self.me.member.kind == "teammate"
        if claims_it and not arguments.status:
            await self.set_status(task, "in_progress", "")
        elif not claims_it and arguments.owner not in (None, task.assignee or "", task.owner):
            fields["assignee"] = None if not arguments.owner else await self._teammate_named(arguments.owner)
        if not (fields or arguments.add_blocks or arguments.add_blocked_by or arguments.remove_blocked_by):
            return claims_it
        self._check_authority(task, weakens="verify" in fields and bool(task.verify))
        await self.store.board.commit(
            planning.edit,
            task.id,
            fields=fields,
            add_blocks=arguments.add_blocks,
            add_blocked_by=arguments.add_blocked_by,
            remove_blocked_by=arguments.remove_blocked_by,
        )
        return True

    async def _teammate_named(self, name: str) -> str:
        if name == ANY_GUEST and (await self.store.record.read()).kind == "run":
            return name
        members = (await self.store.roster.read()).members.values()
        takers = [member.name for member in members if member.kind in ("teammate", "main") and not member.is_gone]
        if name not in takers:
            raise ToolError(
                f"No teammate is named {name!r}. Leave owner out, or choose from: {listing(takers) or 'nobody yet'}."
            )
        return name

    def _check_authority(self, task: Task, *, weakens: bool = False) -> None:
        if not self.me.member.is_leader and task.creator != self.me.name:
            raise ToolError(f"Task {task.id!r} is not yours to change. Tell the lead, or say so in your last reply.")
        if weakens and task.creator is None:
            raise ToolError(f"The user asked for task {task.id!r}, so only the user can drop it or change its check.")

    async def _get_task(self, arguments: GetArguments, _call: Call) -> str:
        state = await self.store.board.read()
        fields = msgspec.to_builtins(state.get(arguments.task_id)) | {"blocks": state.blocks(arguments.task_id)}
        shown = {name: fields[name] for name in _SHOWN_FIELDS if fields[name] or name in ("blocks", "blockedBy")}
        return readable_json(shown).decode()

    async def _list_tasks(self, _arguments: Arguments, _call: Call) -> str:
        return describe_board(await self.store.board.read())

    def _runs_its_check(
        self, arguments: CreateArguments | PlannerUpdateArguments, workspace: Workspace
    ) -> Sequence[Access]:
        """The runtime will run this command, so it needs the permission that running it directly would."""
        if arguments.verify and "\0" in arguments.verify:
            raise ToolError("A command cannot hold a NUL character.")
        offered, role = self.options.tools, self.role
        if arguments.verify and ((offered is not None and "Bash" not in offered) or (role and not role.offers("Bash"))):
            raise ToolError("You may run no commands, so you cannot give a task a check. Leave verify out.")
        return [RunsCommand(arguments.verify, workspace.root)] if arguments.verify else []

    def _creates(self, arguments: CreateArguments, workspace: Workspace) -> Sequence[Access]:
        """A task is work that its creator has another agent do."""
        starts = [StartsAgent(arguments.agent)] if arguments.agent else []
        return [
            *self._runs_its_check(arguments, workspace),
            *starts,
            *([] if self.me.member.is_leader else [HasEffects()]),
        ]
