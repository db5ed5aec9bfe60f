"""JSON, YAML and TOML from users, read within limits into values that JSON can carry."""

import json
import math
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from orchestrate.errors import UsageError
from orchestrate.text import MB, one_line, read_user_file

MAX_DEPTH = 64
MAX_DIGITS = 400

_TOO_DEEP = f"the nesting is deeper than the limit of {MAX_DEPTH} levels. Flatten it."
_QUOTE_IT = "Put text that holds ': ' or starts with punctuation in quotes."
_PASTING_FIXES = (
    (r"^\s*```", "Remove the Markdown fence (```) around the content."),
    (r"(?m)^(?:<{7}|={7}$|>{7})", "Resolve git's conflict there."),
    ("\xa0", "Replace each no-break space (U+00A0) with an ordinary one."),
    ("[\u201c\u201d]", "Replace curly quotes around text with straight ones."),
)

# The quantifiers are possessive and closing quotes optional, so that no input makes a scan backtrack.
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_JSON_TOKEN = re.compile(rf"(?P<key>(?>{_STRING}))\s*+:|{_STRING}|(?P<open>[\[{{])|(?P<close>[\]}}])")
_JSON_STEP = re.compile(rf"{_JSON_TOKEN.pattern}|,|[\w.+-]++")
_TOML_TEXT = re.compile(
    rf'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{{0,5}}|{_STRING}' r"|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#.*"
)
_TOML_LONG_KEY = re.compile(rf"\.(?:[\w \t-]*+\.){{{MAX_DEPTH - 1}}}")
_TOML_START = re.compile(r"""(?:\s++|#.*+|\[[\w\[\]."' \t-]++)*+(?:[\w.-]++|"[\w .-]*+"|'[\w .-]*+')[ \t]*+=""")
_JSON_START = re.compile(r'\s*+[\[{][\s\[{]*+["\]}\d/]')
_TITLE = re.compile(r"\s*+(?P<title>[^\W\d][^\n:=\[{]*+)$", re.MULTILINE)
_FILLED_LINE = re.compile(r"\S.*+")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
_INTEGER = re.compile(r"[-+]?[0-9]+|(?P<prefixed>0x[0-9a-fA-F]+|0o[0-7]+)")

_YAML_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_YAML_TAG_PREFIX = "tag:yaml.org,2002:"
_YAML_TAGS = {"str", "timestamp", "binary", "int", "float", "bool", "null", "seq", "map", "merge"}


@dataclass(frozen=True, slots=True)
class Spelled:
    """A number or boolean whose value would not give back what was written, such as `1.10`, `007` or `True`."""

    text: str
    value: bool | int | float


