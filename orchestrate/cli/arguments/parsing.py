"""typer's commands and groups, with this program's help and its answers to mistakes.

typer exports no type for the context and the formatter that it hands to these methods, so they are `Any`.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, get_type_hints

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from orchestrate.cli.arguments import help_pages, mistakes

LATEST = "latest"
"""The value of a `--resume` that names no run."""

_SETTINGS = {"help_option_names": ["-h", "--help"]}


class Listed(NamedTuple):
    section: str
    name: str
    summary: str


class Command(TyperCommand):
    allow_extra_args = True  # In order to refuse them with better advice.

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        kinds = get_type_hints(self.callback)
        for each in (each for each in self.params if not each.callback):
            is_text = kinds.get(each.name) in (str, str | None)
            each.process_value = partial(_convert_if_needed, each.process_value, each.required, is_text)  # type: ignore[method-assign]

    def get_help_option(self, ctx: Any) -> TyperOption | None:
        return _never_converted(super().get_help_option(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if any("--resume" in each.opts for each in self.params):
            args = _with_bare_resume_filled_in(args)
        with mistakes.explaining(ctx):
            extra = super().parse_args(ctx, list(args))
        if extra and not ctx.resilient_parsing:
            raise mistakes.extra_words(ctx, args, extra)
        return extra

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write(help_pages.of_command(ctx))


class Group(TyperGroup):
    def __init__(self, name: str, about: str, commands: dict[str, Any] | None = None) -> None:
        super().__init__(name=name, help=about, commands=commands, context_settings=_SETTINGS)

    def listing(self) -> list[Listed]:
        return [Listed("Commands", name, help_pages.summary(each.help)) for name, each in self.commands.items()]

    def get_help_option(self, ctx: Any) -> TyperOption | None:
        return _never_converted(super().get_help_option(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args and not ctx.resilient_parsing:
            typer.echo(ctx.get_help())
            ctx.exit(2)
        with mistakes.explaining(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with mistakes.explaining(ctx):
            return super().invoke(ctx)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        if self.get_command(ctx, args[0]) is None:
            raise mistakes.unknown_command(ctx, args, [each.name for each in self.listing()])
        return super().resolve_command(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write(help_pages.of_group(ctx, self.listing()))


def command_from(name: str, source: Callable[..., None] | typer.Typer) -> Command | Group:
    if isinstance(source, typer.Typer):
        functions = {
            each.name or each.callback.__name__: each.callback for each in source.registered_commands if each.callback
        }
        commands = {name: command_from(name, function) for name, function in functions.items()}
        return Group(name, inspect.cleandoc(source.info.help or ""), commands)
    single = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    single.command(name, cls=Command, context_settings=_SETTINGS)(source)
    command = typer.main.get_command(single)
    assert isinstance(command, Command)
    return command


def _convert_if_needed(convert: Callable[..., Any], is_required: bool, is_text: bool, ctx: Any, value: Any) -> Any:
    """typer loads pydantic to convert even a value that is absent or stays as it is, which takes 0.2 s."""
    if (value is None and not is_required) or (is_text and isinstance(value, str)):
        return value
    return convert(ctx, value)


def _never_converted(switch: TyperOption | None) -> TyperOption | None:
    if switch:
        switch.default = False  # None would be converted. See `_convert_if_needed`.
    return switch


def _with_bare_resume_filled_in(arguments: list[str]) -> list[str]:
    """typer has no option whose value may be left out. What follows `--resume` is a run if it is one word."""
    if "--resume" not in arguments:
        return arguments
    after = arguments.index("--resume") + 1
    names_run = after < len(arguments) and len(arguments[after].split()) == 1 and not arguments[after].startswith("-")
    return arguments if names_run else [*arguments[:after], LATEST, *arguments[after:]]
