"""`/memory`: what an agent is told at the start, and where to change it."""

from pathlib import Path

import trio
from rich.console import RenderableType

from orchestrate.cli.chat.execution import ChatExecution
from orchestrate.cli.chat.overviews import table
from orchestrate.cli.output.terminal import cell, plain
from orchestrate.runs.run import Run
from orchestrate.runtime.actor.instructions import Overview, overview_of
from orchestrate.text import listing, one_line

_MOST_NOTES = 30


async def show(execution: ChatExecution, _arguments: str) -> None:
    run = await Run.load(execution.store, execution.environment)
    overview = await trio.to_thread.run_sync(overview_of, run)
    execution.view.tell(*_instructions(overview, Path(run.policy.project)))
    execution.view.tell(*_notes(overview) if run.policy.has_memory else ["Memory is off: see autoMemoryEnabled."])
    if overview.problems:
        execution.view.tell(*(plain(problem, "yellow") for problem in overview.problems))


def _instructions(overview: Overview, project: Path) -> list[RenderableType]:
    rows = [
        (
            str(file.source).removeprefix(f"{project}/"),
            plain(f"for {listing(file.globs, 3)}" if file.globs else file.scope.lower(), "dim"),
        )
        for file in overview.instructions
    ]
    return [plain("Instructions", "bold"), table(*rows) if rows else "There are none. Write them in CLAUDE.md."]


def _notes(overview: Overview) -> list[RenderableType]:
    parts: list[RenderableType] = []
    for number, (note_folder, contents) in enumerate(overview.note_folders):
        notes = list(reversed(contents.notes.values()))
        if notes or not number:
            parts.append(plain(f"Notes in {note_folder.folder}" + (" (only read)" if number else ""), "bold"))
            rows = [(cell(note.name), cell(note.type, "dim"), one_line(note.description, 70)) for note in notes]
            parts.append(table(*rows[:_MOST_NOTES]) if rows else 'There are none yet. Say: "Remember that …"')
        if len(notes) > _MOST_NOTES:
            parts.append(f"… and {len(notes) - _MOST_NOTES:,} older ones.")
    return [*parts, "Each note is a Markdown file, which you can edit or delete."]
