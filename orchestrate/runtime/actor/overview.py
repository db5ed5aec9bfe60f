"""The instructions and notes that a run's main agent would get now, for the user to see."""

from dataclasses import dataclass
from pathlib import Path

from orchestrate.extensions.instructions import Instructions
from orchestrate.extensions.note_folders import shelves_of
from orchestrate.extensions.notes import Contents, Shelf
from orchestrate.runs.roster import MAIN
from orchestrate.runs.run import Run
from orchestrate.runtime.actor.instructions import finder_for


@dataclass(frozen=True)
class Overview:
    instructions: list[Instructions]
    shelves: list[tuple[Shelf, Contents]]
    """The first is where it saves."""
    problems: list[str]


def overview_of(run: Run) -> Overview:
    """It blocks."""
    project = Path(run.policy.project)
    permissions = run.policy.permissions(run.mode, run.territory(MAIN, run.directory), ())
    finder = finder_for(permissions, run.policy, run.environment)
    instructions = finder.for_project()
    role = run.definition(run.options.agent) if run.options.agent else None
    shelves = shelves_of(Path(run.record.project), project, run.environment, permissions.may_list, role)
    read = shelves.read() if run.policy.has_memory else []
    return Overview(instructions, read, [*finder.problems, *(each for _, found in read for each in found.problems)])
