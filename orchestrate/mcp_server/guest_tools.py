"""Tools to work in a run as one of its teammates."""

from typing import Annotated

from msgspec import Meta

from orchestrate.control import steering
from orchestrate.errors import UsageError
from orchestrate.mcp_server.guest import GuestClient
from orchestrate.mcp_server.tool import USUAL_PATIENCE, Client, InRun, Offer, Patience, Words
from orchestrate.runtime.roles.runners.guest import SUBMITTED
from orchestrate.tasks.task import ANY_GUEST


class JoinArguments(InRun, kw_only=True):
    name: Annotated[str, Meta(description="One word for yourself. A number is added", max_length=50)] = ANY_GUEST


class WaitArguments(InRun, kw_only=True):
    timeout_seconds: Patience = USUAL_PATIENCE


class ClaimArguments(WaitArguments, kw_only=True):
    task_id: Annotated[str | None, Meta(description="By default the best one that is ready")] = None


class SubmitArguments(WaitArguments, kw_only=True):
    summary: Annotated[Words, Meta(description="What now exists. It is the commit message, and later tasks read it")]
    needs_no_change: Annotated[bool, Meta(description="The task is complete though no file has changed")] = False


class GiveUpArguments(InRun, kw_only=True):
    reason: Words


class SendArguments(InRun, kw_only=True):
    to: Annotated[str, Meta(description="An agent's name from run_status, such as lead, or * for the team")]
    message: Words


async def join_run(client: Client, arguments: JoinArguments) -> object:
    """Become a guest teammate of a running run, so that others see you and can write to you. claim_task and
    send_mail do this for you, with the name guest.
    """
    seat = await client.session.join(await client.session.find(arguments.run_id), arguments.name)
    return {"run_id": seat.store.id, "name": seat.name}


async def claim_task(client: Client, arguments: ClaimArguments) -> object:
    """Take a task to do yourself, one at a time. With status `work`, `message` is the task and `worktree` a folder
    that holds all that has landed, with its dependencies installed. Make your changes in that folder only, with your
    own tools, and then call submit_task. You need not commit.
    """
    seat = await client.session.join(await client.session.find(arguments.run_id))
    await seat.claim(arguments.task_id)
    return await seat.standing(arguments.timeout_seconds)


async def submit_task(client: Client, arguments: SubmitArguments) -> object:
    """Hand in what your worktree holds, and wait while it is merged and checked. `landed` is success. `work` means
    that it came back: fix what `message` says, in the same worktree, and submit again. Attempts are limited.
    """
    seat = await _seat(client, arguments)
    await seat.declare("completed" if arguments.needs_no_change else SUBMITTED, arguments.summary)
    return await seat.standing(arguments.timeout_seconds)


async def my_task(client: Client, arguments: WaitArguments) -> object:
    """Where your task stands. It waits while the status is `preparing` or `checking`. The others are `work` (your
    turn), `landed`, `failed`, `lost` (it was taken from you) and `paused` (the run has stopped).
    """
    return await (await _seat(client, arguments)).standing(arguments.timeout_seconds)


async def give_up_task(client: Client, arguments: GiveUpArguments) -> object:
    """Fail your task because it cannot be done. Your changes are kept on a branch. If someone else could do it, call
    leave_run instead.
    """
    seat = await _seat(client, arguments)
    await seat.declare("failed", arguments.reason)
    return await seat.standing(USUAL_PATIENCE)


async def send_mail(client: Client, arguments: SendArguments) -> object:
    """Write to an agent of the run, under your name as a guest. An answer comes with wait_for_news or read_mail."""
    seat = await client.session.join(await client.session.find(arguments.run_id))
    return await steering.send(seat.store, arguments.to, arguments.message, sender=seat.name)


async def read_mail(client: Client, arguments: InRun) -> object:
    """Take your unread mail. Answer with send_mail if it has awaits_reply: its sender is waiting."""
    return {"mail": await (await _seat(client, arguments)).read_mail()}


async def leave_run(client: Client, arguments: InRun) -> object:
    """Stop being a guest. A task that you hold goes back on the board, and your changes are kept on a branch."""
    seat = await _seat(client, arguments)
    await seat.leave()
    return {"run_id": seat.store.id, "left": seat.name}


async def _seat(client: Client, arguments: InRun) -> GuestClient:
    store = await client.session.find(arguments.run_id)
    if seat := client.session.seat_in(store):
        return seat
    raise UsageError(f"You have not joined run {store.id}. Call claim_task or join_run.")


OFFERS = [
    Offer(join_run),
    Offer(claim_task),
    Offer(submit_task),
    Offer(my_task, read_only=True),
    Offer(give_up_task),
    Offer(send_mail),
    Offer(read_mail),
    Offer(leave_run),
]
