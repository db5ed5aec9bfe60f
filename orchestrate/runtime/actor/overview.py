"""The instructions and notes that a run's main agent would get now, for the user to see."""

from dataclasses import dataclass
from pathlib import Path

from orchestrate.config.names import MAIN
from orchestrate.config.note_folders import note_folders_of
from orchestrate.extensions.instructions import Instructions
from orchestrate.extensions.notes import Contents, NoteFolder
from orchestrate.runs.run import Run
from orchestrate.runtime.actor.instructions import finder_for


@dataclass(frozen=True)
class Overview:
    instructions: list[Instructions]
    note_folders: list[tuple[NoteFolder, Contents]]
    """The first is where it saves."""
    problems: list[str]


def overview_of(run: Run) -> Overview:
    """It blocks."""
    project = Path(run.policy.project)
    permissions = run.policy.permissions(run.mode, run.territory(MAIN, run.directory), ())
    finder = finder_for(permissions, run.policy, run.environment)
    instructions = finder.for_project()
    role = run.definition(run.options.agent) if run.options.agent else None
    note_folders = note_folders_of(Path(run.record.project), project, run.environment, permissions.may_list, role)
    read = note_folders.read() if run.policy.has_memory else []
    return Overview(instructions, read, [*finder.problems, *(each for _, found in read for each in found.problems)])
