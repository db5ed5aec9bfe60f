"""Objects that people write by hand: keys in any letter case, and a suggestion for one that is misspelt."""

from collections.abc import Callable, Mapping
from typing import Any

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.formats import as_written
from orchestrate.text import did_you_mean, one_line


class Keys:
    """The keys of one kind of object, each with the function that reads its value. `synonyms` only suggest."""

    def __init__(
        self, kind: str, synonyms: Mapping[str, str] | None = None, /, **readers: Callable[[object], object]
    ) -> None:
        self._kind = kind
        self._synonyms = synonyms or {}
        self._readers = readers
        self._by_folded = {fold_key(key): key for key in readers}

    def read(self, written: dict[str, object]) -> dict[str, Any]:
        """The values under each key's usual spelling, without those that are null or blank."""
        spellings: dict[str, str] = {}
        fields = {}
        for spelling, value in written.items():
            key = self._recognise(spelling)
            if (first := spellings.setdefault(key, spelling)) != spelling:
                raise UsageError(f"{one_line(first)!r} and {one_line(spelling)!r} are the same key. Keep one.")
            if value is None or (isinstance(value, str) and not value.strip()):
                continue
            try:
                fields[key] = self._readers[key](value)
            except OrchestrateError as error:
                raise UsageError(f"bad {key!r}: {error}") from error
        return fields

    def _recognise(self, spelling: str) -> str:
        if key := self._by_folded.get(fold_key(spelling)):
            return key
        shown = one_line(spelling)
        hint = (
            did_you_mean(self._synonyms.get(fold_key(shown), shown), self._readers)
            or f" A {self._kind} takes {', '.join(self._readers)}."
        )
        quoting = " If this is part of a text with a colon or comma, put the text in quotes." if " " in shown else ""
        raise UsageError(f"unknown key {shown!r}.{hint}{quoting}")


def fold_key(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").replace(" ", "")


def describe_value(value: object) -> str:
    if (text := as_written(value)) is not None:
        return repr(one_line(text, 60))
    return "a list" if isinstance(value, list) else "an object"


def read_text(value: object) -> str:
    if (text := as_written(value)) is None:
        raise UsageError(f"expected text, found {describe_value(value)}. Write one string, in quotes.")
    return text


def read_trimmed(value: object) -> str:
    return read_text(value).strip()


def read_system_text(value: object) -> str:
    """A command or a path. The operating system takes neither with a NUL in it."""
    if "\0" in (text := read_text(value)):
        raise UsageError("it holds a NUL character. Remove it.")
    return text
