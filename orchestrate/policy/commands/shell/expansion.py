"""From a word as written to the arguments that a program gets: braces, `~`, variables, splitting and globs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrate.policy.commands.shell import disk, variables
from orchestrate.policy.commands.shell.limits import MAX_VALUES, StepBudget
from orchestrate.policy.commands.shell.syntax import Computed, Piece, Text, Variable, Word, quoted

_INERT, _SEAM = "\0", "\1"
_BRACES = re.compile(r"\{([^{}]*)\}")
_RANGE = re.compile(r"(0|[1-9][0-9]{0,8})\.\.(0|[1-9][0-9]{0,8})")
_SIMPLE_BRACKETS = re.compile(r"\[!?[\w.-]+\]", re.ASCII)
_TILDE_IN_ASSIGNMENT = re.compile(r"\w+\+?=(.*:)?~", re.DOTALL)


@dataclass(frozen=True)
class Argument:
    text: str
    """Without quotes, and with a glob left as it is. If it is unknown, as written."""
    values: tuple[str, ...] | None
    """What the program gets, or None if that is known only when it runs."""
    is_glob: bool = False
    is_single: bool = True
    """Whether it is sure to be exactly one argument."""

    @property
    def literal(self) -> str | None:
        return None if self.values is None or self.is_glob else self.text


def literal(text: str) -> Argument:
    return Argument(text, (text,))


def all_values(arguments: Sequence[Argument]) -> list[str] | None:
    if any(argument.values is None for argument in arguments):
        return None
    return [value for argument in arguments for value in argument.values or ()]


@dataclass(frozen=True)
class _Marked:
    """Text, and a mask as long that keeps only those characters which can still mean something to the shell.

    A NUL in the text takes no room. It stands where quotes or a variable began, which may have been empty.
    """

    text: str
    mask: str

    def __getitem__(self, span: slice) -> "_Marked":
        return _Marked(self.text[span], self.mask[span])

    def __add__(self, other: "_Marked") -> "_Marked":
        return _Marked(self.text + other.text, self.mask + other.mask)

    @property
    def plain(self) -> str:
        return self.text.replace("\0", "")


def _inert(text: str) -> _Marked:
    return _Marked("\0" + text, _INERT * (len(text) + 1))


class _UnusualBracesError(Exception):
    pass


@dataclass(frozen=True)
class Expander:
    folder: Path | None
    variables: Mapping[str, str | None]
    """Those that the script has set, with None for a value that is not known."""
    budget: StepBudget
    doubts: list[str]

    def shows_environment(self, word: Word) -> bool:
        names = (piece.name for piece in word.pieces if isinstance(piece, Variable))
        return any(name not in self.variables and not variables.is_public(name) for name in names)

    def value(self, word: Word) -> str | None:
        """As in an assignment or a heredoc, where nothing is split or matched."""
        marked = self._mark(word, splits=False)
        if marked is None or ":~" in marked.mask:
            return None
        marked = self._with_home(marked)
        return None if marked is None else marked.plain

    def arguments(self, word: Word) -> list[Argument]:
        if len(word.pieces) == 1 and isinstance(pipe := word.pieces[0], Computed) and pipe.is_pipe:
            return [Argument(word.written, ("/dev/stdin",))]  # Like it, a pipe that another part fills.
        is_single = all(stays_single(piece) for piece in word.pieces)
        unknown = [Argument(word.written, None, is_single=is_single)]
        try:
            if (marked := self._mark(word, splits=True)) is None:
                self._braces(_joined([_mark_text(p) if isinstance(p, Text) else _inert("") for p in word.pieces]))
                return unknown
            alternatives = [self._with_home(each) for each in self._braces(marked)]
        except _UnusualBracesError:
            self.doubts.append(f"the braces in {quoted(word.written)} are nested, unusual or too many")
            return unknown
        if None in alternatives:
            return unknown
        fields = [each[slice(*m.span())] for each in alternatives if each for m in re.finditer(r"[^ \t\n]+", each.mask)]
        self.budget.spend(len(fields))
        return [self._matched(field) for field in fields if field.plain or _INERT in field.mask]

    def _mark(self, word: Word, splits: bool) -> _Marked | None:
        marked = []
        for piece in word.pieces:
            if isinstance(piece, Text):
                marked.append(_mark_text(piece))
            elif isinstance(piece, Computed) or (value := self._look_up(piece)) is None:
                return None
            elif piece.is_quoted or not splits:
                marked.append(_inert(value))
            elif "\\" in value or "IFS" in self.variables:
                return None
            else:
                marked.append(_Marked(f"\0{value}\0", _SEAM + re.sub(r"[^ \t\n*?[\]]", _INERT, value) + _SEAM))
            self.budget.spend(len(marked[-1].text) // 200)
        return _joined(marked)

    def _look_up(self, variable: Variable) -> str | None:
        if variable.is_edited:
            return None
        if variable.name == "PWD" and "PWD" not in self.variables:
            return str(self.folder) if self.folder else None
        return self.variables.get(variable.name)

    def _braces(self, word: _Marked) -> list[_Marked]:
        if "{" not in word.mask or not re.search(r",|\.\.", word.text):
            return [word]
        if re.search(r"[{}]", _BRACES.sub("", word.mask)):
            raise _UnusualBracesError
        results, done = [word[:0]], 0
        for group in _BRACES.finditer(word.mask):
            choices = _choices(word[group.start() + 1 : group.end() - 1]) or [word[slice(*group.span())]]
            # Braces are expanded first, so `$a{b,c}` names other variables than it seems to.
            joins_name = len(choices) > 1 and re.search(rf"{_SEAM}[,{{}}]", word.mask)
            if joins_name or len(results) * len(choices) > MAX_VALUES:
                raise _UnusualBracesError
            self.budget.spend(len(results) * len(choices) * (1 + len(word.text) // 200))
            results = [result + word[done : group.start()] + choice for result in results for choice in choices]
            done = group.end()
        return [result + word[done:] for result in results]

    def _with_home(self, word: _Marked) -> _Marked | None:
        if "~" in word.mask and _TILDE_IN_ASSIGNMENT.match(word.mask):
            return None
        if not word.mask.startswith("~"):
            return word
        home = self.variables.get("HOME")
        return _inert(home) + word[1:] if home is not None and word.mask[1:2] in ("", "/") else None

    def _matched(self, field: _Marked) -> Argument:
        text = field.plain
        if not re.search(r"[*?]", field.mask) and "]" not in field.mask.partition("[")[2]:
            return literal(text)
        matches = None
        if "[" not in _SIMPLE_BRACKETS.sub("", field.mask) and (self.folder or text.startswith("/")):
            pairs = zip(field.text, field.mask, strict=True)
            pattern = "".join(f"[{c}]" if c in "*?[" and mask == _INERT else c for c, mask in pairs if c != "\0")
            matches = disk.glob(pattern, self.folder or Path("/"), self.budget)
        return Argument(text, None if matches is None else tuple(matches or [text]), is_glob=True, is_single=False)


def _mark_text(piece: Text) -> _Marked:
    return _inert(piece.text) if piece.is_quoted else _Marked(piece.text, piece.text)


def _joined(pieces: list[_Marked]) -> _Marked:
    return _Marked("".join(piece.text for piece in pieces), "".join(piece.mask for piece in pieces))


def stays_single(piece: Piece) -> bool:
    if isinstance(piece, Text):
        return piece.is_quoted or not re.search(r"[*?[{]", piece.text)
    return piece.is_quoted and not (isinstance(piece, Variable) and "@" in piece.name)


def _choices(inside: _Marked) -> list[_Marked]:
    """What one pair of braces stands for. Nothing, if they are just characters."""
    if "," in inside.mask:
        return [inside[slice(*match.span(1))] for match in re.finditer(r"([^,]*),", inside.mask + ",")]
    if ".." not in inside.mask:
        return []
    # A range of letters can hold a backslash or a backtick, which bash then obeys.
    if not (ends := _RANGE.fullmatch(inside.mask)) or not 0 <= int(ends[2]) - int(ends[1]) < MAX_VALUES:
        raise _UnusualBracesError
    return [_Marked(str(number), str(number)) for number in range(int(ends[1]), int(ends[2]) + 1)]