class _ContentError(Exception):
    """A cause and its fix, raised where the name of the file is not known."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        self.problem = problem
        self.line = line


def load_data(path: Path, *, max_bytes: int) -> object:
    """Read a JSON, YAML or TOML file. Its extension tells which; failing that, its content does."""
    return plain(parse_spelled(read_user_file(path, max_bytes=max_bytes), path, max_bytes=max_bytes))


def parse_spelled(text: str, path: Path, *, max_bytes: int) -> object:
    """Like `load_data`, for callers that need text as written. Pass each part to `as_written` or `plain`."""
    parsers: dict[str, Callable[[str], object]] = {
        ".json": _json,
        ".toml": _toml,
        **dict.fromkeys((".yaml", ".yml"), lambda text: _yaml(text, max_bytes)),
    }
    return _parse(parsers.get(path.suffix.lower()) or parsers[_guess_suffix(text)], text, str(path))


def parse_json(text: str, source: str, *, first_line: int = 1) -> object:
    """Read one JSON value that starts on `first_line` of the file `source`."""
    return plain(_parse(_json, text, source, first_line))


def json_lines(text: str, source: str, *, most: int, noun: str, shape: str = "") -> Iterator[tuple[int, object]]:
    """The number and the spelled value of each line that is not blank. `shape` is added to a syntax error."""
    if any(islice(_FILLED_LINE.finditer(text), most, None)):
        raise UsageError(f"{source}: it has more {noun} than the limit of {most:,}. Split the file.")
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():  # Files that were joined with `cat` keep a byte order mark each.
                yield number, _parse(_json, line.removeprefix("\ufeff"), source, number)
        except UsageError as error:
            raise UsageError(f"{error} {shape}".rstrip()) from error


def parse_yaml(text: str, source: str, *, first_line: int = 1, max_bytes: int = MB) -> object:
    """Read one YAML 1.2 document that starts on `first_line` of `source`. Aliases may expand it to `max_bytes`."""
    return plain(_parse(lambda text: _yaml(text, max_bytes), text, source, first_line))


def json_line_of(text: str, where: Sequence[str | int]) -> int:
    """The line of the value that these keys and positions lead to, or of the nearest one around it."""
    path: list[str | int] = []
    best, offset = 0, 0
    for token in _JSON_STEP.finditer(text):
        if token["key"]:
            path[-1] = json.loads(token["key"])
        elif token["close"]:
            path.pop()
        elif token[0] == "," and isinstance(path[-1], int):
            path[-1] += 1
        if token[0] not in ",]}" and len(path) > best and path == list(where[: len(path)]):
            best, offset = len(path), token.start()
        if token["open"]:
            path.append(0 if token[0] == "[" else "")
    return _line_at(text, offset)


def plain(value: object) -> object:
    """A copy with each `Spelled` replaced by its value."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.value if isinstance(value, Spelled) else value


def as_written(value: object) -> str | None:
    """The text of a string, number or boolean; None for anything else."""
    if isinstance(value, str):
        return value
    if isinstance(value, Spelled):
        return value.text
    return str(value).lower() if isinstance(value, int | float) else None


def _guess_suffix(text: str) -> str:
    if _TOML_START.match(text):
        return ".toml"
    return ".json" if _JSON_START.match(text) else ".yaml"


def _parse(parser: Callable[[str], object], text: str, source: str, first_line: int = 1) -> object:
    try:
        return _portable(parser(text), depth=0)
    except _ContentError as error:
        place = source if error.line is None else f"{source}, line {first_line + error.line - 1}"
        raise UsageError(f"{place}: {error.problem}") from error


def _portable(value: Any, depth: int) -> object:
    """Check the depth and replace what JSON cannot carry. Lists change in place, since they can be huge."""
    if isinstance(value, str):
        return _whole_characters(value)
    if isinstance(value, dict | list) and depth == MAX_DEPTH:
        raise _ContentError(_TOO_DEEP)
    if isinstance(value, dict):
        return _mapping([(_whole_characters(key), _portable(item, depth + 1)) for key, item in value.items()])
    if isinstance(value, list):
        for index, item in enumerate(value):
            value[index] = _portable(item, depth + 1)
        return value
    if isinstance(value, int) and value.bit_length() > 4 * MAX_DIGITS:
        return hex(value)  # Python refuses to print the longest numbers in decimal.
    return value.isoformat() if hasattr(value, "isoformat") else value


