"""Reads the JSON input of a tool call, in the ways that servers and gateways frame it."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import msgspec

from orchestrate.text import well_formed

_DECODER = json.JSONDecoder(strict=False)  # Models put raw newlines in strings.


def read_input(pieces: Sequence[str]) -> dict[str, Any]:
    """Raises `ValueError` unless the pieces hold just one object, not counting repeats of it and empty ones."""
    pieces = [piece for piece in pieces if piece]
    try:
        return _one_object("".join(pieces))
    except ValueError:
        if len(pieces) > 1 and all(later.startswith(earlier) for earlier, later in pairwise(pieces)):
            return _one_object(pieces[-1])  # Each piece repeats all that came before it.
        raise


def parse_object(text: str) -> dict[str, Any]:
    try:
        try:
            return msgspec.json.decode(text, type=dict[str, Any])
        except msgspec.DecodeError:  # Perhaps a lone surrogate, which only the standard library reads.
            return _checked(json.loads(text))
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def _one_object(text: str) -> dict[str, Any]:
    try:
        values = [value for value in _values_in(text) if value not in ({}, [], None)]
        if any(value != values[0] for value in values):
            raise ValueError("several objects")
        return _checked(values[0]) if values else {}
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def _values_in(text: str) -> Iterator[object]:
    """A string is JSON that was encoded twice. A small model may put it in a Markdown code block."""
    if fenced := re.fullmatch(r"```(?:json)?(.*)```", text.strip(), re.DOTALL | re.IGNORECASE):
        text = fenced[1]
    while text := text.strip():
        value, end = _DECODER.raw_decode(text)
        yield from _values_in(value) if isinstance(value, str) else [value]
        text = text[end:]


def _checked(value: object) -> dict[str, Any]:
    """As an object that can be stored and sent back."""
    try:
        return msgspec.json.decode(well_formed(json.dumps(value, ensure_ascii=False)), type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise ValueError("not a JSON object") from error
