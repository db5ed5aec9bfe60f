"""Help: what a command does, examples, and then its options by group. A command's docstring ends with its examples.

typer's own help loads rich, which would slow `--help`, and wraps examples so that they cannot be copied.
"""

import os
import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence

import typer
from typer.core import TyperArgument, TyperOption

_WIDEST = 100
_NARROWEST = 40
_TERM_COLUMN = 26

Row = tuple[str, str]


def summary(docstring: str | None) -> str:
    return re.split(r"\.(?:\s|$)", docstring or "", maxsplit=1)[0]


def examples(docstring: str | None) -> list[str]:
    return [line.strip() for line in _parts(docstring)[1].splitlines() if line.strip()]


def of_group(ctx: typer.Context, listing: Iterable[tuple[str, str, str]]) -> str:
    sections: dict[str, list[Row]] = {}
    for section, name, text in listing:
        sections.setdefault(section, []).append((name, text))
    return _page(ctx, "COMMAND …", sections)


def of_command(ctx: typer.Context) -> str:
    arguments = [each for each in ctx.command.params if isinstance(each, TyperArgument)]
    sections: dict[str, list[Row]] = {"Arguments": [(placeholder(each), each.help or "") for each in arguments]}
    sections["Options"] = []
    for option in ctx.command.params:
        if isinstance(option, TyperOption) and not option.hidden:
            sections.setdefault(option.rich_help_panel or "Options", []).append((_spelling(option), _meaning(option)))
    sections["Output"] = sections.pop("Output", [])
    usage = [placeholder(each) if each.required else f"[{placeholder(each)}]" for each in arguments]
    return _page(ctx, " ".join([*usage, "[OPTIONS]"]), sections)


def placeholder(parameter: TyperArgument | TyperOption) -> str:
    return parameter.metavar or parameter.name.upper()


def _parts(docstring: str | None) -> tuple[str, str]:
    about, *rest = re.split(r"^\s*Examples?:", docstring or "", maxsplit=1, flags=re.MULTILINE)
    return about.strip(), "".join(rest)


def _spelling(option: TyperOption) -> str:
    names = ", ".join(sorted(option.opts, key=lambda name: name.startswith("--")))
    return names if option.is_flag else f"{names} {placeholder(option)}"


def _meaning(option: TyperOption) -> str:
    usual = option.default if option.show_default is True else option.show_default
    return (option.help or "") + (f" Default:\N{NO-BREAK SPACE}{usual}" if usual and not option.is_flag else "")


def _page(ctx: typer.Context, usage: str, sections: dict[str, list[Row]]) -> str:
    width = max(_NARROWEST, min(shutil.get_terminal_size().columns, _WIDEST)) - 1
    blocks = [f"{_bold('Usage:')} {ctx.command_path} {usage}"]
    blocks += ["\n".join(_wrap(paragraph, width)) for paragraph in _parts(ctx.command.help)[0].split("\n\n")]
    if lines := examples(ctx.command.help):  # Never wrapped, so that they can be copied.
        blocks.append("\n".join([_bold("Examples:"), *(f"  {line}" for line in lines)]))
    terms = [len(term) for rows in sections.values() for term, _ in rows]
    column = max((length for length in terms if length <= min(_TERM_COLUMN, width // 3)), default=4)
    blocks += [_section(title, rows, column, width) for title, rows in sections.items() if rows]
    return "\n\n".join(blocks).replace("\N{NO-BREAK SPACE}", " ")


def _section(title: str, rows: Sequence[Row], column: int, width: int) -> str:
    lines, indent = [_bold(f"{title}:")], " " * (column + 4)
    for term, text in rows:
        wrapped = _wrap(text, width - len(indent))
        beside = wrapped.pop(0) if wrapped and len(term) <= column else ""
        lines += [f"  {term:<{column}}  {beside}".rstrip(), *(indent + line for line in wrapped)]
    return "\n".join(lines)


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)


def _bold(text: str) -> str:
    """`typer.echo` takes the style out again unless it writes to a terminal."""
    return text if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" else typer.style(text, bold=True)
