"""The values in a settings file, each with its place for an error message."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrate.errors import BadSettingError, UsageError
from orchestrate.formats import JsonPlaces, parse_json
from orchestrate.formats.fields import describe_value
from orchestrate.text import MB, listing, read_user_file


class SettingsDocument:
    """The JSON of a file. A value of the wrong kind is an error that names its line."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise UsageError(f"{path} is not a readable file. Repair or remove it.")
        self.path, self._text = path, read_user_file(path, max_bytes=MB)
        self.data: Any = parse_json(self._text, str(path)) if self._text.strip() else {}
        self.object_at()

    @cached_property
    def _places(self) -> JsonPlaces:
        return JsonPlaces(self._text)

    def place(self, *where: str | int) -> str:
        return f"{self.path}, line {self._places.line_of(where)}"

    @contextmanager
    def at(self, *where: str | int) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            deeper = error.where if isinstance(error, BadSettingError) else ()
            raise UsageError(f"{self.place(*where, *deeper)}: {error}") from error

    def value_at(self, *where: str | int) -> Any:
        value = self.data
        for step in where:
            value = value[step]
        return value

    def object_at(self, *where: str | int) -> dict[str, Any]:
        if not isinstance(value := self.value_at(*where), dict):
            raise UsageError(f"{self.place(*where)}: expected an object in braces, found {describe_value(value)}.")
        return value

    def list_at(self, *where: str | int) -> list[Any]:
        if not isinstance(value := self.value_at(*where), list):
            raise UsageError(f"{self.place(*where)}: expected a list in brackets, found {describe_value(value)}.")
        return value

    def text_at(self, *where: str | int) -> str:
        if not isinstance(value := self.value_at(*where), str) or "\0" in value:
            raise UsageError(f"{self.place(*where)}: expected text in quotes, found {describe_value(value)}.")
        return value

    def texts_at(self, *where: str | int) -> list[str]:
        return [self.text_at(*where, position) for position in range(len(self.list_at(*where)))]

    def flag_at(self, *where: str | int) -> bool:
        if not isinstance(value := self.value_at(*where), bool):
            raise UsageError(f"{self.place(*where)}: expected true or false, found {describe_value(value)}.")
        return value

    def word_at(self, words: Collection[str], *where: str | int) -> str:
        value = self.value_at(*where)
        if not isinstance(value, str) or (word := value.strip().lower()) not in words:
            raise UsageError(f"{self.place(*where)}: expected one of {listing(words)}, found {describe_value(value)}.")
        return word
