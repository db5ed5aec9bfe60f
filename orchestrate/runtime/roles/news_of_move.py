"""Telling the agent that works in the user's own files that the run has moved."""

from collections.abc import Sequence

from orchestrate.agents.asides import Aside
from orchestrate.runs.record import RunRecord


async def news_of_move(record: RunRecord, _used: Sequence[str]) -> list[Aside]:
    return [*_to_another_machine(record), *_to_another_folder(record)]


def _to_another_folder(record: RunRecord) -> list[Aside]:
    if not (record.location and (earlier := record.location.earlier_roots)):
        return []
    text = (
        f"The project's folder has moved from {earlier[-1]} to {record.location.root}. "
        f"Your working directory is now {record.directory}. Use no path from before the move."
    )
    return [Aside(f"folder/{len(earlier)}", text)]


def _to_another_machine(record: RunRecord) -> list[Aside]:
    if not (record.driven_from and record.driven_from.moves):
        return []
    text = (
        f"This run has moved to another machine. Your working directory is now {record.directory}, in another clone "
        "of the repository. Paths from before the move may not exist here, and edits that were never committed and "
        "pushed stayed behind. Read a file again before you rely on it."
    )
    return [Aside(f"move/{record.driven_from.moves}", text)]
