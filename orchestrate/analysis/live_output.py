"""What a command has printed so far, for a view to show while it runs."""

import os
from contextlib import suppress
from pathlib import Path

from orchestrate.events import ToolStarted
from orchestrate.runs.store import RunStore
from orchestrate.store.files import open_real
from orchestrate.tools.workspace import output_file

_TAIL_BYTES = 8192


def last_lines(store: RunStore, started: ToolStarted, most: int) -> list[str]:
    """Empty for a call that is no command, or that has ended. A line that redraws itself is given as it stands."""
    return last_lines_of(output_file(store.outputs.resolve() / started.agent, started.call), most)


def last_lines_of(path: Path, most: int) -> list[str]:
    tail = b""
    with suppress(OSError), open(path, "rb", opener=open_real) as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
        tail = file.read(_TAIL_BYTES) or b""
    text = tail.decode(errors="replace").rstrip()
    return [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")[-most:]] if text else []
