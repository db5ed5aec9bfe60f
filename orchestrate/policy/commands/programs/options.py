"""A program's options, read from a list of those that are known to be harmless."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property


class NotReadOnlyError(Exception):
    """The arguments are not among those known to only read."""


@dataclass(frozen=True)
class Reading:
    """What a read-only program looks at, spelled as in its arguments."""

    paths: Sequence[str] = ()
    searched: Sequence[str] = ()
    """Paths under which, if they are folders, it reads every file."""
    follows_links: bool = False
    """While it searches."""


@dataclass
class ParsedOptions:
    options: list[tuple[str, str]] = field(default_factory=list)
    """Names without their dashes, and values."""
    operands: list[str] = field(default_factory=list)

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]


@dataclass(frozen=True)
class Options:
    """As for getopt: `:` after a name means that it takes a value, and `::` that it may have one attached.

    Abbreviations of long options are not known, so `--out` cannot pass for anything.
    """

    short: str = ""
    """A `#` admits a number, as in `head -5`."""
    long: str = ""

    @cached_property
    def _colons(self) -> dict[str, str]:
        short = {f"-{name}": colons for name, colons in re.findall(r"([^:])(:*)", self.short)}
        return short | {f"--{name}": colons for name, colons in re.findall(r"([^:\s]+)(:*)", self.long)}

    def needs_value(self, flag: str) -> bool:
        return self._colons[flag] == ":"

    def read(self, words: Sequence[str], *, stop_at_operand: bool = False) -> ParsedOptions:
        given, rest = ParsedOptions(), list(reversed(words))
        while rest:
            word = rest.pop()
            if word == "--":
                break
            if word.startswith("--"):
                self._read_long(word, rest, given)
            elif word.startswith("-") and word != "-":
                self._read_short(word, rest, given)
            else:
                given.operands.append(word)
                if stop_at_operand:
                    break
        given.operands += reversed(rest)
        return given

    def _read_long(self, word: str, rest: list[str], given: ParsedOptions) -> None:
        name, equals, value = word.partition("=")
        colons = self._colons.get(name)
        if colons is None or (equals and not colons):
            raise NotReadOnlyError
        given.options.append((name[2:], _next_value(rest) if colons == ":" and not equals else value))

    def _read_short(self, word: str, rest: list[str], given: ParsedOptions) -> None:
        for index, letter in enumerate(word[1:], start=2):
            colons = self._colons.get(f"-{letter}", self._colons.get("-#") if letter in "0123456789" else None)
            if colons is None or letter == "#":
                raise NotReadOnlyError
            if colons:
                given.options.append((letter, word[index:] or (_next_value(rest) if colons == ":" else "")))
                return
            given.options.append((letter, ""))


def _next_value(rest: list[str]) -> str:
    # Where another version of the program takes no value, this would be an option that nobody has looked at.
    if not rest or re.match(r"--?[A-Za-z-]", rest[-1]):
        raise NotReadOnlyError
    return rest.pop()
