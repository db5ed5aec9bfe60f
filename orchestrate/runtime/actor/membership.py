"""What an actor ties up when a turn or its work ends: draft tasks, open questions and background work."""

from typing import TYPE_CHECKING

import trio

from orchestrate.config.names import RUNTIME
from orchestrate.mailbox.mail import Notice
from orchestrate.runs.roster import OpenQuestion
from orchestrate.tasks import planning
from orchestrate.tasks.state import BoardState, Change

if TYPE_CHECKING:
    from orchestrate.runtime.actor.actor import Actor

_ASK_AGAIN_SECONDS = 5.0


async def close_turn(actor: "Actor", *, cut_short: bool) -> None:
    """Leave nobody waiting: not for this agent's draft tasks, and not for its answer."""
    await publish_drafts(actor, cut_short=cut_short)
    await actor.update_roster(question=None)
    for asker in (await actor.store.roster.read()).members.values():
        if asker.question and await _leaves_waiting(actor, asker.name, asker.question):
            words = actor.agent.conversation.last_words or "(nothing)"
            text = f"{actor.name} ended its turn without sending you an answer. Its last words were:\n{words}"
            await actor.store.post(RUNTIME, asker.name, f"unanswered/{asker.question.mail_id}", Notice(text))


async def publish_drafts(actor: "Actor", *, cut_short: bool = False) -> None:
    if (await actor.store.board.read()).drafts:
        unfinished = _keep_own_drafts if actor.member.is_leader else planning.withdraw
        await actor.store.board.commit(unfinished if cut_short else planning.publish, actor.name)


async def dismiss_background_work(actor: "Actor", reason: str) -> None:
    actor.commands.stop_all()
    await actor.commands.wait_for_all()
    while children := (await actor.store.roster.read()).running_children(actor.name):
        for child in children:
            await actor.store.request_stop(actor.name, reason, agent=child.name)
        with trio.move_on_after(_ASK_AGAIN_SECONDS):  # Mail may revive one that has stopped.
            await wait_for_background_work(actor)


async def wait_for_background_work(actor: "Actor") -> None:
    await actor.commands.wait_for_all()
    await actor.store.roster.until(lambda roster: not roster.running_children(actor.name))


async def _leaves_waiting(actor: "Actor", asker: str, question: OpenQuestion) -> bool:
    if actor.name not in question.recipients or question.mail_id not in actor.agent.conversation.mail_seen:
        return False
    if actor.member.is_child and asker == actor.member.parent:
        return False  # The child's report is the answer.
    # In this order, because the asker takes its question back before it reads the mail that ends its wait.
    has_mail = any(mail.wakes_model for mail in await actor.store.mailbox.unread(asker))
    return not has_mail and (await actor.store.roster.read()).members[asker].question == question


def _keep_own_drafts(state: BoardState, leader: str) -> Change:
    """A leader that was cut short goes on with them in a later execution. The user's tasks need not wait for that."""
    return Change(tuple(task for task in planning.publish(state, leader).tasks if task.creator != leader))
