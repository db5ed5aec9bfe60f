"""A skill's text with its placeholders filled in.

The text is cut into prose and shell commands first, and each piece is filled in once. So a value can become neither a
command nor another placeholder.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from orchestrate.errors import OrchestrateError

_INSERTION = re.compile(
    r"(?<![^\s(\[\"'*=:])!`(?P<line>[^`\n]++)`|^ *+```! *+\n(?P<block>(?>(?! *```).*+\n)++) *+```", re.M
)
_PLACEHOLDER = re.compile(
    r"(?P<escape>\\)?\$(?:ARGUMENTS\[(?P<index>[0-9]{1,4})\]|\{(?P<variable>\w+)\}|(?P<word>\w++))", re.ASCII
)
_INERT = re.compile(r"[\w@%+=:,./ -]*")
# With any of these, quoting may not mean what it seems to, or the text is read by a second shell or interpreter.
_INTRICATE = re.compile(
    r"[`\\#]|<<|\(\(|\[\[|\$(?![A-Za-z_]\w*+(?![\[\0]))"
    r"|\b(?:eval|(?:ba|z|da|k|fi|c)?sh|ssh|su|xargs|watch|trap|let|declare|typeset|local|[gm]?awk|sed)\b(?<!\.sh)"
    r"|\b(?:python[\d.]*|node|perl|ruby|php|env)\b[^|;&\n]{0,200}?\s-\w*[ceprS]\b"
)
_GAP = "\0"


class UnsafeValueError(OrchestrateError):
    pass


@dataclass(frozen=True)
class Piece:
    text: str
    is_command: bool = False


def pieces_of(body: str) -> Iterator[Piece]:
    start = 0
    for match in _INSERTION.finditer(body) if "!" in body else ():
        yield Piece(body[start : match.start()])
        yield Piece((match["line"] or match["block"]).strip(), is_command=True)
        start = match.end()
    yield Piece(body[start:])


def commands_in(body: str) -> list[str]:
    return [piece.text for piece in pieces_of(body) if piece.is_command]


@dataclass(frozen=True)
class Values:
    arguments: str
    names: Sequence[str]
    variables: Mapping[str, str]

    def are_used_in(self, body: str) -> bool:
        """Whether any placeholder takes arguments."""
        found = (match for match in _PLACEHOLDER.finditer(body) if not (match["escape"] or match["variable"]))
        return any(self._value(match) is not None for match in found)

    def in_prose(self, text: str) -> str:
        def fill(match: re.Match[str]) -> str:
            value = self._value(match)
            if match["escape"]:
                return match[0][1:] if value is not None or (match["word"] or "").isdigit() else match[0]
            return match[0] if value is None else value

        return _PLACEHOLDER.sub(fill, text)

    def in_command(self, command: str) -> str:
        """Each value arrives as data, quoted for its place. Raises `UnsafeValueError` if that cannot be made sure."""
        gaps: list[tuple[str, Sequence[str]]] = []

        def mark(match: re.Match[str]) -> str:
            if match["escape"] and _quote_after(match.string[: match.start()], "") == "'":
                return self.in_prose(match[0])  # Elsewhere the shell takes the backslash away.
            if match["escape"] or (value := self._value(match)) is None:
                return match[0]
            gaps.append((value, self._words if match["word"] == "ARGUMENTS" else [value] * bool(value)))
            return _GAP

        marked = _PLACEHOLDER.sub(mark, command.replace(_GAP, ""))
        is_intricate, quote = _INTRICATE.search(marked), ""
        *before, last = marked.split(_GAP)
        parts = []
        for text, (value, words) in zip(before, gaps, strict=True):
            quote = _quote_after(text, quote)
            if not is_intricate:
                parts += [text, _quoted(value, quote) if quote else shlex.join(words)]
            elif _INERT.fullmatch(value):
                parts += [text, value]
            else:
                raise UnsafeValueError("an argument holds characters that this command might take for shell syntax.")
        return "".join([*parts, last])

    @cached_property
    def _words(self) -> list[str]:
        lexer = shlex.shlex(self.arguments, posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
        try:
            return list(lexer)
        except ValueError:  # An apostrophe.
            return self.arguments.split()

    def _value(self, match: re.Match[str]) -> str | None:
        """None leaves it as written: `$5` may be a price."""
        word, words = match["word"] or match["index"], self._words
        if word is None:
            return self.variables.get(match["variable"])
        if word == "ARGUMENTS":
            return self.arguments
        if word in self.names:
            return next(iter(words[self.names.index(word) :]), "")
        return words[int(word)] if word.isdigit() and len(word) <= 4 and int(word) < len(words) else None


def _quote_after(text: str, quote: str) -> str:
    """The quotation mark that is open at the end of the text."""
    for mark in re.findall("['\"]", text):
        quote = mark if not quote else "" if mark == quote else quote
    return quote


def _quoted(value: str, quote: str) -> str:
    return value if _INERT.fullmatch(value) else f"{quote}{shlex.quote(value)}{quote}"
