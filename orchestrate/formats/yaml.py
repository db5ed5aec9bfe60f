"""YAML 1.2, read so that a limit stops the reading as soon as it is passed."""

from collections.abc import Iterator
from typing import Any

from orchestrate.formats.content import (
    MAX_DEPTH,
    TOO_DEEP,
    ContentError,
    Spelled,
    as_written,
    line_at,
    number_from,
    repeated_key,
    syntax_error,
)
from orchestrate.text import MB, one_line

_QUOTE_IT = "Put text that holds ': ' or starts with punctuation in quotes."

_YAML_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_YAML_TAG_PREFIX = "tag:yaml.org,2002:"
_YAML_TAGS = {"str", "timestamp", "binary", "int", "float", "bool", "null", "seq", "map", "merge"}


def read_yaml(text: str, max_bytes: int) -> object:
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
        raise syntax_error(text, line, cause, f"Indent evenly, with spaces and no tabs. {_QUOTE_IT}") from error
    except ReaderError as error:
        problem = f"YAML does not allow the character U+{error.character:04X}. Remove it, or save the file as UTF-8."
        raise ContentError(problem, line_at(text, error.position)) from error
    except (AssertionError, OverflowError, ValueError) as error:
        raise ContentError("invalid YAML: a \\U escape or the %YAML version is out of range. Correct it.") from error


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
            raise _refusal(event, TOO_DEEP)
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
                raise _refusal(event, repeated_key(key))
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
        return number_from(text)
    value = _YAML_WORDS[text]
    return None if value is None else Spelled(text, value)


def _kind(event: Any) -> str:
    """By name, so that the event classes need not be imported with this module."""
    return type(event).__name__.removesuffix("Event")


def _refusal(event: Any, problem: str) -> ContentError:
    return ContentError(problem, event.start_mark.line + 1)
