"""A model's Markdown, drawn so that all of it shows and none of it acts: HTML is text, and a link shows its address."""

import re
from collections.abc import Iterable
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table

from orchestrate.text import printable

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable(["image", "reference"])
_BORDER = re.compile(r"(?<!\\)\|")


class _Heading(markdown.Heading):
    LEVEL_ALIGN: ClassVar = {}


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = Syntax(str(self.text).rstrip(), self.lexer_name, theme=self.theme, word_wrap=True)
        yield Padding(code, (0, 0, 0, 2))


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"  # In a narrow window rich would cut words off.
            yield table


class Markdown(markdown.Markdown):
    elements: ClassVar = {
        **markdown.Markdown.elements,
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", code_theme="ansi_dark", hyperlinks=False)  # That theme uses the terminal's own colours.
        self.parsed = _PARSER.parse(_with_every_cell(printable(text)))
        _make_plain(self.parsed)


def _with_every_cell(text: str) -> str:
    """A table drops the cells that it has no column for, and models leave the bars in `a || b` unescaped."""
    lines, columns = text.split("\n"), 0
    for token in _PARSER.parse(text) if "|" in text else ():
        columns = 0 if token.type == "table_open" else columns + (token.type == "th_open")
        if token.type == "tr_open" and columns and token.map:
            lines[token.map[0]] = _fitted_row(lines[token.map[0]], columns)
    return "\n".join(lines)


def _fitted_row(row: str, columns: int) -> str:
    cells = _BORDER.split(re.sub(r"`[^`]*`", lambda code: _BORDER.sub(r"\\|", code[0]), row))
    if not cells[-1].strip():
        cells.pop()
    last = columns if not cells[0].strip(" \t>") else columns - 1
    return "|".join([*cells[:last], "\\|".join(cells[last:])]) + "|"


def _make_plain(tokens: Iterable[Token]) -> None:
    """Parsing decodes entities and addresses, which can bring control characters back."""
    for token in tokens:
        token.content = printable(token.content)
        if token.type == "softbreak":  # In a chat, a new line is meant as one.
            token.type = "hardbreak"
        _make_plain(token.children or ())


def finished_part(text: str) -> str:
    """The start of a reply that is still streaming, up to the last block, which more text may yet change."""
    lines = text.split("\n")[:-1]
    tokens = _PARSER.parse("\n".join(lines).replace("\r", " "))
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    return "".join(f"{line}\n" for line in lines[: starts[-1]]) if starts else ""
