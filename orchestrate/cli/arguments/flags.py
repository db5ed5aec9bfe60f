"""The flags that commands share. Those of a run are made from the declarations in `config/options.py`."""

import functools
import os
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec
import typer

from orchestrate.cli.arguments.store_flag import environment_with
from orchestrate.cli.output.terminal import Format
from orchestrate.config.options import OPTIONS, Chosen, Option, Options, flag_of, taken_by
from orchestrate.errors import UsageError
from orchestrate.runs.advice import advising_store
from orchestrate.text import well_formed

Command = Callable[..., None]

_RUN_HELP = "A run's id or a prefix of it. By default, this repository's latest."
RunArgument = Annotated[str | None, typer.Argument(metavar="RUN", help=_RUN_HELP)]
RunOption = Annotated[str | None, typer.Option("--run", metavar="RUN", help=_RUN_HELP)]


def takes_options(command: str, *, saved: bool = False, **defaults: Any) -> Callable[[Command], Command]:
    """Replace a command's `options` parameter with its flags. It gets those that the user gave, by name.

    Help shows each one's default, unless the defaults are those that a run has `saved`.
    """
    usual = None if saved else Options(**defaults)

    def build(**given: Any) -> Chosen:
        return {name: _clean(name, value) for name, value in given.items() if value is not None and value is not False}

    return _expand("options", {name: _flag(name, option, usual) for name, option in taken_by(command).items()}, build)


def _flag(name: str, option: Option, usual: Options | None) -> tuple[Any, Any]:
    """The flag's own default is nothing, so that a command can tell what was given. Help shows the real one."""
    kind, limits = _type_and_limits(Options.__annotations__[name])
    if option.value == "DOLLARS":
        kind, limits = object, {"parser": _read_budget}  # A `str` would not be parsed.
    elif get_origin(kind) is tuple:
        kind = list[Path] if option.value == "FOLDER" else list[str]
    default = usual and (option.default_text or getattr(usual, name))
    flag = typer.Option(
        *filter(None, [option.short]),
        flag_of(name),
        help=option.help,
        metavar=option.value,
        envvar=f"ORCHESTRATE_{name.upper()}",
        show_envvar=False,
        show_default=str(default).removesuffix(".0") if default else False,
        rich_help_panel="Options" if option.is_common else option.group,
        **limits,
    )
    return (Annotated[bool, flag], False) if kind is bool else (Annotated[kind | None, flag], None)


def _type_and_limits(kind: Any) -> tuple[Any, dict[str, Any]]:
    if get_origin(kind) in (Union, UnionType):
        return _type_and_limits(get_args(kind)[0])
    if get_origin(kind) is not Annotated:
        return kind, {}
    inner, *notes = get_args(kind)
    kind, limits = _type_and_limits(inner)
    for meta in (each for each in notes if isinstance(each, msgspec.Meta)):
        limits |= {key: bound for key, bound in (("min", meta.ge), ("max", meta.le)) if bound is not None}
    return kind, limits


def _read_budget(typed: str) -> float | str:
    try:
        return "none" if typed.strip().lower() == "none" else float(typed)
    except ValueError:
        raise typer.BadParameter(f"{typed!r} is no amount. Give US dollars, or none for no limit.") from None


def reports(command: Command) -> Command:
    """Replace a command's `output` parameter with `--output-format` and `--json`."""

    def build(output_format: Format | None, json: bool) -> Format:
        if json and output_format not in (None, Format.JSON):
            raise UsageError(f"--json and --output-format {output_format} contradict each other. Give one of them.")
        return Format.JSON if json else output_format or Format.TEXT

    option = functools.partial(typer.Option, rich_help_panel="Output")
    long = option("--output-format", metavar="FORMAT", help="text, json or stream-json.", show_default="text")
    short = option("--json", help="Short for --output-format json.")
    flags = {"output_format": (Annotated[Format | None, long], None), "json": (Annotated[bool, short], False)}
    return _expand("output", flags, build)(command)


def uses_store(command: Command) -> Command:
    """Replace a command's `environment` parameter with `--store`. It gets an environment that names that store."""

    option = typer.Option(
        "--store",
        metavar="URL",
        help="The PostgreSQL database that holds the runs, in place of files.",
        show_default="ORCHESTRATE_STORE",
        rich_help_panel="Many machines",
    )
    expanded = _expand("environment", {"store": (Annotated[str | None, option], None)}, environment_with)(command)

    @functools.wraps(expanded)
    def advising(**arguments: Any) -> None:
        with advising_store(arguments["store"]):
            expanded(**arguments)

    return advising


def _expand(
    target: str, flags: Mapping[str, tuple[Any, Any]], build: Callable[..., Any]
) -> Callable[[Command], Command]:
    """typer reads a command's signature, so a group of flags is shared by putting it there in place of `target`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def expanded(**arguments: Any) -> None:
            arguments[target] = build(**{name: arguments.pop(name) for name in flags})
            command(**arguments)

        parameters = [each for each in signature(command).parameters.values() if each.name != target]
        for name, (kind, usual) in flags.items():
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=usual))
        expanded.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return expanded

    return decorate


def _clean(name: str, value: object) -> object:
    if isinstance(value, list):
        return tuple(_clean(name, each) for each in value)
    # A job of a batch, or a later execution, may start in another directory. In place of a FILE there may be JSON.
    if isinstance(value, Path) or (OPTIONS[name].value == "FILE" and not str(value).lstrip().startswith("{")):
        return well_formed(os.path.realpath(str(value)))
    return well_formed(value) if isinstance(value, str) else value
