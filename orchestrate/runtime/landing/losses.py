"""What an agent is told when it goes on from a snapshot."""

from dataclasses import dataclass

from orchestrate.agents.transcript import Began, Replied, Resulted
from orchestrate.models.messages import ToolUse
from orchestrate.policy.rules import EDITORS
from orchestrate.runs.snapshots import Snapshot
from orchestrate.runs.store import RunStore
from orchestrate.text import listing, one_line

_MAY_CHANGE_FILES = (*EDITORS, "Bash", "Agent", "Merge", "Skill", "TaskOutput")
_CALLS_SHOWN = 30


@dataclass(frozen=True)
class Loss:
    id: str
    text: str


def may_change_files(call: ToolUse) -> bool:
    return call.name in _MAY_CHANGE_FILES or call.name.startswith("mcp__")


def moved_to(directory: str) -> str:
    return (
        f"You have moved to another machine, and your working directory is now {directory}. Files that git ignores, "
        "files outside that directory and commands that were running have not come along."
    )


async def notice_of(store: RunStore, agent: str, snapshot: Snapshot, has_lost_all: bool) -> Loss | None:
    """None if the snapshot holds all that the agent did."""
    calls, answered = await _calls_since(store, agent, snapshot.answered)
    lines = []
    if has_lost_all:
        lines.append("The copy of your changes has been deleted, so none of them is left. Make them again.")
    elif calls:
        lines.append("Your files were restored from a copy that may lack the effects of these calls of yours:")
        lines += [f"- {call.name} {one_line(_subject(call), 200)}" for call in calls[:_CALLS_SHOWN]]
        lines += [f"- and the {more} after them"] if (more := len(calls[_CALLS_SHOWN:])) else []
        lines.append("Look at the files, and do again what is missing.")
    if snapshot.left_behind and not (has_lost_all or snapshot.is_safe):
        lines.append(f"These are huge or look like keys, so they were not copied: {listing(snapshot.left_behind, 30)}.")
    if not lines:
        return None
    return Loss(f"lost/{snapshot.machine}/{answered}", "\n".join(["Your last machine was lost, or given up.", *lines]))


async def _calls_since(store: RunStore, agent: str, saved: int) -> tuple[list[ToolUse], int]:
    """Those with no result yet are left out: the loop already reports them as of unknown outcome."""
    asked: dict[str, ToolUse] = {}
    calls: list[ToolUse] = []
    answered = 0
    for record in (await store.transcript(agent).read())[0]:
        if isinstance(record, Began):
            calls = []
        elif isinstance(record, Replied):
            asked = {block.id: block for block in record.content if isinstance(block, ToolUse)}
        elif isinstance(record, Resulted):
            answered += 1
            call = asked.get(record.result.tool_use_id)
            calls += [call] if answered > saved and call and may_change_files(call) and not record.denied else []
    return calls, answered


def _subject(call: ToolUse) -> str:
    named = (call.input.get(key) for key in ("file_path", "notebook_path", "command", "description"))
    return str(next(filter(None, named), None) or next(iter(call.input.values()), ""))
