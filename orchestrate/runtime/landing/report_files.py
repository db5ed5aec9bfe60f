"""A child's whole report, as a file on the machine that needs it."""

from pathlib import Path

import trio

from orchestrate.runs.store import RunStore
from orchestrate.runtime import prompts


async def write_report(store: RunStore, name: str, text: str) -> Path:
    file = trio.Path(store.report_file(name))
    await file.parent.mkdir(parents=True, exist_ok=True)
    await file.write_text(text + "\n", "utf-8")
    return Path(file)


async def report_to_read(store: RunStore, name: str, text: str) -> str:
    """The driver has written the file on its own machine, which may not be this one."""
    return prompts.shortened(text, await write_report(store, name, text))
