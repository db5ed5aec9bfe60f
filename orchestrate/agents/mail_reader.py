"""Moves an agent's mail from its inbox into its conversation."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.framing import frame, one_helping, source_of
from orchestrate.agents.interfaces import ChatCallbacks, LoopHooks
from orchestrate.agents.transcript import Record, Source, Told
from orchestrate.mailbox.inbox import held_back
from orchestrate.mailbox.mail import Mail, Message
from orchestrate.mailbox.mailbox import Mailbox
from orchestrate.tools.toolbox import Toolbox


@dataclass
class MailReader:
    name: str
    mailbox: Mailbox
    conversation: Conversation
    toolbox: Toolbox
    record: Callable[[Record], Awaitable[None]]
    hooks: LoopHooks | None = None
    chat: ChatCallbacks | None = None

    async def has_mail(self) -> bool:
        return any(mail.wakes_model for mail in await self._unread())

    async def wait_for_mail(self) -> None:
        while not await self.has_mail():
            held = held_back(await self.mailbox.unread(self.name))
            await self.mailbox.wait(self.name, partial(_wakes_unless, held))

    async def read(self, most: int, *, only_notices: bool) -> None:
        """Mail is acknowledged only once the transcript holds it. A crash in between shows it once, not twice."""
        unread = [mail for mail in await self._unread() if not (only_notices and source_of(mail) == "user")]
        for (source, _), group in groupby(one_helping(unread, most), _grouping):
            mail = list(group)
            ids = tuple(each.id for each in mail)
            texts = [await self._as_shown(each, most) for each in mail]
            shown = (each.body for each, text in zip(mail, texts, strict=True) if text and source == "user")
            prompt = "\n\n".join(body.text for body in shown if isinstance(body, Message)) or None
            await self.record(Told("\n".join(filter(None, texts)), ids, source=source, prompt=prompt))
            for each, text in zip(mail, texts, strict=True):
                if self.chat and source == "user" and isinstance(each.body, Message):
                    await self.chat.heard_user(each.id, each.body.text, is_accepted=text is not None)
                    if text and (attached := await self.chat.attachments(each.body)):
                        await self.record(attached)
            await self.mailbox.acknowledge(self.name, ids)

    async def _as_shown(self, mail: Mail, most: int) -> str | None:
        addition: str | None = ""
        if self.hooks and isinstance(mail.body, Message) and source_of(mail) == "user":
            addition = await self.hooks.screen(mail.body.text)
        return None if addition is None else await self.toolbox.workspace.shorten(frame(mail), most) + addition

    async def _unread(self) -> list[Mail]:
        unread = await self.mailbox.unread(self.name)
        held = held_back(unread)
        mail = [each for each in unread if not each.is_control and each.id not in held]
        if redelivered := {each.id for each in mail} & self.conversation.mail_seen:
            await self.mailbox.acknowledge(self.name, redelivered)
        return [each for each in mail if each.id not in redelivered]


def _grouping(mail: Mail) -> tuple[Source | None, str | None]:
    """A slash command stays a message of its own."""
    is_command = isinstance(mail.body, Message) and mail.body.text.startswith("/")
    return source_of(mail), mail.id if is_command else None


def _wakes_unless(held: set[str], mail: Mail) -> bool:
    return mail.wakes_model and mail.id not in held
