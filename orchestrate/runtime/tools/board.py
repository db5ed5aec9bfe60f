from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from orchestrate.config.validation import check_task
from orchestrate.events import TaskAdded
from orchestrate.policy.access import Access, HasEffects, RunsCommand, StartsAgent
from orchestrate.runs.limits import Limits
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.prompts.board import describe_board
from orchestrate.store.shared_file import readable_json
from orchestrate.tasks import planning
from orchestrate.tasks.task import ANY_GUEST, Task, TaskSpec
from orchestrate.text import listing, packaged_text
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing
from orchestrate.tools.workspace import Workspace

_SHOWN_FIELDS = (
    *("id", "subject", "description", "status", "owner", "assignee", "blockedBy", "blocks", "files", "verify"),
    *("metadata", "attempts", "result", "error", "commit", "branch"),
)


class CreateArguments(Arguments, rename="camel"):
    subject: Annotated[str, Meta(pattern=r"\S", description="One imperative line; it becomes the commit's subject")]
    description: str = ""
    id: Annotated[str, Meta(description="A short name to use in blockedBy. Left out, the task is numbered")] = ""
    blocked_by: Annotated[tuple[str, ...], Meta(description="Tasks whose code this one needs")] = ()
    files: Annotated[tuple[str, ...], Meta(description="Files or folders that it will change")] = ()
    verify: Annotated[str | None, Meta(description="A command that must pass before this task lands")] = None
    agent: Annotated[str | None, Meta(description="The type of agent to do it")] = None
    active_form: Annotated[str | None, Meta(description="Shown while it runs, such as 'Adding the model'")] = None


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


async def create_task(actor: Actor, arguments: CreateArguments, call: Call) -> str:
    spec = TaskSpec(**msgspec.structs.asdict(arguments))
    check_task(spec, actor.run.definitions)
    if actor.hooks.has("TaskCreated"):
        state = await actor.store.board.read()
        (to_be,) = planning.add(state, [spec], creator=actor.name, origin=call.id).tasks
        if to_be.id not in state.tasks and (objection := await actor.hooks.objection_to("TaskCreated", to_be)):
            raise ToolError(f"The task was not created. {objection}")
    task = await Limits(actor.store, actor.run.options).add_task(actor.name, spec, call.id)
    await actor.store.emit(TaskAdded(task.id, task.subject, task.blocked_by))
    return f"Created task {task.id}."


async def update_task(actor: Actor, given: UpdateArguments, _call: Call) -> str:
    arguments = PlannerUpdateArguments(**msgspec.structs.asdict(given))
    task = (await actor.store.board.read()).get(arguments.task_id)
    edited = await _edit(actor, task, arguments)
    match arguments.status:
        case None if not edited:
            return f"Task {task.id} is unchanged."
        case "in_progress" | "completed" | "failed":
            return await actor.set_status(task, arguments.status, arguments.reason)
        case "pending":
            _check_authority(actor, task)
            await actor.store.board.commit(planning.retry, task.id, actor.name)
        case "cancelled":
            _check_authority(actor, task, weakens=True)
            await actor.store.board.commit(planning.cancel, task.id, arguments.reason or None)
        case "deleted":
            _check_authority(actor, task, weakens=True)
            await actor.store.board.commit(planning.delete, task.id)
    return f"Updated task {task.id}."


async def _edit(actor: Actor, task: Task, arguments: PlannerUpdateArguments) -> bool:
    fields: dict[str, Any] = {}
    if arguments.description is not None:
        fields["description"] = arguments.description
    if arguments.verify is not None:
        fields["verify"] = arguments.verify or None
    claims_it = arguments.owner == actor.name and actor.member.kind == "teammate"
    if claims_it and not arguments.status:
        await actor.set_status(task, "in_progress", "")
    elif not claims_it and arguments.owner not in (None, task.assignee or "", task.owner):
        fields["assignee"] = None if not arguments.owner else await _teammate_named(actor, arguments.owner)
    if not (fields or arguments.add_blocks or arguments.add_blocked_by or arguments.remove_blocked_by):
        return claims_it
    _check_authority(actor, task, weakens="verify" in fields and bool(task.verify))
    await actor.store.board.commit(
        planning.edit,
        task.id,
        fields=fields,
        add_blocks=arguments.add_blocks,
        add_blocked_by=arguments.add_blocked_by,
        remove_blocked_by=arguments.remove_blocked_by,
    )
    return True


