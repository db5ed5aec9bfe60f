"""Tools to read and edit a run's board."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from orchestrate.control.steering import BoardEditor, Edges
from orchestrate.errors import UsageError
from orchestrate.mcp_server.client_limits import vet_tasks
from orchestrate.mcp_server.session import ClientSession
from orchestrate.mcp_server.tool import InRun, ServerTool
from orchestrate.runs.record import CLIENT
from orchestrate.runs.store import RunStore
from orchestrate.runtime.prompts.board import describe_board
from orchestrate.tasks.task import TaskSpec
from orchestrate.tools.contract import Arguments

_Check = Annotated[str | None, Meta(description="A command that must pass before this task lands")]
_Owner = Annotated[
    str | None, Meta(description="'guest' keeps it for you or another MCP client. Otherwise the run's agents take it")
]
_Agent = Annotated[str | None, Meta(description="The name of one of the user's agent definitions, to do it")]


class TaskFields(Arguments, kw_only=True):
    subject: Annotated[str, Meta(description="One imperative line; it becomes the commit's subject")]
    description: Annotated[str, Meta(description="All that its author needs to know")] = ""
    id: Annotated[str, Meta(description="A short name. Left out, the task is numbered")] = ""
    blocked_by: Annotated[tuple[str, ...], Meta(description="The ids of tasks that must land first")] = ()
    files: Annotated[tuple[str, ...], Meta(description="Files or folders that it will change")] = ()
    verify: _Check = None
    owner: _Owner = None
    agent: _Agent = None

    @property
    def written(self) -> dict[str, Any]:
        """As in a plan file."""
        given = {name: getattr(self, name) for name in TaskFields.__struct_fields__}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items() if value}


class AddArguments(TaskFields, kw_only=True):
    run_id: str | None = None


class AboutTask(InRun, kw_only=True):
    task_id: str


class UpdateArguments(AboutTask, kw_only=True):
    subject: str | None = None
    description: str | None = None
    verify: _Check = None
    owner: _Owner = None
    agent: _Agent = None
    add_blocked_by: tuple[str, ...] = ()
    remove_blocked_by: tuple[str, ...] = ()


class CancelArguments(AboutTask, kw_only=True):
    reason: str | None = None


async def list_tasks(session: ClientSession, arguments: InRun) -> object:
    """The board, with a line for each task: its id, status, what it waits for, its subject and its owner."""
    return {"board": describe_board(await (await session.find(arguments.run_id)).board.read())}


async def get_task(session: ClientSession, arguments: AboutTask) -> object:
    """All about one task, with its result or its error."""
    return await (await _editor(session, arguments.run_id)).task(arguments.task_id)


async def add_task(session: ClientSession, arguments: AddArguments) -> object:
    """Add a task to a run's board. It can start at once, so add the tasks that it waits for first. A run
    ends as soon as it has nothing left to do, and then a new task waits until the user resumes it.
    """
    store, written = await session.find(arguments.run_id), arguments.written
    await _check(session, store, TaskSpec(subject="", verify=arguments.verify, agent=arguments.agent))
    task = TaskSpec(id=arguments.id, subject=arguments.subject, description=arguments.description)
    await vet_tasks(store, session.environment, [task])
    edges = Edges(blocked_by=written.pop("blocked_by", ()))
    return await BoardEditor(session.home, store).add(written, edges, creator=CLIENT)


async def update_task(session: ClientSession, arguments: UpdateArguments) -> object:
    """Change a task that is not under way or done. A field that you leave out stays, and an empty one is cleared."""
    store = await session.find(arguments.run_id)
    task = (await store.board.read()).get(arguments.task_id)
    written = {name: getattr(arguments, name) for name in ("subject", "description", "verify", "owner", "agent")}
    if not (arguments.add_blocked_by or arguments.remove_blocked_by or set(written.values()) != {None}):
        raise UsageError("Say what to change.")
    if task.creator is None and task.verify and arguments.verify not in (None, task.verify):
        raise UsageError(f"The user gave task {task.id!r} its check, so only the user can change that.")
    agent = task.agent if arguments.agent is None else arguments.agent  # New words for a program choose it anew.
    await _check(session, store, msgspec.structs.replace(task, verify=arguments.verify, agent=agent, model=None))
    added, removed = Edges(arguments.add_blocked_by), Edges(arguments.remove_blocked_by)
    return await BoardEditor(session.home, store).update(task.id, written, added, removed)


async def retry_task(session: ClientSession, arguments: AboutTask) -> object:
    """Give a failed or cancelled task a fresh set of attempts."""
    return await (await _editor(session, arguments.run_id)).retry(arguments.task_id)


async def cancel_task(session: ClientSession, arguments: CancelArguments) -> object:
    """Call a task off, even if someone works on it. Their work is kept on a branch. Its dependents stay blocked."""
    return await (await _editor(session, arguments.run_id)).cancel(arguments.task_id, arguments.reason)


async def _editor(session: ClientSession, run_id: str | None) -> BoardEditor:
    return BoardEditor(session.home, await session.find(run_id))


async def _check(session: ClientSession, store: RunStore, task: TaskSpec) -> None:
    for limits in await session.limits_in(store) if task.verify or task.agent else ():
        await limits.check_tasks([task])


TOOLS = [
    ServerTool(list_tasks, read_only=True),
    ServerTool(get_task, read_only=True),
    ServerTool(add_task),
    ServerTool(update_task),
    ServerTool(retry_task),
    ServerTool(cancel_task),
]
