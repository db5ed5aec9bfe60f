"""The line at the bottom in which the user types. prompt_toolkit's buffer does the editing."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from prompt_toolkit.buffer import Buffer
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from orchestrate.cli.output.terminal import plain
from orchestrate.text import printable, well_formed

_EDITS: dict[str, Callable[[Buffer], object]] = {
    "left": Buffer.cursor_left,
    "right": Buffer.cursor_right,
    "c-h": Buffer.delete_before_cursor,
    "delete": Buffer.delete,
    "c-u": lambda buffer: buffer.delete_before_cursor(buffer.cursor_position),
    "c-k": lambda buffer: buffer.delete(len(buffer.text)),
    "c-w": lambda buffer: buffer.delete_before_cursor(-(buffer.document.find_start_of_previous_word(WORD=True) or 0)),
    **dict.fromkeys(("home", "c-a"), lambda buffer: buffer.cursor_left(len(buffer.text))),
    **dict.fromkeys(("end", "c-e"), lambda buffer: buffer.cursor_right(len(buffer.text))),
}


@dataclass
class Field:
    prompt: str
    submit: Callable[[str], Awaitable[None]]
    buffer: Buffer = field(default_factory=Buffer)

    def edit(self, key: str, text: str) -> None:
        if key in _EDITS:
            _EDITS[key](self.buffer)
        else:
            self.buffer.insert_text(well_formed(text).replace("\r\n", "\n").replace("\r", "\n"))

    def lines(self, console: Console, width: int) -> list[Text]:
        """The whole prompt, since it may say what "always" allows, and the text around the cursor."""
        document = self.buffer.document
        before, after = (_visible(text) for text in (document.text_before_cursor[-width:], document.text_after_cursor))
        while before and cell_len(before) > width - 4:
            before = before[1:]
        typed = Text.assemble("> ", before, (after[:1] or " ", "reverse"), after[1:width])
        return [*plain(self.prompt.rstrip(), "bold").wrap(console, width, overflow="fold"), typed]


def _visible(text: str) -> str:
    return printable(text).replace("\n", "↵").replace("\t", " ")