def _whole_characters(text: str) -> str:
    """Join escaped surrogate pairs, which YAML leaves apart, and replace lone ones."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _mapping(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise _ContentError(_repeated(key))
        mapping[key] = value
    return mapping


def _repeated(key: str) -> str:
    return f"the key {one_line(key)!r} appears twice. Remove or rename one."


def _number(text: str) -> object:
    """The number that `text` spells, or `text` itself if it spells none that JSON can carry."""
    value: int | float
    if len(text) > MAX_DIGITS:
        return text
    if integer := _INTEGER.fullmatch(text):
        value = int(text, 0 if integer["prefixed"] else 10)
    elif not _DECIMAL.fullmatch(text) or math.isinf(value := float(text)):
        return text
    return value if str(value) == text else Spelled(text, value)


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _syntax_error(text: str, line: int, cause: str, usual_fix: str) -> _ContentError:
    """Parsers describe the marks of pasted text badly, so look for those where the parser stopped."""
    if found := _TITLE.match(text):
        problem = f"{one_line(found['title'], 40)!r} reads as a title, which this format does not have. Remove it."
        return _ContentError(f"{one_line(cause, 200)}. {problem}", _line_at(text, found.start("title")))
    nearby = "\n".join(text.split("\n", line)[max(line - 2, 0) : line])
    fixes = [fix for mark, fix in _PASTING_FIXES if re.search(mark, nearby)]
    return _ContentError(f"{one_line(cause, 200)}. {' '.join([*fixes, usual_fix])}", line)


def _json(text: str) -> object:
    try:
        return json.loads(text, object_pairs_hook=_mapping, parse_int=_number, parse_float=_number, parse_constant=str)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        fix = _json_fix(text, error.pos)
        raise _syntax_error(text, error.lineno, f"invalid JSON at column {error.colno}: {cause}", fix) from error
    except RecursionError:
        raise _locate_json_error(text) or _ContentError(_TOO_DEEP) from None
    except _ContentError as error:
        raise _locate_json_error(text) or error from None


def _json_fix(text: str, offset: int) -> str:
    before, after = text[:offset].rstrip(), text[offset:].strip()
    if not after:
        return "It ends too early: add what is missing." if before else "It is empty: add the content."
    if re.match(r".?,\s*[\]}]", before[-1:] + after):
        return "Remove the comma before the closing bracket."
    if after.startswith(("//", "/*", "#")):
        return "Remove the comment: JSON has none."
    return "Check the commas, brackets, backslashes and double quotes there."


def _locate_json_error(text: str) -> _ContentError | None:
    """The first repeated key or level too many, with the line that the parser does not report."""
    levels: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        if token["open"]:
            levels.append(set())
            if len(levels) > MAX_DEPTH:
                return _ContentError(_TOO_DEEP, _line_at(text, token.start()))
        elif token["close"]:
            levels.pop()
        elif token["key"]:
            if (key := json.loads(token["key"])) in levels[-1]:
                return _ContentError(_repeated(key), _line_at(text, token.start()))
            levels[-1].add(key)
    return None


def _toml(text: str) -> object:
    # The parser takes quadratic time and memory on a long dotted key, so that is refused first.
    bare = _TOML_TEXT.sub(lambda match: "\n" * match[0].count("\n"), text)
    if long_key := _TOML_LONG_KEY.search(bare):
        raise _ContentError(_TOO_DEEP, _line_at(bare, long_key.start()))
    try:
        return tomllib.loads(text, parse_float=lambda written: _number(written.replace("_", "")))
    except RecursionError:
        raise _ContentError(_TOO_DEEP) from None
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).rpartition(" (at ")
        line = int(found[1]) if (found := re.match(r"line (\d+)", place)) else _line_at(text, len(text.rstrip()))
        fix = "Put text in quotes, close every bracket and give each key once."
        raise _syntax_error(text, line, f"invalid TOML: {cause}", fix) from error
    except ValueError as error:
        raise _ContentError("a number has too many digits. Put it in quotes.") from error


def _yaml(text: str, max_bytes: int) -> object:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    try:
        return _YamlBuilder(YAML(typ="safe", pure=True).parse(text), len(text), max_bytes).document()
    except MarkedYAMLError as error:
        line, start = error.problem_mark.line + 1, error.context_mark
        # An unclosed quote or key is noticed late; the place to look is where it began.
        if start and "scanning" in (error.context or ""):
            line = start.line + 1
        cause = " ".join(filter(None, ["invalid YAML:", error.problem, error.context]))
        raise _syntax_error(text, line, cause, f"Indent evenly, with spaces and no tabs. {_QUOTE_IT}") from error
    except ReaderError as error:
        problem = f"YAML does not allow the character U+{error.character:04X}. Remove it, or save the file as UTF-8."
        raise _ContentError(problem, _line_at(text, error.position)) from error
    except (AssertionError, OverflowError, ValueError) as error:
        raise _ContentError("invalid YAML: a \\U escape or the %YAML version is out of range. Correct it.") from error


class _YamlBuilder:
    """Builds values from the parser's events, so that a limit stops the reading as soon as it is passed."""

    def __init__(self, events: Iterator[Any], text_size: int, max_bytes: int) -> None:
        self._events = events
        self._max_bytes = max_bytes
        self._expanded_size = text_size
        self._built_size = 0
        self._anchors: dict[str, tuple[object, int] | None] = {}
        """Each anchor's value and size; None while it is still being read."""

    def document(self) -> object:
        result = None
        for event in self._events:
            if _kind(event) == "DocumentStart" and (value := self._value(next(self._events), 0)) is not None:
                if result is not None:
                    raise _refusal(event, "a second YAML document starts here. Remove the '---' or split the file.")
                result = value
        return result

    def _value(self, event: Any, depth: int) -> object:
        kind = _kind(event)
        if kind == "Alias":
            return self._alias(event)
        if event.tag is not None and event.tag.removeprefix(_YAML_TAG_PREFIX) not in _YAML_TAGS:
            raise _refusal(event, f"the YAML tag {one_line(event.tag)!r} is not supported. {_QUOTE_IT}")
        if event.anchor:
            self._anchors[event.anchor] = None
        size_before = self._built_size
        self._built_size += 2
        value: object
        if kind == "Scalar":
            self._built_size += len(event.value.encode(errors="replace"))
            value = _yaml_scalar(event)
        elif depth == MAX_DEPTH:
            raise _refusal(event, _TOO_DEEP)
        elif kind == "SequenceStart":
            value = [self._value(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._built_size - size_before
        return value

    def _children(self) -> Iterator[Any]:
        while not _kind(event := next(self._events)).endswith("End"):
            yield event

    def _alias(self, event: Any) -> object:
        name = f"the alias {one_line('*' + event.anchor)!r}"
        if event.anchor not in self._anchors:
            raise _refusal(event, f"{name} has no anchor above it. Add one, or put the text in quotes.")
        if (anchored := self._anchors[event.anchor]) is None:
            raise _refusal(event, f"{name} is recursive: it is inside its own anchor. Remove it.")
        value, size = anchored
        self._built_size += size
        self._expanded_size += size
        if self._expanded_size > self._max_bytes:
            limit = f"the limit of {self._max_bytes / MB:.3g} MB"
            raise _refusal(event, f"aliases expand the YAML beyond {limit}. Use fewer or smaller ones.")
        return value

    def _mapping(self, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] | None = None
        for event in self._children():
            built_key = self._value(event, depth)
            is_scalar = _kind(event) == "Scalar"
            key = event.value if is_scalar else as_written(built_key)
            if key is None:
                raise _refusal(event, f"a key must be text. {_QUOTE_IT}")
            is_merge = key == "<<" and is_scalar and not event.style
            if merged is not None if is_merge else key in own:
                raise _refusal(event, _repeated(key))
            value = self._value(next(self._events), depth)
            if is_merge:
                merged = _merge(event, value if isinstance(value, list) else [value])
            else:
                own[key] = value
        return merged | own if merged else own


def _merge(event: Any, sources: list[object]) -> dict[str, object]:
    merged: dict[str, object] = {}
    for source in reversed(sources):
        if not isinstance(source, dict):
            raise _refusal(event, "'<<' can merge only mappings. Give it an alias of one, or a list of them.")
        merged |= source
    return merged


def _yaml_scalar(event: Any) -> object:
    text: str = event.value
    is_typed = event.tag.endswith(("int", "float", "bool", "null")) if event.tag else not event.style
    if not is_typed:
        return text
    if text not in _YAML_WORDS:
        return _number(text)
    value = _YAML_WORDS[text]
    return None if value is None else Spelled(text, value)


def _kind(event: Any) -> str:
    """By name, so that the event classes need not be imported with this module."""
    return type(event).__name__.removesuffix("Event")


def _refusal(event: Any, problem: str) -> _ContentError:
    return _ContentError(problem, event.start_mark.line + 1)
