"""Tools to work in a run as one of its teammates."""

from typing import Annotated

from msgspec import Meta

from orchestrate.control import steering
from orchestrate.errors import UsageError
from orchestrate.mcp_server.guest import GuestClient
from orchestrate.mcp_server.session import ClientSession
from orchestrate.mcp_server.tool import USUAL_PATIENCE, InRun, ServerTool, WaitArguments, Words
from orchestrate.runtime.roles.runners.guest import SUBMITTED
from orchestrate.tasks.task import ANY_GUEST


class JoinArguments(InRun, kw_only=True):
    name: Annotated[str, Meta(description="One word for yourself. A number is added", max_length=50)] = ANY_GUEST


class ClaimArguments(WaitArguments, kw_only=True):
    task_id: Annotated[str | None, Meta(description="By default the best one that is ready")] = None


class SubmitArguments(WaitArguments, kw_only=True):
    summary: Annotated[Words, Meta(description="What now exists, for later tasks, and then the commit message")]
    needs_no_change: Annotated[bool, Meta(description="The task is complete though no file has changed")] = False


class GiveUpArguments(InRun, kw_only=True):
    reason: Words


class SendArguments(InRun, kw_only=True):
    to: Annotated[str, Meta(description="An agent's name from run_status, such as lead, or * for the team")]
    message: Words


async def join_run(session: ClientSession, arguments: JoinArguments) -> object:
    """Become a guest teammate of a running run, so that others see you and can write to you. claim_task and
    send_mail do this for you, with the name guest.
    """
    guest = await session.join(arguments.run_id, arguments.name)
    return {"run_id": guest.store.id, "name": guest.name}


async def claim_task(session: ClientSession, arguments: ClaimArguments) -> object:
    """Take a task to do yourself, one at a time. With status `work`, `message` is the task and `worktree` a folder
    that holds all that has landed, with its dependencies installed. Make your changes in that folder only, with your
    own tools, and then call submit_task. You need not commit.
    """
    guest = await session.join(arguments.run_id)
    await guest.claim(arguments.task_id)
    return await guest.task_report(arguments.timeout_seconds)


async def submit_task(session: ClientSession, arguments: SubmitArguments) -> object:
    """Hand in what your worktree holds, and wait while it is merged and checked. `landed` is success. `work` means
    that it came back: fix what `message` says, in the same worktree, and submit again. Attempts are limited.
    """
    guest = await _guest(session, arguments)
    await guest.declare("completed" if arguments.needs_no_change else SUBMITTED, arguments.summary)
    return await guest.task_report(arguments.timeout_seconds)


async def my_task(session: ClientSession, arguments: WaitArguments) -> object:
    """Where your task stands. It waits while the status is `preparing` or `checking`. The others are `work` (your
    turn), `landed`, `failed`, `lost` (it was taken from you) and `paused` (the run has stopped).
    """
    return await (await _guest(session, arguments)).task_report(arguments.timeout_seconds)


async def give_up_task(session: ClientSession, arguments: GiveUpArguments) -> object:
    """Fail your task because it cannot be done. Your changes are kept on a branch. If someone else could do it, call
    leave_run instead.
    """
    guest = await _guest(session, arguments)
    await guest.declare("failed", arguments.reason)
    return await guest.task_report(USUAL_PATIENCE)


async def send_mail(session: ClientSession, arguments: SendArguments) -> object:
    """Write to an agent of the run, under your name as a guest. An answer comes with wait_for_news or read_mail."""
    guest = await session.join(arguments.run_id)
    return await steering.send(guest.store, arguments.to, arguments.message, sender=guest.name)


async def read_mail(session: ClientSession, arguments: InRun) -> object:
    """Take your unread mail. Answer with send_mail if it has awaits_reply: its sender is waiting."""
    return {"mail": await (await _guest(session, arguments)).read_mail()}


async def leave_run(session: ClientSession, arguments: InRun) -> object:
    """Stop being a guest. A task that you hold goes back on the board, and your changes are kept on a branch."""
    guest = await _guest(session, arguments)
    await guest.leave()
    return {"run_id": guest.store.id, "left": guest.name}


async def _guest(session: ClientSession, arguments: InRun) -> GuestClient:
    store = await session.find(arguments.run_id)
    if guest := session.guests.get(store.id):
        return guest
    raise UsageError(f"You have not joined run {store.id}. Call claim_task or join_run.")


TOOLS = [
    ServerTool(join_run),
    ServerTool(claim_task),
    ServerTool(submit_task),
    ServerTool(my_task, read_only=True),
    ServerTool(give_up_task),
    ServerTool(send_mail),
    ServerTool(read_mail),
    ServerTool(leave_run),
]
