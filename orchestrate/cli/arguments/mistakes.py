"""Command lines that do not parse, each answered with what to type instead."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

from typer import BadParameter, Context, TyperException
from typer.core import TyperArgument, TyperOption

from orchestrate.cli.arguments.help_pages import examples, placeholder
from orchestrate.errors import UsageError

# What other programs call them.
_COMMAND_SYNONYMS = {
    **dict.fromkeys(("ls", "list", "ps", "history"), "runs"),
    **dict.fromkeys(("kill", "cancel", "abort"), "stop"),
    **dict.fromkeys(("init", "login", "setup", "config"), "doctor"),
    **dict.fromkeys(("start", "swarm", "plan"), "run"),
    "continue": "resume",
    "merge": "apply",
    "rm": "clean",
    "show": "status",
    "version": "--version",
}
_OPTION_SYNONYMS = {
    **dict.fromkeys(("--allowedTools", "--allowed-tools"), "--allow"),
    **dict.fromkeys(("--disallowedTools", "--disallowed-tools"), "--deny"),
    **dict.fromkeys(("-c", "--continue", "-r"), "--resume"),
    "--dangerously-skip-permissions": "--permission-mode bypassPermissions",
    "--max-budget-usd": "--budget",
    "-m": "--model",
}
_PRINT = ("-p", "--print")
_FREE_TEXT = ("GOAL", "PROMPT", "TEXT", "SUBJECT", "CALL")


def options_first(arguments: Sequence[str], commands: Collection[str], *, can_chat: bool) -> UsageError | None:
    """What is wrong with a command line that starts with an option. On a terminal, those are the chat's."""
    if any(each in _PRINT for each in arguments):
        rest = [each for each in arguments if each not in _PRINT and each != "exec"]
        return _advice("Headless jobs have a command of their own.", f"orchestrate exec {shlex.join(rest) or 'PROMPT'}")
    if command := next((each for each in arguments if each in commands), None):
        at = arguments.index(command)
        return _advice("Options go after the command.", shlex.join(["orchestrate", *arguments[at:], *arguments[:at]]))
    if arguments and not can_chat:
        return UsageError(f"Give a command before {arguments[0]}. To list the commands: orchestrate --help")
    return None


def unknown_command(ctx: Context, words: Sequence[str], names: Sequence[str]) -> UsageError:
    typed, is_root = words[0], ctx.parent is None
    close = get_close_matches(typed.lower(), names, 1, 0.7) if " " not in typed else []
    meant = (_COMMAND_SYNONYMS.get(typed) if is_root else None) or next(iter(close), None)
    problem = f"{ctx.command_path} has no command {typed!r}."
    if is_root and (" " in typed or (not meant and words[1:] and not words[1].startswith("-"))):
        end = next((at for at, word in enumerate(words) if word.startswith("-")), len(words))
        rest = shlex.join([" ".join(words[:end]), *words[end:]])
        return UsageError(
            f"{problem} If that is something to do, say who does it:\n"
            f"  A team, on a branch:  orchestrate run {rest}\n"
            f"  One agent, here:      orchestrate exec {rest}"
        )
    if meant:
        return _advice(problem, f"{ctx.command_path} {shlex.join([meant, *words[1:]])}")
    return UsageError(f"{problem} To list the commands: {ctx.command_path} --help")


def extra_words(ctx: Context, words: Sequence[str], extra: Sequence[str]) -> UsageError:
    """Nearly always, text that lacks its quotes."""
    problem = f"{ctx.command_path} does not know what to do with {' '.join(extra)!r}."
    starts = (at for at in range(len(words), 0, -1) if list(words[at : at + len(extra)]) == list(extra))
    if (start := next(starts, None)) and _takes_text(ctx, words[start - 1]):
        joined = [*words[: start - 1], " ".join(words[start - 1 : start + len(extra)]), *words[start + len(extra) :]]
        return _advice(f"{problem} Text of several words needs quotes.", f"{ctx.command_path} {shlex.join(joined)}")
    if start is None and len(extra) > 1 and _takes_text(ctx, None):
        problem += " Text of several words needs quotes."
    elif len(extra) == 1 and any("--run" in each.opts for each in ctx.command.params):
        problem += f" If that is a run, write --run {shlex.quote(extra[0])}."
    return _with_example(ctx, problem)


@contextmanager
def explaining(ctx: Context) -> Iterator[None]:
    try:
        yield
    except BadParameter as error:
        raise _bad_value(ctx, error) from error
    except TyperException as error:
        # typer exports no class for these. Should it stop naming the option, its own message is shown.
        typed = getattr(error, "option_name", None)
        option = next((each for each in ctx.command.get_params(ctx) if typed in each.opts), None)
        if typed and not option:
            raise _unknown_option(ctx, typed) from error
        if isinstance(option, TyperOption) and not option.is_flag:
            raise UsageError(f"{typed} needs a value: {typed} {placeholder(option)}") from error
        raise _with_example(ctx, error.format_message()) from error


def _bad_value(ctx: Context, error: BadParameter) -> UsageError:
    if not isinstance(parameter := error.param, TyperArgument | TyperOption):
        return _with_example(ctx, error.format_message())
    name = " / ".join(parameter.opts) if isinstance(parameter, TyperOption) else placeholder(parameter)
    if not error.message:
        return _with_example(ctx, f"{name} is missing. {parameter.help or ''}".strip())
    if (source := ctx.get_parameter_source(parameter.name)) and source.name == "ENVIRONMENT":
        name = f"{name}, which {parameter.envvar} sets"
    why = error.message.removeprefix("Value error, ").replace("Input should", "it should").partition(", unable")[0]
    return UsageError(f"Invalid value for {name}: {why.rstrip('.')}.\n{_more(ctx)}")


def _takes_text(ctx: Context, value: str | None) -> bool:
    texts = [each for each in ctx.command.params if each.metavar in (*_FREE_TEXT, "COMMAND")]
    return any(value in (None, ctx.params.get(each.name)) for each in texts)


def _unknown_option(ctx: Context, typed: str) -> UsageError:
    problem = f"{ctx.command_path} has no option {typed}."
    options = [name for each in ctx.command.params if isinstance(each, TyperOption) for name in each.opts]
    if typed in _PRINT:
        return _advice(f"{problem} A headless job takes its prompt with no option.", 'orchestrate exec "PROMPT"')
    if typed == "--run" and any(each.metavar == "RUN" for each in ctx.command.params if "--resume" not in each.opts):
        return _advice(problem, f"{ctx.command_path} RUN")
    synonym = _OPTION_SYNONYMS.get(typed, typed)
    close = [synonym] if synonym.split()[0] in options else get_close_matches(typed, options, 1, 0.7)
    return UsageError(f"{problem}{f' Did you mean {close[0]}?' if close else ''}\n{_more(ctx)}")


def _advice(problem: str, command: str) -> UsageError:
    return UsageError(f"{problem} Try:\n  {command}")


def _with_example(ctx: Context, problem: str) -> UsageError:
    return UsageError(
        "\n".join([problem, *(f"  For example: {line}" for line in examples(ctx.command.help)[:1]), _more(ctx)])
    )


def _more(ctx: Context) -> str:
    return f"  For help: {ctx.command_path} --help"
