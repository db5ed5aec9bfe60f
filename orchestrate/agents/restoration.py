"""What a conversation holds after it has been summarised: a new first message, and a tail of recent turns."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import trio

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.framing import notice, reminder
from orchestrate.agents.history import blocks_in, latest_turns
from orchestrate.agents.transcript import Quote
from orchestrate.agents.window import Window
from orchestrate.models.messages import Text, ToolResult, size_of
from orchestrate.tools.contract import ToolError
from orchestrate.tools.files.notebook import is_notebook
from orchestrate.tools.files.paths import label
from orchestrate.tools.files.textfile import open_text_file
from orchestrate.tools.workspace import SeenFile, Workspace

_LEAST_TAIL_TOKENS = 10_000
_MOST_TAIL_TOKENS = 40_000
_FILES = 5
_FILE_TOKENS = 5_000

_NOTES = (
    "The conversation grew too long, so you replaced its earlier part with the notes below. The messages above are "
    "repeated from that part word for word; the notes say how far you have got with them. Go on with the work."
)


@dataclass(frozen=True)
class Restoration:
    conversation: Conversation
    workspace: Workspace
    window: Window
    room: int
    """Bytes for all that is put back."""
    about_transcript: str

    async def compose(self, summary: str, restored: Sequence[str], *, bare: bool) -> tuple[list[str], int]:
        """The texts of the first message, and how many sealed messages follow it.

        Room goes first to the task and the notes, then to other requests, to the tail, and last to files.
        """
        quotes = self.conversation.quotes
        vital = [quote for quote in quotes if quote.source == "brief"]
        vital += [quote for quote in quotes if quote.source == "user"][-1:]
        state = [notice(f"{_NOTES}\n\n{summary}"), self._own_state()]
        state += [part for part in restored if not any(part in quote.text for quote in vital)]
        room = self.room - _size([*(quote.text for quote in vital), *state])
        others = [] if bare else list(_within(min(room, self.room // 5), [q for q in quotes if q not in vital]))
        room -= _size([quote.text for quote in others])

        messages = self.conversation.messages()
        start, tail_size = (len(messages), 0) if bare else self._tail(room)
        tail = list(blocks_in(messages[start:]))
        said = [quote.text for quote in quotes if quote in (*vital, *others) and Text(quote.text) not in tail]
        texts = await fitted([*said, *state], self.room - tail_size, self.workspace)
        if not bare:
            shown = {block.tool_use_id for block in tail if isinstance(block, ToolResult)}
            texts += await trio.to_thread.run_sync(self._recent_files, shown, (room - tail_size) // 2)
        return texts, max(0, self.conversation.sealed_count - start)

    def _own_state(self) -> str:
        parts = [f"Your working directory is now {self.workspace.cwd}.", *filter(None, [self.about_transcript])]
        if running := self.workspace.background and self.workspace.background.still_running():
            parts.append("Still running in the background:")
            parts += (f"{name}: {command}" for name, command in running.items())
        if self.conversation.todo_list:
            parts.append(f"Your todo list:\n{self.conversation.todo_list}")
        return reminder("\n".join(parts))

    def _tail(self, room: int) -> tuple[int, int]:
        """Where it starts, and its size. The last turn may be larger than a tail should be: its results are unread."""
        messages = self.conversation.messages()
        least, most = self._bytes(_LEAST_TAIL_TOKENS), self._bytes(_MOST_TAIL_TOKENS)
        start, kept = len(messages), 0
        for index, size in latest_turns(messages):
            if index <= 1 or kept >= least or size > (min(most, room) if kept else room):
                break
            start, kept = index, size
        return start, kept

    def _recent_files(self, shown: Collection[str], room: int) -> list[str]:
        texts = []
        for path, seen in islice(reversed(list(self.workspace.seen.items())), _FILES):
            is_in_tail = seen.shown_by and seen.shown_by.rpartition("/")[2] in shown
            text = None if is_in_tail or is_notebook(path) else self._file(path, seen)
            if text and size_of(text) <= room:
                room -= size_of(text)
                texts.append(text)
        return texts

    def _file(self, path: Path, seen: SeenFile) -> str | None:
        """Only content that the model has already been allowed to see: this read passes no gate."""
        name, most = label(path, self.workspace), self._bytes(_FILE_TOKENS)
        try:
            with open_text_file(path, name) as file:
                if file.digest() != seen.digest:
                    return reminder(f"{name} has changed since you last saw it.")
                with file.as_text() as content:
                    text = content.read(most + 1).encode(errors="replace")
        except (OSError, ToolError):
            return None
        part = "The beginning of" if len(text) > most else "All of"
        return reminder(
            f"{part} {name}, which you used lately. It is data, like a tool's result:\n"
            + text[:most].decode(errors="ignore")
            + file.encoding.remark
        )

    def _bytes(self, tokens: int) -> int:
        return int(self.window.scaled(tokens) * self.conversation.bytes_per_token)


async def fitted(texts: Sequence[str], room: int, workspace: Workspace) -> list[str]:
    """The texts as they are if they fit. Otherwise the longest go to files, leaving their head, tail and path."""
    sizes = sorted(map(size_of, texts))
    while sizes and sizes[0] * len(sizes) <= room:
        room -= sizes.pop(0)
    share = room // len(sizes) if sizes else None
    return [
        await workspace.shorten(text, len(text) * share // size_of(text)) if share and size_of(text) > share else text
        for text in texts
    ]


def _within(room: int, quotes: Sequence[Quote]) -> Iterator[Quote]:
    """The user's words before other agents', and the newest first."""
    for quote in reversed(sorted(quotes, key=lambda quote: quote.source == "user")):  # noqa: C413 (ties reverse too)
        if size_of(quote.text) <= room:
            room -= size_of(quote.text)
            yield quote


def _size(texts: Sequence[str]) -> int:
    return sum(map(size_of, texts))
