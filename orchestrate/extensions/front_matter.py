"""Markdown files that start with fields, in YAML or in what a person would take for it."""

import difflib
import re
import textwrap
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from orchestrate.errors import UsageError
from orchestrate.formats import parse_yaml
from orchestrate.text import one_line

_RULE = re.compile(r"-{3,}\s*")
_KEY = re.compile(r"""["']?(?P<key>[A-Za-z][\w-]*+(?: [A-Za-z]++)?)["']?\s*+:(?P<rest>.*)""")
_TAG = re.compile(r"<(/?)(?:example|commentary)s?>", re.I)
_COMMENT = re.compile(r"(?<!\S)#.*")
_MOST_TITLE_LINES = 3
_PLAIN_FIELD = re.compile(
    r"""([A-Za-z][\w-]{0,99}): ++(?:"([^"\\]*+)"|(?!(?:null|Null|NULL) *+$)([A-Za-z](?>[^:#]|:(?=\S))*+))"""
)
_START_OF_BODY = re.compile(r"\n\n(?:You |#+ )")


@dataclass(frozen=True)
class Page:
    fields: dict[str, object]
    """Known keys have their usual spelling; others are as written."""
    above: str
    header: str
    body: str


@lru_cache(maxsize=1024)
def folded(word: str) -> str:
    """The same for `maxTurns`, `max-turns` and `Max Turns`."""
    return re.sub(r"[\s_-]", "", word).casefold()


@lru_cache(maxsize=1024)
def resembles(key: str, known: tuple[str, ...]) -> bool:
    """Whether `key` is at most a slip of the finger away from one of `known`."""
    return bool(difflib.get_close_matches(folded(key)[:100], [folded(each) for each in known], n=1, cutoff=0.8))


def parse_page(
    text: str, source: str, *, keys: Mapping[str, str], prose: Collection[str], optional: bool = False
) -> Page:
    """Split a file into fields and body, or raise `UsageError` if that would take a guess.

    `keys` maps each known key to its usual spelling. The fields in `prose` hold free text, which may run on unindented.
    If the fields are `optional`, a file without them is all body.
    """
    lines = text.split("\n")
    start = next((index for index, line in enumerate(lines) if _RULE.fullmatch(line.lstrip("\ufeff \t"))), None)
    spellings = {folded(key): usual for key, usual in keys.items()}
    if optional and not _has_fields(lines, start, spellings):
        return Page({}, "", "", text.strip())
    if start is None or any(_known_key(line.strip(), spellings) for line in lines[:start]):
        raise UsageError(f"{source} does not start with front matter. Put its fields between two '---' lines.")
    margin = lines[start][: len(lines[start]) - len(lines[start].lstrip())]
    ends = (index for index in range(start + 1, len(lines)) if _RULE.fullmatch(lines[index].removeprefix(margin)))
    if (end := next(ends, None)) is None:
        raise UsageError(f"{source}: the front matter never ends. Add a '---' line after the last field.")
    header = textwrap.dedent("\n".join(lines[start + 1 : end]).replace("\xa0", " "))
    fields: dict[str, object] = {}
    for written, value in _pairs(header, source, start + 2, spellings, prose):
        key = spellings.get(folded(written), written)
        if key in fields and folded(written) in spellings:
            raise UsageError(f"{source}: {key} is set twice. Keep one, and indent any that is part of an example.")
        fields[key] = value
    return Page(fields, "\n".join(lines[:start]), header, "\n".join(lines[end + 1 :]).strip())


def _has_fields(lines: list[str], start: int | None, spellings: Mapping[str, str]) -> bool:
    """A '---' can also be a rule in the text, or underline its title."""
    above = [line.strip() for line in lines[:start] if line.strip()]
    if above and above[0][0].islower() and _known_key(above[0], spellings):  # It has lost its first '---'.
        return True
    if start is None or not above:
        return start is not None
    below = next((line.strip() for line in lines[start + 1 :] if line.strip()), "")
    is_title = len(above) <= _MOST_TITLE_LINES and not any(line.startswith("```") for line in above)
    is_closed = any(_RULE.fullmatch(line.strip()) for line in lines[start + 1 :])
    return is_title and is_closed and _known_key(below, spellings) is not None


