"""Mends a tool's input where a model has encoded a value wrongly, but its meaning is plain.

A value of a type that the schema allows is never changed. What cannot be mended is left for validation to refuse.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

Schema = dict[str, Any]

_TYPES = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}
_WRAPPERS = ("arguments", "parameters", "input")
_WORDS_FOR_NOTHING = ("", "null", "none", "undefined")
_DEEPEST = 20


def coerced(given: dict[str, Any], schema: Schema) -> dict[str, Any]:
    try:
        mended: dict[str, Any] = _coerced(_unwrapped(given, schema), schema, schema, _DEEPEST)
    except (TypeError, AttributeError, LookupError):  # The schema is a server's, and may be anything.
        return given
    return mended


def _unwrapped(given: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """From `{"arguments": {…}}`, if the tool has no such argument and has all that are inside."""
    known = schema.get("properties", {})
    if len(given) != 1 or (name := next(iter(given))) not in _WRAPPERS or name in known:
        return given
    inner = _decoded(given[name]) if isinstance(given[name], str) else given[name]
    return inner if isinstance(inner, dict) and inner and inner.keys() <= known.keys() else given


def _coerced(value: Any, schema: object, root: Schema, depth: int) -> Any:
    choices = list(_choices(schema, root, depth))
    if not _fitting(value, choices):
        value = next((each for each in _readings(value) if _fitting(each, choices)), value)
    if len(fitting := _fitting(value, choices)) != 1:
        return value
    if isinstance(value, list):
        return [_coerced(item, fitting[0].get("items"), root, depth - 1) for item in value]
    if isinstance(value, dict):
        return dict(_fields(value, fitting[0], root, depth - 1))
    return value


def _fields(value: dict[str, Any], schema: Schema, root: Schema, depth: int) -> Iterator[tuple[str, Any]]:
    """Some models fill in every optional field, with a null or a word for it."""
    known = schema.get("properties", {})
    optional = known.keys() - schema.get("required", ())
    for name, given in value.items():
        own = known.get(name, schema.get("additionalProperties"))
        is_nothing = given is None or (isinstance(given, str) and given.strip().lower() in _WORDS_FOR_NOTHING)
        if not (is_nothing and name in optional) or _fitting(given, list(_choices(own, root, depth))):
            yield name, _coerced(given, own, root, depth)


def _choices(schema: object, root: Schema, depth: int) -> Iterator[Schema]:
    """The alternatives that a schema stands for. An empty one allows anything."""
    if not isinstance(schema, dict) or depth <= 0:
        yield {}
    elif "type" in schema:
        yield schema
    elif reference := re.fullmatch(r"#/(\$defs|definitions)/([^/]+)", schema.get("$ref", "")):
        yield from _choices(root[reference[1]][reference[2]], root, depth // 2)
    elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
        for each in alternatives:
            yield from _choices(each, root, depth - 1)
    else:
        yield schema


def _fitting(value: object, choices: list[Schema]) -> list[Schema]:
    def fits(kinds: str | list[str] | None) -> bool:
        return kinds is None or not _TYPES[type(value)].isdisjoint([kinds] if isinstance(kinds, str) else kinds)

    return [choice for choice in choices if fits(choice.get("type"))]


def _readings(value: object) -> Iterator[object]:
    """An object is not made into text, and nor is a fraction: how either was written is lost."""
    if isinstance(value, str):
        value = _decoded(value.lower() if value.lower() in ("true", "false") else value)
        yield value
    elif type(value) is int:
        yield str(value)
    if isinstance(value, float) and value.is_integer():
        yield int(value)


def _decoded(text: str) -> object:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    return text
