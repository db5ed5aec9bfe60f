"""What may come next on a command line. A shell's script asks for it by running `orchestrate complete`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from typer._click import Context
from typer._click.shell_completion import _resolve_context, _resolve_incomplete
from typer.core import TyperArgument, TyperOption

from orchestrate.cli.parsing import LATEST, Group
from orchestrate.cli.store_flag import environment_with
from orchestrate.errors import OrchestrateError
from orchestrate.text import one_line, printable

if TYPE_CHECKING:
    from orchestrate.runs.store import RunStore

Candidates = Iterable[tuple[str, str]]
"""Each with what it means."""

_FILES = ("FILE", "PATHS", "SCHEMA")
_OF_A_RUN = ("RUN", "MODEL", "ID", "IDS", "NAME", "QUESTION")
_ACT_ON_AGENTS = ("send", "stop", "logs", "watch")


def candidates(root: Group, words: Sequence[str], typed: str) -> list[tuple[str, str]] | None:
    """None if a file's name comes next. The parser here runs no command."""
    before = [word for word in words if word != "="]  # bash splits `--model=opus` in three.
    ctx = _resolve_context(root, {}, "orchestrate", list(before))
    target, start = _resolve_incomplete(ctx, before, typed)
    found: Candidates = ()
    if isinstance(target, TyperArgument | TyperOption):
        if target.metavar in _FILES:
            return None
        found = _values(ctx, target)
    elif isinstance(target, Group):
        found = [(each.name, each.summary) for each in target.listing()]
    if target is ctx.command and (start.startswith("-") or not found):
        start = start or "-"
        found = [(item.value, item.help or "") for item in ctx.command.shell_complete(ctx, start)]
    kept = typed.removesuffix(start) if typed.startswith("-") and "=" in typed else ""
    return [
        (kept + value, printable(one_line(meaning, 70)))
        for value, meaning in found
        if value.startswith(start) and _is_one_plain_word(value)
    ]


def _is_one_plain_word(value: str) -> bool:
    """Models and repositories choose some of these, and bash puts a candidate on the command line unquoted."""
    return all(character.isalnum() or character in "-_.:/@+" for character in value)


def _values(ctx: Context, parameter: TyperArgument | TyperOption) -> Candidates:
    if choices := parameter.type_descriptor.choices:
        return [(str(choice), "") for choice in choices]
    if parameter.metavar in _OF_A_RUN and "--id" not in parameter.opts and "--branch" not in parameter.opts:
        import trio

        # No run yet, or a damaged one: the command itself will say so.
        with suppress(OrchestrateError, OSError):
            return trio.run(_stored, ctx, parameter)
    return ()


async def _stored(ctx: Context, parameter: TyperArgument | TyperOption) -> Candidates:
    from orchestrate.config.library import find_definitions
    from orchestrate.config.settings_file import load_catalogue
    from orchestrate.runs import approvals
    from orchestrate.runs.home import Home

    environment = environment_with(ctx.params.get("store"))
    home, here = replace(Home.locate(environment), patience_seconds=0), Path.cwd()

    async def run() -> "RunStore":
        named = ctx.params.get("run") or ctx.params.get("named")
        return await home.find(None if named == LATEST else named, here)

    match parameter.metavar:
        case "RUN":
            return [(each.id, each.prompt or "from a plan") for each in await home.records(here)]
        case "MODEL":
            catalogue = load_catalogue(home.path)
            return [*catalogue.aliases.items(), *((model, "") for model in catalogue.choices)]
        case "ID" | "IDS":
            return [(task.id, task.subject) for task in (await (await run()).board.read()).tasks.values()]
        case "QUESTION":
            return [(each.id, f"{each.agent}: {each.detail}") for each in await approvals.pending(await run())]
        case _ if ctx.command.name in _ACT_ON_AGENTS or "--owner" in parameter.opts:
            return [(member.name, member.kind) for member in (await (await run()).roster.read()).members.values()]
        case _:
            definitions = (await find_definitions(here, environment)).definitions
            return [(each.name, each.description) for each in definitions.values()]
