"""The mailbox protocol, and its implementation as one document per agent."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Protocol

from orchestrate.mailbox.inbox import Inbox, acknowledge, deliver
from orchestrate.mailbox.mail import Mail
from orchestrate.store.document import Document, FileDocument
from orchestrate.store.namespace import FileNamespace, Namespace
from orchestrate.store.shared_file import agents_in
from orchestrate.text import check_agent_name


class Mailbox(Protocol):
    """Delivery is at least once: mail stays until it is acknowledged, and readers skip ids that they have recorded."""

    async def send(self, recipient: str, mail: Mail) -> None:
        """Durable on return. Raises `MailRefusedError` past a limit. An id that is already waiting is not doubled."""

    async def unread(self, recipient: str) -> Sequence[Mail]:
        """By priority, then in order of arrival. Reading removes nothing."""

    async def wait(self, recipient: str, wanted: Callable[[Mail], bool]) -> Sequence[Mail]:
        """Sleep until some unread mail is wanted, and return all that is."""

    async def acknowledge(self, recipient: str, ids: Iterable[str]) -> None:
        """Remove mail. Call this only once its content is safe elsewhere."""


class NamespaceMailbox:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._inboxes: dict[str, Document[Inbox]] = {}

    async def send(self, recipient: str, mail: Mail) -> None:
        await self._inbox(recipient).update(lambda inbox: deliver(inbox, mail))

    async def unread(self, recipient: str) -> Sequence[Mail]:
        return (await self._inbox(recipient).read()).unread

    async def wait(self, recipient: str, wanted: Callable[[Mail], bool]) -> Sequence[Mail]:
        return await self._inbox(recipient).until(lambda inbox: [mail for mail in inbox.unread if wanted(mail)])

    async def acknowledge(self, recipient: str, ids: Iterable[str]) -> None:
        done = set(ids)
        await self._inbox(recipient).update(lambda inbox: acknowledge(inbox, done))

    def _inbox(self, name: str) -> Document[Inbox]:
        if name not in self._inboxes:
            self._inboxes[name] = self._namespace.document(f"inboxes/{check_agent_name(name)}", Inbox())
        return self._inboxes[name]


def inbox_files(run_folder: Path) -> list[FileDocument[Inbox]]:
    """The inboxes of a run that is stored in files, for a caller that must read past damage or repair it."""
    folder = run_folder / "inboxes"
    return [FileNamespace(folder).document(name, Inbox()) for name in agents_in(folder, ".json")]
