"""find, whose expression can delete files, write them and run commands."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from orchestrate.policy.commands.programs.options import NotReadOnlyError, Reading
from orchestrate.policy.commands.shell.expansion import Argument

_ALONE = re.compile(
    r"[()!,]|-(a|and|o|or|not|print|print0|ls|prune|quit|depth|xdev|mount|empty|true|false|readable|writable|executable)"
)
_WITH_VALUE = re.compile(
    r"-(i?name|i?path|i?wholename|i?regex|i?lname|regextype|x?type|m(ax|in)depth|size|perm|user|group|links|inum"
    r"|[acm](time|min)|newer|newermt|printf)"
)
_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_SPARES_NOTHING = re.compile(r"-(delete|depth|xdev|mount|print|mindepth|type)|[0-9]+|f")


def _split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The folders where it starts, and its expression."""
    words = words[1:] if words and words[0] in ("-H", "-P") else words
    starts = list(takewhile(lambda word: not word.startswith("-") and word not in ("(", "!"), words))
    return starts or ["."], list(words[len(starts) :])


def reading(words: Sequence[str]) -> Reading:
    starts, expression = _split(words)
    compared = []
    rest = iter(expression)
    for word in rest:
        if _WITH_VALUE.fullmatch(word):
            value = next(rest, "")
            compared += [value] if word == "-newer" else []
        elif not _ALONE.fullmatch(word):
            raise NotReadOnlyError
    return Reading([*starts, *compared])


def emptied(words: Sequence[str]) -> list[str]:
    """The folders in which it deletes every file."""
    starts, expression = _split(words)
    return starts if "-delete" in expression and all(map(_SPARES_NOTHING.fullmatch, expression)) else []


def commands(arguments: Sequence[Argument]) -> Iterator[list[Argument]]:
    rest = iter(arguments)
    for argument in rest:
        if argument.text in _RUNS:
            command: list[Argument] = []
            for each in rest:
                if each.text == ";" or (each.text == "+" and command and command[-1].text == "{}"):
                    break
                command.append(Argument(each.text, None) if "{}" in each.text else each)
            yield command