async def _teammate_named(actor: Actor, name: str) -> str:
    if name == ANY_GUEST and actor.run.record.kind == "run":
        return name
    members = (await actor.store.roster.read()).members.values()
    takers = [member.name for member in members if member.kind in ("teammate", "main") and not member.is_gone]
    if name not in takers:
        raise ToolError(
            f"No teammate is named {name!r}. Leave owner out, or choose from: {listing(takers) or 'nobody yet'}."
        )
    return name


def _check_authority(actor: Actor, task: Task, *, weakens: bool = False) -> None:
    if not actor.member.is_leader and task.creator != actor.name:
        raise ToolError(f"Task {task.id!r} is not yours to change. Tell the lead, or say so in your last reply.")
    if weakens and task.creator is None:
        raise ToolError(f"The user asked for task {task.id!r}, so only the user can drop it or change its check.")


async def get_task(actor: Actor, arguments: GetArguments, _call: Call) -> str:
    state = await actor.store.board.read()
    fields = msgspec.to_builtins(state.get(arguments.task_id)) | {"blocks": state.blocks(arguments.task_id)}
    shown = {name: fields[name] for name in _SHOWN_FIELDS if fields[name] or name in ("blocks", "blockedBy")}
    return readable_json(shown).decode()


async def list_tasks(actor: Actor, _arguments: Arguments, _call: Call) -> str:
    return describe_board(await actor.store.board.read())


def _runs_its_check(
    actor: Actor, arguments: CreateArguments | PlannerUpdateArguments, workspace: Workspace
) -> Sequence[Access]:
    """The runtime will run this command, so it needs the permission that running it directly would."""
    if arguments.verify and "\0" in arguments.verify:
        raise ToolError("A command cannot hold a NUL character.")
    offered, role = actor.run.options.tools, actor.role
    if arguments.verify and ((offered is not None and "Bash" not in offered) or (role and not role.offers("Bash"))):
        raise ToolError("You may run no commands, so you cannot give a task a check. Leave verify out.")
    return [RunsCommand(arguments.verify, workspace.root)] if arguments.verify else []


def _creates(actor: Actor, arguments: CreateArguments, workspace: Workspace) -> Sequence[Access]:
    """A task is work that its creator has another agent do."""
    starts = [StartsAgent(arguments.agent)] if arguments.agent else []
    return [*_runs_its_check(actor, arguments, workspace), *starts, *([] if actor.member.is_leader else [HasEffects()])]


def board_tools(actor: Actor) -> list[AnyTool]:
    describe = partial(packaged_text, __package__)
    plans = actor.member.kind != "teammate"
    return [
        Tool(
            name="TaskCreate",
            description=describe("task_create.md"),
            arguments=CreateArguments,
            run=partial(create_task, actor),
            access=partial(_creates, actor),
            summary=lambda arguments: arguments.subject,
            replayable=True,
        ),
        Tool(
            name="TaskUpdate",
            description=describe("task_update.md" if plans else "task_update_own.md"),
            arguments=PlannerUpdateArguments if plans else UpdateArguments,
            run=partial(update_task, actor),
            access=partial(_runs_its_check, actor) if plans else touches_nothing,
            summary=lambda arguments: f"{arguments.task_id} {arguments.status or ''}",
            replayable=True,
        ),
        Tool(
            name="TaskGet",
            description=describe("task_get.md"),
            arguments=GetArguments,
            run=partial(get_task, actor),
            access=touches_nothing,
            summary=lambda arguments: arguments.task_id,
            read_only=True,
        ),
        Tool(
            name="TaskList",
            description=describe("task_list.md"),
            arguments=Arguments,
            run=partial(list_tasks, actor),
            access=touches_nothing,
            summary=lambda _: "",
            read_only=True,
        ),
    ]
