"""The `TeamNote` tool."""

from typing import Annotated

from msgspec import Meta

from orchestrate.runs.team_notes import MAX_NOTE_CHARACTERS, TeamNote, with_note
from orchestrate.runtime.actor.membership import Membership
from orchestrate.text import packaged_text, well_formed
from orchestrate.tools.contract import Arguments, Call, Tool, touches_nothing


class NoteArguments(Arguments):
    text: Annotated[str, Meta(pattern=r"\S", max_length=MAX_NOTE_CHARACTERS)]


def team_note_tool(me: Membership) -> Tool[NoteArguments]:
    async def add(arguments: NoteArguments, _call: Call) -> str:
        note = TeamNote(well_formed(" ".join(arguments.text.split())), me.name, me.task_id())
        await me.store.team_notes.update(lambda stored: with_note(stored, note))
        return "Noted. Tasks that start from now on get it."

    return Tool(
        name="TeamNote",
        description=packaged_text(__package__, "team_note.md"),
        arguments=NoteArguments,
        run=add,
        access=touches_nothing,
        summary=lambda arguments: arguments.text,
        offered_to=("lead", "teammate"),
        replayable=True,
    )
