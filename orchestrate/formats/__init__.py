"""JSON, YAML and TOML from users, read within limits into values that JSON can carry.

Libraries do the parsing. The code here adds what docs/plans.md promises and they lack: an id such as `1.10` stays as
written, a repeated key is an error with its line, and a file past a limit is refused quickly.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from orchestrate.errors import UsageError
from orchestrate.text import MB, line_at, one_line, read_user_file

MAX_DEPTH = 64
MAX_DIGITS = 400
MAX_VALUES = 2_500_000
"""Keys count too. Reading takes time for each, and a file within its size could hold many more."""

TOO_DEEP = f"the nesting is deeper than the limit of {MAX_DEPTH} levels. Flatten it."
_PASTING_FIXES = (
    (r"^\s*```", "Remove the Markdown fence (```) around the content."),
    (r"(?m)^(?:<{7}|={7}$|>{7})", "Resolve git's conflict there."),
    ("\xa0", "Replace each no-break space (U+00A0) with an ordinary one."),
    ("[\u201c\u201d]", "Replace curly quotes around text with straight ones."),
)
_TITLE = re.compile(r"\s*+(?P<title>[^\W\d][^\n:=\[{]*+)$", re.MULTILINE)
_DECIMAL = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
_INTEGER = re.compile(r"[-+]?[0-9]+|(?P<prefixed>0x[0-9a-fA-F]+|0o[0-7]+)")

# The quantifiers are possessive and closing quotes optional, so that no input makes a scan backtrack.
_STRING = r'"(?>[^"\\\n]++|\\.)*+"?'
_JSON_TEXT = re.compile(_STRING)
_JSON_TOKEN = re.compile(rf"(?P<key>(?>{_STRING}))\s*+:|{_STRING}|(?P<open>[\[{{])|(?P<close>[\]}}])")
_JSON_STEP = re.compile(rf"{_JSON_TOKEN.pattern}|,|[\w.+-]++")
_TOML_TEXT = re.compile(
    rf'"""(?>[^"\\]++|\\[\s\S]|"(?!""))*+"{{0,5}}|{_STRING}' r"|'''(?>[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#.*"
)
_TOML_LONG_KEY = re.compile(rf"\.(?:[\w \t-]*+\.){{{MAX_DEPTH - 1}}}")
_TOML_START = re.compile(r"""(?>\s++|#.*+|\[[\w\[\]."' \t-]++)*+(?:[\w.-]++|"[\w .-]*+"|'[\w .-]*+')[ \t]*+=""")
_JSON_START = re.compile(r'\s*+[\[{][\s\[{]*+["\]}\d/]')
_FILLED_LINE = re.compile(r"\S.*+")


@dataclass(frozen=True, slots=True)
class Spelled:
    """A number or boolean whose value would not give back what was written, such as `1.10`, `007` or `True`."""

    text: str
    value: bool | int | float


class ContentError(Exception):
    """A cause and its fix, raised where the name of the file is not known."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        self.problem = problem
        self.line = line


def as_written(value: object) -> str | None:
    """The text of a string, number or boolean; None for anything else."""
    if isinstance(value, str):
        return value
    if isinstance(value, Spelled):
        return value.text
    return str(value).lower() if isinstance(value, int | float) else None


def check_value_count(count: int) -> None:
    if count > MAX_VALUES:
        raise ContentError(f"it has more keys and values than the limit of {MAX_VALUES:,}. Split the file.")


def repeated_key(key: str) -> str:
    return f"the key {one_line(key)!r} appears twice. Remove or rename one."


def number_from(text: str) -> object:
    """The number that `text` spells, or `text` itself if it spells none that JSON can carry."""
    value: int | float
    if len(text) > MAX_DIGITS or text[:1].isalpha():
        return text
    if integer := _INTEGER.fullmatch(text):
        value = int(text, 0 if integer["prefixed"] else 10)
    elif not _DECIMAL.fullmatch(text) or math.isinf(value := float(text)):
        return text
    return value if str(value) == text else Spelled(text, value)


def syntax_error(text: str, line: int, cause: str, usual_fix: str) -> ContentError:
    """Parsers describe the marks of pasted text badly, so look for those where the parser stopped."""
    if found := _TITLE.match(text):
        problem = f"{one_line(found['title'], 40)!r} reads as a title, which this format does not have. Remove it."
        return ContentError(f"{one_line(cause, 200)}. {problem}", line_at(text, found.start("title")))
    nearby = "\n".join(text.split("\n", line)[max(line - 2, 0) : line])
    fixes = [fix for mark, fix in _PASTING_FIXES if re.search(mark, nearby)]
    return ContentError(f"{one_line(cause, 200)}. {' '.join([*fixes, usual_fix])}", line)


def load_data(path: Path, *, max_bytes: int) -> object:
    """Read a JSON, YAML or TOML file. Its extension tells which; failing that, its content does."""
    return plain(parse_spelled(read_user_file(path, max_bytes=max_bytes), path, max_bytes=max_bytes))


def parse_spelled(text: str, path: Path, *, max_bytes: int) -> object:
    """Like `load_data`, for callers that need text as written. Pass each part to `as_written` or `plain`."""
    parsers: dict[str, Callable[[str], object]] = {
        ".json": _json,
        ".toml": _toml,
        **dict.fromkeys((".yaml", ".yml"), partial(_yaml, max_bytes=max_bytes)),
    }
    return _parse(parsers.get(path.suffix.lower()) or parsers[_guess_suffix(text)], text, str(path))


def parse_json(text: str, source: str, *, first_line: int = 1) -> object:
    """Read one JSON value that starts on `first_line` of the file `source`."""
    return plain(_parse(_json, text, source, first_line))


def json_lines(text: str, source: str, *, most: int, noun: str, shape: str = "") -> Iterator[tuple[int, object]]:
    """The number and the spelled value of each line that is not blank. `shape` is added to a syntax error."""
    if any(islice(_FILLED_LINE.finditer(text), most, None)):
        raise UsageError(f"{source}: it has more {noun} than the limit of {most:,}. Split the file.")
    _parse(_check_json_count, text, source)
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():  # Files that were joined with `cat` keep a byte order mark each.
                yield number, _parse(_json, line.removeprefix("\ufeff"), source, number)
        except UsageError as error:
            raise UsageError(f"{error} {shape}".rstrip()) from error


def json_array(text: str, source: str, *, most: int, noun: str) -> list[object]:
    """The spelled values of a text that begins with a bracket."""
    values = _parse(_json, text, source)
    assert isinstance(values, list)
    if len(values) > most:
        raise UsageError(f"{source}: it has more {noun} than the limit of {most:,}. Split the file.")
    return values


def parse_yaml(text: str, source: str, *, first_line: int = 1) -> object:
    """Read one YAML 1.2 document that starts on `first_line` of `source`. Aliases may expand it to 1 MB."""
    return plain(_parse(partial(_yaml, max_bytes=MB), text, source, first_line))


class JsonPlaces:
    """Where each value of a valid JSON text is."""

    _DEEPEST = 8

    def __init__(self, text: str) -> None:
        self._lines: dict[tuple[str | int, ...], int] = {(): 1}
        path: list[str | int] = []
        line, counted = 1, 0
        for token in _JSON_STEP.finditer(text):
            if token["key"]:
                path[-1] = json.loads(token["key"])
            elif token["close"]:
                path.pop()
            elif token[0] == "," and isinstance(path[-1], int):
                path[-1] += 1
            if token[0] not in ",]}" and len(path) <= self._DEEPEST:
                line, counted = line + text.count("\n", counted, token.start()), token.start()
                self._lines.setdefault(tuple(path), line)
            if token["open"]:
                path.append(0 if token[0] == "[" else "")

    def line_of(self, where: Sequence[str | int]) -> int:
        """The line of the value that these keys and positions lead to, or of the nearest one around it."""
        return self._lines.get(tuple(where)) or self.line_of(where[:-1])


def plain(value: object) -> object:
    """A copy with each `Spelled` replaced by its value."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.value if isinstance(value, Spelled) else value


def _guess_suffix(text: str) -> str:
    if _TOML_START.match(text):
        return ".toml"
    return ".json" if _JSON_START.match(text) else ".yaml"


def _parse(parser: Callable[[str], object], text: str, source: str, first_line: int = 1) -> object:
    try:
        return _portable(parser(text), depth=0)
    except ContentError as error:
        place = source if error.line is None else f"{source}, line {first_line + error.line - 1}"
        raise UsageError(f"{place}: {error.problem}") from error


def _portable(value: Any, depth: int) -> object:
    """Check the depth and replace what JSON cannot carry. Lists change in place, since they can be huge."""
    if isinstance(value, str):
        return _whole_characters(value)
    if isinstance(value, dict | list) and depth == MAX_DEPTH:
        raise ContentError(TOO_DEEP)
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
            raise ContentError(repeated_key(key))
        mapping[key] = value
    return mapping


def _yaml(text: str, max_bytes: int) -> object:
    from orchestrate.formats.yaml import read_yaml  # Late, so that the commands that only look start sooner.

    return read_yaml(text, max_bytes)


def _count_marks(text: str, marks: str) -> int:
    return sum(map(text.count, marks))


def _check_json_count(text: str) -> None:
    """Outside quotes, one of these marks comes before each key and value."""
    if len(text) > MAX_VALUES and _count_marks(text, ",:[{") > MAX_VALUES:
        bare, texts = _JSON_TEXT.subn("", text, MAX_VALUES + 1)
        check_value_count(max(texts, _count_marks(bare, ",:[{")))


def _json(text: str) -> object:
    _check_json_count(text)
    try:
        return json.loads(
            text, object_pairs_hook=_mapping, parse_int=number_from, parse_float=number_from, parse_constant=str
        )
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        fix = _json_fix(text, error.pos)
        raise syntax_error(text, error.lineno, f"invalid JSON at column {error.colno}: {cause}", fix) from error
    except RecursionError:
        raise _locate_json_error(text) or ContentError(TOO_DEEP) from None
    except ContentError as error:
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


def _locate_json_error(text: str) -> ContentError | None:
    """The first repeated key or level too many, with the line that the parser does not report."""
    levels: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        if token["open"]:
            levels.append(set())
            if len(levels) > MAX_DEPTH:
                return ContentError(TOO_DEEP, line_at(text, token.start()))
        elif token["close"]:
            levels.pop()
        elif token["key"]:
            if (key := json.loads(token["key"])) in levels[-1]:
                return ContentError(repeated_key(key), line_at(text, token.start()))
            levels[-1].add(key)
    return None


def _toml(text: str) -> object:
    import tomli  # The standard library's parser, compiled, which makes it three times as fast.

    bare, texts = _TOML_TEXT.subn(lambda match: "\n" * match[0].count("\n"), text, MAX_VALUES + 1)
    check_value_count(max(texts, _count_marks(bare, ",=[{."), bare.count("\n")))
    # The parser takes quadratic time and memory on a long dotted key, so that is refused first.
    if long_key := _TOML_LONG_KEY.search(bare):
        raise ContentError(TOO_DEEP, line_at(bare, long_key.start()))
    try:
        return tomli.loads(text, parse_float=lambda written: number_from(written.replace("_", "")))
    except RecursionError:
        raise ContentError(TOO_DEEP) from None
    except tomli.TOMLDecodeError as error:
        line = error.lineno if error.pos < len(text) else line_at(text, len(text.rstrip()))
        fix = "Put text in quotes, close every bracket and give each key once."
        raise syntax_error(text, line, f"invalid TOML: {error.msg}", fix) from error
    except ValueError as error:
        raise ContentError("a number has too many digits. Put it in quotes.") from error
