"""Programs that run another command, given as their arguments or as a script."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrate.policy.commands.programs.options import NotReadOnlyError, Options
from orchestrate.policy.commands.shell.expansion import Argument
from orchestrate.policy.commands.shell.syntax import quoted


@dataclass(frozen=True)
class _Wrapper:
    options: Options = field(default_factory=Options)
    own_operands: int = 0
    is_harmless: bool = False
    """Whether a rule that allows the command allows it inside this wrapper too."""


_WRAPPERS = {
    "builtin": _Wrapper(is_harmless=True),
    "command": _Wrapper(Options("p"), is_harmless=True),
    "nice": _Wrapper(Options("#n:", "adjustment:"), is_harmless=True),
    "noglob": _Wrapper(is_harmless=True),
    "nohup": _Wrapper(is_harmless=True),
    "stdbuf": _Wrapper(Options("i:o:e:", "input: output: error:"), is_harmless=True),
    "time": _Wrapper(Options("p"), is_harmless=True),
    "timeout": _Wrapper(Options("k:s:v", "kill-after: signal: foreground preserve-status"), 1, is_harmless=True),
    "!": _Wrapper(),
    "{": _Wrapper(),
    "busybox": _Wrapper(),
    "caffeinate": _Wrapper(Options("dimsut:")),
    "chronic": _Wrapper(),
    "chroot": _Wrapper(own_operands=1),
    "coproc": _Wrapper(),
    "doas": _Wrapper(Options("nu:")),
    "env": _Wrapper(Options("iu:v", "ignore-environment unset:")),
    "exec": _Wrapper(Options("cla:")),
    "flock": _Wrapper(Options("sxnouw:E:", "shared exclusive nonblock timeout:"), 1),
    "ionice": _Wrapper(Options("c:n:t")),
    "setsid": _Wrapper(Options("cfw", "fork wait")),
    "strace": _Wrapper(Options("cfqtTvye:o:s:")),
    "sudo": _Wrapper(Options("AbEHknSg:p:u:", "preserve-env:: non-interactive user: group:")),
    "taskset": _Wrapper(Options("ac"), 1),
    "unbuffer": _Wrapper(),
    "xargs": _Wrapper(Options("0a:d:E:I:i::L:n:P:prs:tx", "null no-run-if-empty max-args: max-procs: delimiter:")),
    "xvfb-run": _Wrapper(Options("a")),
}
_RUNNERS = {
    "bundle": "exec",
    "npm": "exec",
    "pdm": "run",
    "pipenv": "run",
    "pnpm": "exec",
    "poetry": "run",
    "uv": "run",
}
_SHELLS = frozenset({"ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "rbash", "sh", "tcsh", "zsh"})
_TAKE_DASH_C = frozenset({"flock", "runuser", "script", "su"})
_WATCH = Options("bcd::egn:tx", "interval: color no-title")
_STANDARD_INPUT = re.compile(r"-$|/+(dev|proc)/")
_MAX_GUESSES = 12


@dataclass(frozen=True)
class Wrapped:
    commands: Sequence[Sequence[Argument]]
    """The command inside or, where the wrapper's own arguments are not understood, each that it might be."""
    is_harmless: bool = False
    doubt: str | None = None


@dataclass(frozen=True)
class Script:
    text: str | None
    """None if it comes from standard input."""
    doubt: str | None = None


def unwrap(program: str, arguments: Sequence[Argument]) -> Wrapped | None:
    texts = [argument.text for argument in arguments]
    if program == "npx":
        return Wrapped(_guesses(arguments) if texts[:1] and texts[0].startswith("-") else [arguments])
    if texts[:1] == [_RUNNERS.get(program)]:
        return Wrapped(_guesses(arguments[1:]) if texts[1:] and texts[1].startswith("-") else [arguments[1:]])
    if program not in _WRAPPERS or (program == "command" and texts[:1] in (["-v"], ["-V"])):
        return None
    wrapper = _WRAPPERS[program]
    unclear = Wrapped(_guesses(arguments), doubt=f"it is not clear which command {quoted(program)} would run")
    try:
        given = wrapper.options.read(texts, stop_at_operand=True)
    except NotReadOnlyError:
        return unclear
    start = len(texts) - len(given.operands) + wrapper.own_operands
    command = list(arguments[start:])
    if not all(argument.is_single for argument in arguments[:start]) or (command and command[0].text.startswith("-")):
        return unclear
    if not command:
        return None
    if program == "xargs":
        marks = [mark or "{}" for mark in given.values("I", "i")]
        for mark in marks:
            command = [Argument(each.text.replace(mark, "{}"), None) if mark in each.text else each for each in command]
        return Wrapped([[*command, Argument("", None, is_single=False)]], is_harmless=not given.options)
    return Wrapped([command], wrapper.is_harmless and all(each.values is not None for each in arguments[:start]))


def _guesses(arguments: Sequence[Argument]) -> list[Sequence[Argument]]:
    starts = [index for index, each in enumerate(arguments[:_MAX_GUESSES]) if not each.text.startswith("-")]
    return [arguments[start:] for start in starts]


def script_of(program: str, arguments: Sequence[Argument]) -> Script | None:
    """The shell script that this command runs, unless it runs none or takes it from a file."""
    if program in _SHELLS:
        return _shell_script(program, arguments)
    if program in ("source", "."):
        return _script_file(program, arguments[0]) if arguments else None
    if program in ("eval", "trap"):
        arguments = arguments[1:] if arguments and arguments[0].text == "--" else arguments
        return _script(program, arguments if program == "eval" else arguments[:1])
    if program == "watch":
        try:
            count = len(_WATCH.read([each.text for each in arguments], stop_at_operand=True).operands)
        except NotReadOnlyError:
            return Script("", "it is not clear which command `watch` would run")
        return _script(program, arguments[len(arguments) - count :])
    option = r"-[a-z]*S|--split-string" if program == "env" else r"-[a-z]*c|--command"
    if program == "env" or program in _TAKE_DASH_C:
        for index, argument in enumerate(arguments):
            if re.fullmatch(option, argument.text):
                return _script(program, arguments[index + 1 : index + 2])
    return None


def _script(program: str, arguments: Sequence[Argument]) -> Script:
    is_known = all(argument.literal is not None for argument in arguments)
    doubt = None if is_known else f"the script that {quoted(program)} would run is known only when it runs"
    return Script(" ".join(each.text if each.values else each.text.strip("\"'") for each in arguments), doubt)


def _shell_script(program: str, arguments: Sequence[Argument]) -> Script | None:
    letters, index = "", 0
    while index < len(arguments) and (option := arguments[index].literal or "").startswith(("-", "+")):
        if option in ("--version", "--help"):
            return None
        short = "" if option.startswith("--") else option
        letters += short
        index += 1 + short.lower().count("o") + (option in ("--rcfile", "--init-file"))
    if "c" in letters:
        return _script(program, arguments[index : index + 1])
    if "s" in letters or index >= len(arguments):
        return Script(None, f"{quoted(program)} would run whatever comes to its standard input")
    return _script_file(program, arguments[index])


def _script_file(program: str, file: Argument) -> Script | None:
    if file.values is None or _STANDARD_INPUT.match(file.values[0]):
        return Script(None, f"the script that {quoted(program)} would run is known only when it runs")
    return None
