"""YAML. libyaml parses it, and the values are built here, by the rules of YAML 1.2 and within our limits."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from yaml import AliasEvent, CBaseLoader, DocumentStartEvent, MarkedYAMLError, ScalarEvent, SequenceStartEvent
from yaml.events import CollectionEndEvent
from yaml.reader import ReaderError

from orchestrate.formats import (
    MAX_DEPTH,
    TOO_DEEP,
    ContentError,
    Spelled,
    as_written,
    check_value_count,
    number_from,
    repeated_key,
    syntax_error,
)
from orchestrate.text import MB, one_line

_QUOTE_IT = "Put text that holds ': ' or starts with punctuation in quotes."

_WORDS = {
    spelling: None if value is None else Spelled(spelling, value)
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_TYPED_TAGS = ("int", "float", "bool", "null")
_YAML_TAG_PREFIX = "tag:yaml.org,2002:"
_YAML_TAGS = {"str", "timestamp", "binary", "int", "float", "bool", "null", "seq", "map", "merge"}
_NOT_FOR_LIBYAML = re.compile(r"\\\\|\\u[dD][89a-fA-F][0-9a-fA-F]{2}|[\x85\u2028\u2029]")
_FIRST_STAND_IN = 0x101000  # In a plane for private use.


def read_yaml(text: str, max_bytes: int) -> object:
    masked, unmask = _masked(text)
    try:
        # This pass builds nothing, so a syntax error at the very end is found at once.
        check_value_count(CBaseLoader(masked).raw_parse())
        return _Builder(CBaseLoader(masked).get_event, unmask, len(text), max_bytes).document()
    except MarkedYAMLError as error:
        raise _explained(error, text) from error
    except ReaderError as error:
        problem = f"YAML does not allow the character U+{error.character:04X}. Remove it, or save the file as UTF-8."
        raise ContentError(problem, masked.encode().count(b"\n", 0, error.position) + 1) from error


def _masked(text: str) -> tuple[str, Callable[[Any], str] | None]:
    """libyaml refuses JSON's escapes for an emoji, and ends a line at three characters that are text in YAML 1.2.

    So it is given stand-ins for those. The function takes a scalar's event, and gives its text with them put back.
    """
    spellings = sorted(set(_NOT_FOR_LIBYAML.findall(text)) - {"\\\\"})
    if not spellings:
        return text, None
    taken = set(text)
    free = (chr(code) for code in range(_FIRST_STAND_IN, 0x10FFFE) if chr(code) not in taken)
    stand_ins = dict(zip(spellings, free, strict=False))
    literal = {ord(stand_in): spelling for spelling, stand_in in stand_ins.items()}
    escaped = {code: chr(int(each[2:], 16)) if len(each) > 1 else each for code, each in literal.items()}
    masked = _NOT_FOR_LIBYAML.sub(lambda found: stand_ins.get(found[0], found[0]), text)
    return masked, lambda event: event.value.translate(escaped if event.style == '"' else literal)


def _explained(error: MarkedYAMLError, text: str) -> ContentError:
    # An unclosed quote or key is noticed late; the place to look is where it began.
    is_unclosed = "quoted scalar" in (error.context or "") or "simple key" in (error.context or "")
    mark = error.context_mark if is_unclosed else error.problem_mark
    line = min(mark.line, text.count("\n")) + 1 if mark else 1
    cause = " ".join(filter(None, ["invalid YAML:", error.problem, error.context]))
    if "nesting depth" in cause:
        return ContentError(TOO_DEEP, line)
    if "Unicode character escape" in cause or "incompatible YAML" in cause:
        return ContentError("invalid YAML: a \\U escape or the %YAML version is out of range. Correct it.", line)
    return syntax_error(text, line, cause, f"Indent evenly, with spaces and no tabs. {_QUOTE_IT}")


class _Builder:
    """Builds values from the parser's events, so that a limit stops the reading as soon as it is passed."""

    def __init__(
        self, next_event: Callable[[], Any], unmask: Callable[[Any], str] | None, text_size: int, max_bytes: int
    ) -> None:
        self._next_event = next_event
        self._unmask = unmask
        self._max_bytes = max_bytes
        self._expanded_size = text_size
        self._built_size = 0
        self._built_count = 0
        self._anchors: dict[str, tuple[object, int, int] | None] = {}
        """Each anchor's value, size and number of values; None while it is still being read."""

    def document(self) -> object:
        result = None
        for event in iter(self._next_event, None):
            if isinstance(event, DocumentStartEvent) and (value := self._value(self._next_event(), 0)) is not None:
                if result is not None:
                    raise _refusal(event, "a second YAML document starts here. Remove the '---' or split the file.")
                result = value
        return result

    def _value(self, event: Any, depth: int, *, is_key: bool = False) -> object:
        kind = type(event)
        if kind is AliasEvent:
            return self._alias(event)
        if event.tag is not None and event.tag.removeprefix(_YAML_TAG_PREFIX) not in _YAML_TAGS:
            raise _refusal(event, f"the YAML tag {one_line(event.tag)!r} is not supported. {_QUOTE_IT}")
        if event.anchor:
            self._anchors[event.anchor] = None
        size_before, count_before = self._built_size, self._built_count
        self._built_size += 2
        self._built_count += 1
        value: object
        if kind is ScalarEvent:
            self._built_size += len(event.value.encode())
            value = text = self._unmask(event) if self._unmask else event.value
            if not is_key and (event.tag.endswith(_TYPED_TAGS) if event.tag else not event.style):
                value = _WORDS[text] if text in _WORDS else number_from(text)
        elif depth == MAX_DEPTH:
            raise _refusal(event, TOO_DEEP)
        elif kind is SequenceStartEvent:
            value = [self._value(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._built_size - size_before, self._built_count - count_before
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := self._next_event(), CollectionEndEvent):
            yield event

    def _alias(self, event: Any) -> object:
        if (anchored := self._anchors.get(event.anchor)) is None:
            name = f"the alias {one_line('*' + event.anchor)!r}"
            if event.anchor in self._anchors:
                raise _refusal(event, f"{name} is recursive: it is inside its own anchor. Remove it.")
            raise _refusal(event, f"{name} has no anchor above it. Add one, or put the text in quotes.")
        value, size, count = anchored
        self._built_size += size
        self._built_count += count
        self._expanded_size += size
        if self._expanded_size > self._max_bytes:
            limit = f"the limit of {self._max_bytes / MB:.3g} MB"
            raise _refusal(event, f"aliases expand the YAML beyond {limit}. Use fewer or smaller ones.")
        check_value_count(self._built_count)
        return value

    def _mapping(self, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] | None = None
        for event in self._children():
            if (key := as_written(self._value(event, depth, is_key=True))) is None:
                raise _refusal(event, f"a key must be text. {_QUOTE_IT}")
            is_merge = key == "<<" and isinstance(event, ScalarEvent) and not event.style
            if merged is not None if is_merge else key in own:
                raise _refusal(event, repeated_key(key))
            value = self._value(self._next_event(), depth)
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


def _refusal(event: Any, problem: str) -> ContentError:
    return ContentError(problem, event.start_mark.line + 1)
