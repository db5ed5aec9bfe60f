"""What may come next on a command line. A shell's script asks for it by running `orchestrate complete`.

typer's own completion would load every command to list them, and offers words that a shell would not take as plain.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from typer import Context
from typer.core import TyperArgument, TyperOption

from orchestrate.cli.arguments.parsing import LATEST, Group
from orchestrate.cli.arguments.store_flag import environment_with
from orchestrate.errors import OrchestrateError
from orchestrate.text import one_line, printable

if TYPE_CHECKING:
    from orchestrate.runs.store import RunStore

Candidates = Iterable[tuple[str, str]]
"""Each with what it means."""

_FILES = ("FILE", "PATHS", "SCHEMA")
_OF_A_RUN = ("RUN", "MODEL", "ID", "IDS", "NAME", "QUESTION")
_ACT_ON_AGENTS = ("send", "stop", "logs", "watch")


def candidates(root: Context, words: Sequence[str], typed: str) -> list[tuple[str, str]] | None:
    """None if a file's name comes next. The parser here runs no command."""
    before, start = [word for word in words if word != "="], typed.removeprefix("=")  # bash splits `--a=b` in three.
    if typed.startswith("-") and "=" in typed:
        option, _, start = typed.partition("=")
        before.append(option)
    ctx = _context_after(root, before)
    wants_option = start.startswith("-") and "--" not in before
    found: Candidates
    if not wants_option and (parameter := _next_parameter(ctx, before)):
        if parameter.metavar in _FILES:
            return None
        found = _values(ctx, parameter)
    elif not wants_option and isinstance(ctx.command, Group):
        found = [(each.name, each.summary) for each in ctx.command.listing()]
    else:
        found = [(item.value, item.help or "") for item in ctx.command.shell_complete(ctx, start or "-")]
    kept = typed.removesuffix(start) if typed.startswith("-") and "=" in typed else ""
    return [
        (kept + value, printable(one_line(meaning, 70)))
        for value, meaning in found
        if value.startswith(start) and _is_one_plain_word(value)
    ]


def _context_after(root: Context, words: Sequence[str]) -> Context:
    """That of the command which these words name, with the rest of them parsed."""
    command, rest = root.command, list(words)
    while isinstance(command, Group) and rest and (named := command.get_command(root, rest[0])):
        command, rest = named, rest[1:]
    return cast(Context, command.make_context(command.name, rest, resilient_parsing=True))


def _next_parameter(ctx: Context, words: Sequence[str]) -> TyperArgument | TyperOption | None:
    """The option that waits for its value, or else the first argument that has none."""
    for each in ctx.command.params:
        if isinstance(each, TyperOption) and not each.is_flag and words and words[-1] in each.opts:
            return each
    for each in ctx.command.params:
        source = ctx.get_parameter_source(each.name)
        if isinstance(each, TyperArgument) and (each.nargs == -1 or not source or source.name != "COMMANDLINE"):
            return each
    return None


def _is_one_plain_word(value: str) -> bool:
    """Models and repositories choose some of these, and bash puts a candidate on the command line unquoted."""
    return all(character.isalnum() or character in "-_.:/@+" for character in value)


def _values(ctx: Context, parameter: TyperArgument | TyperOption) -> Candidates:
    if choices := parameter.shell_complete(ctx, ""):
        return [(choice.value, "") for choice in choices]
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
