"""One agent's unread mail, and the pure functions that change it."""

from collections.abc import Collection, Sequence
from itertools import dropwhile
from typing import get_args

import msgspec

from orchestrate.errors import OrchestrateError
from orchestrate.mailbox.mail import Mail, Message, Priority, SetMode

MAX_MESSAGE_BYTES = 64 * 1024
MAX_UNREAD_BYTES = 4 * 1024 * 1024

_RANK = {priority: rank for rank, priority in enumerate(get_args(Priority))}


class MailRefusedError(OrchestrateError):
    """The mail was not delivered."""


class Inbox(msgspec.Struct, frozen=True):
    unread: tuple[Mail, ...] = ()
    """By priority, and in order of arrival within one."""


def deliver(inbox: Inbox, mail: Mail) -> Inbox:
    if any(waiting.id == mail.id for waiting in inbox.unread):
        return inbox
    if isinstance(mail.body, Message):  # Control mail and notices always get through.
        _check_limits(inbox, _size(mail))
    return Inbox(tuple(sorted((*inbox.unread, mail), key=lambda each: _RANK[each.priority])))


def acknowledge(inbox: Inbox, ids: Collection[str]) -> Inbox:
    return Inbox(tuple(mail for mail in inbox.unread if mail.id not in ids))


def held_back(unread: Sequence[Mail]) -> set[str]:
    """The ids of messages that the user sent after a control that is not done yet."""
    later = dropwhile(lambda mail: not (mail.keeps_its_place or isinstance(mail.body, SetMode)), unread)
    return {mail.id for mail in later if mail.priority == "now" and isinstance(mail.body, Message)}


def _check_limits(inbox: Inbox, size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise MailRefusedError(f"The message is {size:,} bytes, over the limit of 64 KB. Send a shorter one.")
    if size + sum(map(_size, inbox.unread)) > MAX_UNREAD_BYTES:
        raise MailRefusedError(
            "The recipient's unread mail is at its limit of 4 MB. Send again after it has read some."
        )


def _size(mail: Mail) -> int:
    return len(mail.body.text.encode()) + len(mail.body.summary.encode()) if isinstance(mail.body, Message) else 0
