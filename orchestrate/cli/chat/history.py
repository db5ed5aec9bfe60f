"""What the user has entered in a project's chats: one JSON string a line, which several chats may append to at once."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from orchestrate.text import MB, safe_name

_MOST_RECALLED = 2000
_MOST_READ = 4 * MB


class History:
    """It is a convenience, so a file that cannot be read or written stops nothing."""

    def __init__(self, home: Path, project: str) -> None:
        self._file = home / "history" / f"{safe_name(project)}.jsonl"

    def read(self) -> list[str]:
        """Oldest first, each entry once."""
        entries: list[str] = []
        with suppress(OSError), self._file.open("rb") as file:
            file.seek(max(0, self._file.stat().st_size - _MOST_READ))
            for line in file:
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    entries.append(msgspec.json.decode(line, type=str))
        return list(dict.fromkeys(reversed(entries)))[:_MOST_RECALLED][::-1]

    def add(self, text: str) -> None:
        with suppress(OSError):
            self._file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            with os.fdopen(os.open(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb", 0) as file:
                file.write(msgspec.json.encode(text) + b"\n")
