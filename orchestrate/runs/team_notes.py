"""What the agents of one run have found out, for the tasks that start later."""

import msgspec

from orchestrate.errors import OrchestrateError

# Every later task pays for all of them.
MAX_NOTES = 30
MAX_NOTE_CHARACTERS = 400


class TeamNote(msgspec.Struct, frozen=True):
    text: str
    author: str
    task: str | None = None


class TeamNotes(msgspec.Struct, frozen=True):
    notes: tuple[TeamNote, ...] = ()


def with_note(stored: TeamNotes, note: TeamNote) -> TeamNotes:
    """A text that is there already adds nothing, so a call can be repeated after a crash."""
    if any(each.text == note.text for each in stored.notes):
        return stored
    if len(stored.notes) >= MAX_NOTES:
        raise OrchestrateError(f"The run has its {MAX_NOTES} notes. Put this in your last reply instead.")
    return TeamNotes((*stored.notes, note))
