"""Settings for a git directory that we have just made. One write does what would take a `git config` for each."""

import os
from collections.abc import Mapping
from pathlib import Path

from orchestrate.store.files import writing

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


def add_settings(file: Path, settings: Mapping[str, str]) -> None:
    """They override what the file holds. No git may be using it yet."""
    with writing(file), file.open("ab") as config:
        config.write(os.fsencode("".join(_entry(key, value) for key, value in settings.items())))


def _entry(key: str, value: str) -> str:
    section, *subsection, name = key.split(".")
    header = f"{section} {_quoted('.'.join(subsection))}" if subsection else section
    return f"[{header}]\n\t{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'
