"""The commands that bash carries out itself. Some take a variable's name, and a name like `a[$(…)]` runs a command."""

import re
from collections.abc import Sequence

from orchestrate.policy.commands.programs.options import NotReadOnlyError, Options, Reading
from orchestrate.policy.commands.shell import variables
from orchestrate.policy.commands.shell.expansion import Argument, all_values

DECLARE = frozenset({"declare", "export", "local", "readonly", "typeset"})
SET_VARIABLES = DECLARE | {"getopts", "let", "mapfile", "readarray", "read", "source", ".", "unset", "wait"}
CHANGE_MEANINGS = frozenset({"alias", "enable", "hash", "shopt"})
"""After these, later commands may not be what they seem."""
TAKE_NAMES = SET_VARIABLES | {"printf", "test", "[", "[["}

_IGNORE_ARGUMENTS = frozenset({":", "echo", "false", "true"})
_TAKE_A_NUMBER = frozenset({"break", "continue", "exit"})
_READ = Options("rsd:n:")
_STRICT_MODE = re.compile(r"([-+][eux]+ |[-+][eux]*o (pipefail|errexit|nounset|xtrace) )+")
_FILE_TEST = re.compile(r"-[bcdefghkprsuwxGLNOS]")
_NUMBER_TESTS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_TEXT_TESTS = ("=", "==", "!=", "<", ">", "=~")
_CONNECTIVES = ("&&", "||", "(", ")", "!")


def hides_command(text: str) -> bool:
    return bool(re.search(r"\$\(|`", text.partition("[")[2]))


def reading(name: str, arguments: Sequence[Argument]) -> Reading | None:
    """None if this is not a builtin that can be read-only. Unlike programs, some are so with unknown arguments."""
    if name in _IGNORE_ARGUMENTS:
        return Reading()
    if name == "printf":
        if not arguments or (form := arguments[0].literal) is None or re.search(r"^-[^-]|%[^%a-zA-Z]*[hjlLtz]*n", form):
            raise NotReadOnlyError  # `-v` and `%n` set a variable.
        return Reading()
    if name in ("test", "[", "[["):
        return _test(arguments if name == "test" else arguments[:-1], evaluates_numbers=name == "[[")
    words = all_values(arguments)
    if words is None or not _is_harmless(name, words):
        return None
    return Reading()


def _is_harmless(name: str, words: list[str]) -> bool:
    if name in _TAKE_A_NUMBER:
        return all(word.isdecimal() for word in words)
    if name == "set":
        return bool(_STRICT_MODE.fullmatch(" ".join(words) + " "))
    if name == "read":
        return all(map(variables.is_local, _READ.read(words, stop_at_operand=True).operands))
    if name == "command":
        return words[:1] in (["-v"], ["-V"])
    return name in ("pwd", "type")


def names_read(arguments: Sequence[Argument]) -> list[str]:
    """The variables that a harmless `read` sets."""
    return _READ.read(all_values(arguments) or [], stop_at_operand=True).operands or ["REPLY"]


def _test(arguments: Sequence[Argument], evaluates_numbers: bool) -> Reading:
    clauses: list[list[Argument]] = [[]]
    is_known = all(argument.literal is not None for argument in arguments)
    for argument in arguments:
        if argument.literal in _CONNECTIVES or argument.literal in ("-a", "-o"):
            clauses.append([])
        else:
            clauses[-1].append(argument)
    # In a longer expression, an unknown word could be an operator.
    if not is_known and (len(clauses) > 1 or not all(argument.is_single for argument in arguments)):
        raise NotReadOnlyError
    return Reading([path for clause in clauses for path in _tested_paths(clause, evaluates_numbers)])


def _tested_paths(clause: list[Argument], evaluates_numbers: bool) -> list[str]:
    match [argument.literal for argument in clause]:
        case words if "-v" in words or "-R" in words:
            pass
        case [] | [_] | ["-n" | "-z", _]:
            return []
        case [str(operator), str(path)] if _FILE_TEST.fullmatch(operator):
            return [path]
        case [_, operator, _] if operator in _TEXT_TESTS:
            return []
        case [left, operator, right] if operator in _NUMBER_TESTS:
            if not evaluates_numbers or all((side or "").isdecimal() for side in (left, right)):
                return []
        case [str(left), "-nt" | "-ot" | "-ef", str(right)]:
            return [left, right]
    raise NotReadOnlyError