def _known_key(line: str, spellings: Mapping[str, str]) -> str | None:
    return spellings.get(folded(match["key"])) if (match := _KEY.match(line)) else None


def _pairs(
    header: str, source: str, first_line: int, spellings: Mapping[str, str], prose: Collection[str]
) -> Iterator[tuple[str, object]]:
    whole = _yaml_fields(header)
    tags = [_open_tags(str(value)) for value in (whole or {}).values()]
    # YAML takes `description: <example>` and the lines down to its closing tag for separate fields.
    if whole is not None and (sum(tags) != 0 or not any(tags)):
        yield from whole.items()
        return
    entries = _entries(header, source, first_line, spellings, prose)
    if entries and entries[-1][0] in prose and _START_OF_BODY.search("\n".join(entries[-1][1])):
        raise UsageError(f"{source}: {entries[-1][0]} runs into the body. Add a '---' line after it, or indent it.")
    for key, lines in entries:
        text = "\n".join(lines).strip(" ")
        yield key, _value(text, is_prose=key in prose) if folded(key) in spellings else text


def _yaml_fields(text: str) -> dict[str, object] | None:
    # Most files hold only plain text, and the parser would take a second over some hundreds of them.
    found = [line.isprintable() and _PLAIN_FIELD.fullmatch(line) for line in text.split("\n")]
    fields: dict[str, object] = {each[1]: each[3].rstrip() if each[3] else each[2] for each in found if each}
    if len(fields) == len(found):
        return fields
    try:
        value = parse_yaml(text, "front matter")
    except UsageError:
        return None
    return value if isinstance(value, dict) else None


def _open_tags(text: str) -> int:
    return sum(-1 if slash else 1 for slash in _TAG.findall(text))


def _entries(
    header: str, source: str, first_line: int, spellings: Mapping[str, str], prose: Collection[str]
) -> list[tuple[str, list[str]]]:
    """Each key with the lines of its value."""
    entries: list[tuple[str, list[str]]] = []
    in_prose, open_tags = False, 0
    for number, line in enumerate(header.split("\n"), first_line):
        match, known = _KEY.match(line), _known_key(line, spellings)
        if match and not open_tags and (known or not (in_prose and _carries_on(match["key"], spellings))):
            entries.append((known or match["key"], [match["rest"]]))
            in_prose = known in prose
        elif not in_prose and not _COMMENT.sub("", line).strip():
            continue
        elif in_prose or (entries and line.startswith((" ", "\t", "- ", "]"))):
            entries[-1][1].append(line)
        else:
            raise UsageError(
                f"{source}, line {number}: {one_line(line, 40)!r} is not a field. "
                "Write it as 'key: value', or put the closing '---' above it."
            )
        open_tags = max(0, open_tags + _open_tags(line)) if in_prose else 0
    if open_tags:
        raise UsageError(f"{source}: an <example> in the front matter never ends. Close it before the next field.")
    return entries


def _carries_on(key: str, known: Collection[str]) -> bool:
    """Whether a line such as `Context: ...` or `user: ...` is more of the free text above it."""
    return key in ("user", "assistant") or ((key[0].isupper() or " " in key) and not resembles(key, tuple(known)))


def _value(text: str, *, is_prose: bool) -> object:
    """What YAML makes of one value, or else its text."""
    parsed = _yaml_fields(f"value: {text}") or {}
    if is_prose:
        # In plain text, YAML would drop whatever follows a '#'.
        is_yaml_text = text.lstrip().startswith(("'", '"', "|", ">")) and list(parsed) == ["value"]
        return parsed["value"] if is_yaml_text else re.sub(r"\A[|>][+-]?\n", "", text).strip()
    return parsed["value"] if list(parsed) == ["value"] else _COMMENT.sub("", text).strip()
