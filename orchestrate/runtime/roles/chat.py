"""The main agent of a chat. Whatever ends a turn, it waits for the user, and starts no turn without something new."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import trio

from orchestrate.agents.framing import notice
from orchestrate.agents.transcript import Told
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.concurrency import in_background, race
from orchestrate.config.names import USER
from orchestrate.errors import OrchestrateError
from orchestrate.events import ControlDone, PromptTaken, TurnEnded, TurnStarted
from orchestrate.extensions.skills.skill import COMMAND, find_skill
from orchestrate.mailbox.mail import Clear, Idle, Interrupt, Mail, Message, Rewind, SetCoordinator
from orchestrate.runs.assignment import Assignment
from orchestrate.runs.roster import Member, Roster
from orchestrate.runtime.actor import mentions
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.roles.chat_controls import END_TURN, SLOW, ChatControls
from orchestrate.runtime.roles.leader import Leader, RoleChangedError
from orchestrate.runtime.roles.quiet import wait_until_quiet
from orchestrate.store.files import StoreError
from orchestrate.text import listing, well_formed

T = TypeVar("T")

_SHIELD_SECONDS = 5
_REQUESTS_KEPT = 5
_REQUEST_CHARACTERS = 4000
_BY_USER = "The user interrupted your turn."
_BY_EXIT = "Your turn was cut off when the chat was closed."
_DO_NOT_GO_ON = "Do not take that work up again unless the user asks you to."


class ChatLeader(Leader):
    def __init__(self, execution: Execution, member: Member, assignment: Assignment) -> None:
        super().__init__(execution, member, assignment)
        self.agent.attach_chat(self)
        self.background.commands.be_attended(self.store.emit)
        self._controls = ChatControls(
            self.run,
            self.repository,
            execution.models,
            [tool.name for tool in self.callers_tools],
            self.me,
            self.permissions,
            self.background,
            self.agent,
            self.hooks,
            self._begin_afresh,
            self._reconfigure,
        )
        self._urgent = trio.Lock()

    @property
    def first_prompt(self) -> str:
        return ""

    async def work(self) -> None:
        goes_on = self.agent.conversation.has_begun
        await self.agent.calls.close()
        await self._take_up_conversation()
        if goes_on:
            await self._tidy_up_after_exit()
        self.agent.calls_left = self.max_turns
        async with in_background(self._obey_at_once):
            has_ended_turn = False
            while True:
                if order := await self._next_order():
                    await self._unless_interrupted(partial(self._obey, order), order)
                    has_ended_turn = False
                elif has_ended_turn := await self._has_news() or await self._idle(notify=has_ended_turn):
                    await self._take_chat_turn()

    async def between_steps(self) -> None:
        while (order := await self._next_order()) and not isinstance(order.body, (*END_TURN, SetCoordinator)):
            await self._obey(order)
        await self._controls.tell_of_mode()

    async def heard_user(self, mail_id: str, text: str, *, is_accepted: bool) -> None:
        self.agent.calls_left = self.max_turns
        with trio.move_on_after(_SHIELD_SECONDS, shield=True):
            if is_accepted:
                record = await self.store.record.read()
                requests = (*record.requests, text[:_REQUEST_CHARACTERS])[-_REQUESTS_KEPT:]
                await self.run.amend(prompt=record.prompt or requests[-1], requests=requests)
            await self.store.emit(PromptTaken(mail_id, text))

    async def attachments(self, message: Message) -> Told | None:
        text = message.text
        if (command := COMMAND.fullmatch(text)) and find_skill(self.skills.all, command["name"]):
            text = ""  # The files that it mentions come with the skill's text.
        return await mentions.attachments(text, self.agent, message.attachments)

    async def _take_chat_turn(self) -> None:
        await self.store.emit(TurnStarted())
        await self.me.resume()
        await self._reconfigure()
        conversation = self.agent.conversation
        size, had_mail = conversation.size, await self.agent.has_mail()
        await self.agent.read_mail()  # Out of an interrupt's reach, which would leave it queued to start a turn again.
        if had_mail and conversation.size == size:
            self.end = TurnEnd(Ending.HOOK_STOPPED, detail="It refused the prompt.")
        elif end := await self._unless_interrupted(self._turn_keeping_partial_reply):
            self.end = end
        else:
            self.end = TurnEnd(Ending.INTERRUPTED)
            await self.agent.calls.close()
            await self._stop_turn(_BY_USER)
        await self._record_outcome()
        await self.store.emit(TurnEnded(self.end.ending, well_formed(self.end.explanation)))

    async def _turn_keeping_partial_reply(self) -> TurnEnd:
        """Whether it is an interrupt that cuts a reply off, or the end of the chat."""
        try:
            return await self.turn()
        finally:
            with trio.move_on_after(_SHIELD_SECONDS, shield=True):
                await self.agent.keep_interrupted_reply()

    async def _tidy_up_after_exit(self) -> None:
        conversation = self.agent.conversation
        if conversation.is_in_mid_turn or (conversation.stop_reason == "interrupted" and not conversation.awaits_reply):
            await self._stop_turn(_BY_EXIT)
        else:
            await self.agent.read_mail(only_notices=True)
        self._controls.repeat_plan_mode()

    async def _stop_turn(self, why: str) -> None:
        """Stop the turn's own agents. News that is already here joins the conversation, or it would start a turn."""

        def in_foreground(roster: Roster) -> list[str]:
            return [child.name for child in roster.running_children(self.name) if child.foreground]

        names = in_foreground(await self.store.roster.read())
        for name in names:
            await self.store.request_stop(USER, why, agent=name)
        await self.store.roster.until(lambda roster: not in_foreground(roster))
        await self.close_turn(cut_short=True)
        await self._typed_commands.drop()
        stopped = f" That stopped {listing(names)}: SendMessage revives an agent, with its work." if names else ""
        await self.agent.tell(notice(f"{why}{stopped} {_DO_NOT_GO_ON}"))
        await self._pass_on_news(is_quiet=False)
        await self.agent.read_mail(only_notices=True)

    async def _has_news(self) -> bool:
        has_news = await self._pass_on_news(is_quiet=False)
        return has_news or await self.agent.has_mail()

    async def _idle(self, *, notify: bool) -> bool:
        """Sleep until there may be something to do. Returns whether the model has been told that its team is done."""
        mailbox, board = self.store.mailbox, self.store.board

        async def mail_comes() -> bool:
            await mailbox.wait(self.name, lambda mail: mail.wakes_model or mail.keeps_its_place)
            return False

        async def task_fails() -> bool:
            await board.until(lambda state: self._unheard(state, "failed"))
            return False

        async def team_is_done() -> bool:
            await race(
                partial(board.until, lambda state: self._unheard(state, "completed")),
                partial(mailbox.wait, self.name, lambda mail: isinstance(mail.body, Idle)),
            )
            await wait_until_quiet(self.run)
            return True

        await self.me.rest("idle")
        waiting = partial(self.hooks.notify, "idle_prompt", f"{self.name} is waiting for your next message")
        async with in_background(*([waiting] if notify else [])):
            is_quiet = await race(mail_comes, task_fails, team_is_done)
        return is_quiet and await self._pass_on_news(is_quiet)

    async def _next_order(self) -> Mail | None:
        """Unless a message of the user's came before it."""
        await self._obey_urgent_orders()  # A change of mode holds up the messages behind it.
        unread, seen = await self.store.mailbox.unread(self.name), self.agent.conversation.mail_seen
        for mail in unread:
            if mail.keeps_its_place:
                return mail
            if mail.sender == USER and isinstance(mail.body, Message) and mail.id not in seen:
                break
        return None

    async def _unless_interrupted(self, job: Callable[[], Awaitable[T]], order: Mail | None = None) -> T | None:
        """A turn also gives way to an order that would discard it. That order stays in the inbox."""
        endings = (Interrupt,) if order else (Interrupt, Clear, Rewind)
        if order and not isinstance(order.body, SLOW):
            return await job()
        interrupts: list[Mail] = []

        async def interrupt_comes() -> T | None:
            found = await self.store.mailbox.wait(self.name, lambda mail: isinstance(mail.body, endings))
            interrupts.extend(mail for mail in found[:1] if isinstance(mail.body, Interrupt))
            return None

        result = await race(job, interrupt_comes)
        for mail in interrupts:
            await self._answer(mail, "Interrupted.", succeeded=True)
        return result

    async def _obey_at_once(self) -> None:
        while True:
            await self.store.mailbox.wait(self.name, lambda mail: mail.acts_at_once)
            await self._obey_urgent_orders()

    async def _obey_urgent_orders(self) -> None:
        async with self._urgent:
            for mail in await self.store.mailbox.unread(self.name):
                if mail.acts_at_once:
                    await self._obey(mail)

    async def _obey(self, mail: Mail) -> None:
        """An order leaves the inbox only when it is done, so each can be done twice."""
        try:
            text, succeeded = await self._controls.carry_out(mail), True
        except StoreError:
            raise
        except (OrchestrateError, OSError) as error:
            text, succeeded = str(error), False
        except Exception as error:  # Or each restart would meet it again.
            await self._answer(mail, f"It met a bug in orchestrate: {error!r}", succeeded=False)
            raise
        except BaseException:  # A cancellation, which may come as a group.
            if isinstance(mail.body, SLOW):
                await self._answer(mail, "It was interrupted.", succeeded=False)
            raise
        await self._answer(mail, text, succeeded=succeeded)
        is_coordinator = self.me.member.kind == "coordinator"
        if isinstance(mail.body, SetCoordinator) and self.run.options.coordinator != is_coordinator:
            raise RoleChangedError

    async def _answer(self, mail: Mail, text: str, *, succeeded: bool) -> None:
        with trio.move_on_after(_SHIELD_SECONDS, shield=True):
            await self.store.mailbox.acknowledge(self.name, [mail.id])
            control = str(mail.body.__struct_config__.tag)
            await self.store.emit(ControlDone(mail.id, control, succeeded, well_formed(text)))
