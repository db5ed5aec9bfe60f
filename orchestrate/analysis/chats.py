"""The conversations that a chat can resume or fork."""

from dataclasses import dataclass
from pathlib import Path

from orchestrate.config.names import MAIN, RUNTIME
from orchestrate.errors import OrchestrateError
from orchestrate.runs.home import Home
from orchestrate.runs.record import RunKind, RunRecord
from orchestrate.text import one_line

_MOST_LISTED = 30


@dataclass(frozen=True)
class Resumable:
    id: str
    kind: RunKind
    active_at: float
    """When its conversation last grew, in seconds since the epoch."""
    first_words: str
    cost_usd: float | None
    """None if some price is not known."""
    is_running: bool
    """Then it can be forked, but not resumed."""


async def conversations(home: Home, directory: Path) -> list[Resumable]:
    """The project's chats and jobs, without those of batches. The one that was last active comes first."""
    records = [each for each in await home.records(directory) if each.kind != "run" and each.prompt]
    active_at = {each.id: await _active_at(home, each) for each in records}
    found: list[Resumable] = []
    for record in sorted(records, key=lambda each: active_at[each.id], reverse=True):
        if len(found) < _MOST_LISTED and (resumable := await _describe(home, record, active_at[record.id])):
            found.append(resumable)
    return found


async def _active_at(home: Home, record: RunRecord) -> float:
    try:
        return (await home.open(record.id)).transcript_file(MAIN).stat().st_mtime
    except (OSError, OrchestrateError):
        return record.ended_at or record.started_at


async def _describe(home: Home, record: RunRecord, active_at: float) -> Resumable | None:
    store = await home.open(record.id)
    try:
        if store.batch():
            return None
        cost = (await store.tally.read()).total.cost_usd
    except OrchestrateError:  # Resuming repairs it.
        cost = None
    words, is_running = one_line(record.prompt or "", 200), await store.presence(RUNTIME).is_held()
    return Resumable(record.id, record.kind, active_at, words, cost, is_running)
