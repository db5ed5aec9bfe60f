"""typer's commands and groups, with this program's help and its answers to mistakes."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import typer
from typer._click import Command as AnyCommand
from typer._click import Context, HelpFormatter
from typer._click.exceptions import UsageError as ParsingError
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from orchestrate.cli import help_pages, mistakes

LATEST = "latest"
"""The value of a `--resume` that names no run."""

_SETTINGS = {"help_option_names": ["-h", "--help"]}


class Listed(NamedTuple):
    section: str
    name: str
    summary: str


class _QuickHelpOption(AnyCommand):
    def get_help_option(self, ctx: Context) -> TyperOption | None:
        if option := super().get_help_option(ctx):
            option.default = False  # None would be converted. See `_convert_if_needed`.
        return option


class Command(_QuickHelpOption, TyperCommand):
    allow_extra_args = True  # In order to refuse them with better advice.

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        for each in self.params:
            if isinstance(each, TyperArgument | TyperOption) and not each.callback:
                each.process_value = partial(_convert_if_needed, each, each.process_value)  # type: ignore[method-assign]

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        if any("--resume" in each.opts for each in self.params):
            args = _with_bare_resume_filled_in(args)
        try:
            extra = super().parse_args(ctx, list(args))
        except ParsingError as error:
            error.ctx = ctx  # The parser leaves it out of some.
            raise
        if extra and not ctx.resilient_parsing:
            raise mistakes.extra_words(ctx, args, extra)
        return extra

    def format_help(self, ctx: Context, formatter: HelpFormatter) -> None:
        formatter.write(help_pages.of_command(ctx))


class Group(_QuickHelpOption, TyperGroup):
    def __init__(self, name: str, about: str, commands: dict[str, AnyCommand] | None = None) -> None:
        super().__init__(name=name, help=about, commands=commands, context_settings=_SETTINGS)

    def listing(self) -> list[Listed]:
        return [Listed("Commands", name, help_pages.summary(each)) for name, each in self.commands.items()]

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        if not args and not ctx.resilient_parsing:
            typer.echo(ctx.get_help())
            ctx.exit(2)
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Context, args: list[str]) -> tuple[str | None, AnyCommand | None, list[str]]:
        if not ctx.resilient_parsing and self.get_command(ctx, args[0]) is None:
            raise mistakes.unknown_command(ctx, args, [each.name for each in self.listing()])
        return super().resolve_command(ctx, args)

    def format_help(self, ctx: Context, formatter: HelpFormatter) -> None:
        formatter.write(help_pages.of_group(ctx, self.listing()))


def command_from(name: str, source: Callable[..., None] | typer.Typer) -> AnyCommand:
    if isinstance(source, typer.Typer):
        functions = {
            each.name or each.callback.__name__: each.callback for each in source.registered_commands if each.callback
        }
        commands = {name: command_from(name, function) for name, function in functions.items()}
        return Group(name, inspect.cleandoc(source.info.help or ""), commands)
    single = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    single.command(name, cls=Command, context_settings=_SETTINGS)(source)
    return typer.main.get_command(single)


def _convert_if_needed(
    parameter: TyperArgument | TyperOption, convert: Callable[[Context, Any], Any], ctx: Context, value: Any
) -> Any:
    """typer loads pydantic to convert even a value that is absent or stays as it is, which takes 0.2 s."""
    if value is None and not parameter.required:
        return None
    if type(value) is parameter.type_descriptor.annotation and isinstance(value, str | bool):
        return value
    return convert(ctx, value)


def _with_bare_resume_filled_in(arguments: list[str]) -> list[str]:
    """typer has no option whose value may be left out. What follows `--resume` is a run if it is one word."""
    if "--resume" not in arguments:
        return arguments
    after = arguments.index("--resume") + 1
    names_run = after < len(arguments) and len(arguments[after].split()) == 1 and not arguments[after].startswith("-")
    return arguments if names_run else [*arguments[:after], LATEST, *arguments[after:]]
