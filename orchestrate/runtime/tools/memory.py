"""The one way for a model to change its memory. The file tools are kept out of those folders."""

from collections.abc import Sequence

from orchestrate.agents.framing import quoted
from orchestrate.config.note_folders import notes_in
from orchestrate.extensions.definitions import Definition
from orchestrate.extensions.notes import ConflictError, Note, NoteType, new_note
from orchestrate.policy.access import Access, HasEffects
from orchestrate.runtime.actor.memory import NOTE_CHARACTERS, Memory, aside_of
from orchestrate.text import did_you_mean, one_line, packaged_text
from orchestrate.tools.contract import WORKING_AGENTS, AnyTool, Arguments, Call, Tool, ToolError
from orchestrate.tools.workspace import Workspace
from orchestrate.worktrees.merge.screening import holds_key

MEMORY = "Memory"


class MemoryArguments(Arguments):
    name: str
    type: NoteType = "project"
    description: str = ""
    content: str = ""
    version: str = ""
    forget: bool = False


def _may_keep_notes(role: Definition) -> bool:
    """A role with a memory of its own writes only there, so it needs no other leave than that."""
    return not role.withholds(MEMORY) and bool(
        role.memory or (role.offers(MEMORY) and (role.offers("Write") or MEMORY in (role.tools or ())))
    )


def memory_tools(memory: Memory, role: Definition | None) -> list[AnyTool]:
    async def run(arguments: MemoryArguments, _call: Call) -> str:
        name = arguments.name.strip().removesuffix(".md")
        try:
            if arguments.forget:
                return await _forget(memory, name, arguments.version)
            return await (_save(memory, name, arguments) if _writes(arguments) else _look_up(memory, name))
        except ConflictError as error:
            advice = "Call again with its version, and keep what still holds of it; or choose another name."
            raise ToolError(f"{error} {advice}\n{_shown(error.present)}") from error

    tool = Tool(
        name=MEMORY,
        offered_to=WORKING_AGENTS if role is None or _may_keep_notes(role) else (),
        kept_despite=("definition",),
        description=packaged_text(__package__, "memory.md"),
        arguments=MemoryArguments,
        run=run,
        access=_access,
        summary=_summary,
        replayable=True,
    )
    return [tool] if memory.policy.has_memory else []


async def _look_up(memory: Memory, name: str) -> str:
    notes = notes_in(await memory.read())
    if name.lower() not in notes:
        raise ToolError(f"There is no note {one_line(name)!r}.{did_you_mean(name[:100], notes)}")
    return _shown(notes[name.lower()])


async def _save(memory: Memory, name: str, arguments: MemoryArguments) -> str:
    note = new_note(name, arguments.type, arguments.description, arguments.content)
    if not 0 < len(note.body) <= NOTE_CHARACTERS:
        raise ToolError(f"A note needs content, of at most {NOTE_CHARACTERS:,} characters. Keep it to one subject.")
    if holds_key(f"{note.description}\n{note.body}"):
        raise ToolError("That looks like a key or a token. Note where it is kept, and not what it is.")
    await memory.note_folders.own.change(name, note, arguments.version)
    return f"Saved {note.name}, in version {note.version}."


async def _forget(memory: Memory, name: str, version: str) -> str:
    await memory.note_folders.own.change(name, None, version)
    if name.lower() in notes_in(await memory.read()):
        raise ToolError(f"A note {name} remains, which is not yours to delete. Save one of that name to supersede it.")
    return f"There is no note {name} now."


def _shown(note: Note) -> str:
    aside = aside_of(note)
    return f"{aside.text}\n{quoted(aside.quotation)}"


def _writes(arguments: MemoryArguments) -> bool:
    return bool(arguments.content or arguments.description or arguments.forget)


def _access(arguments: MemoryArguments, _workspace: Workspace) -> Sequence[Access]:
    return [HasEffects()] if _writes(arguments) else []


def _summary(arguments: MemoryArguments) -> str:
    if arguments.forget or not _writes(arguments):
        return f"{'forget' if arguments.forget else 'read'} {arguments.name}"
    return f"save {arguments.name}: {arguments.description or arguments.content}"
