"""Notices a job that got nothing done for lack of permission, whatever its last reply says."""

from dataclasses import dataclass
from typing import Self

from orchestrate.config.names import MAIN
from orchestrate.events import ToolDenied, ToolFinished, ToolStarted
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.text import listing, one_line
from orchestrate.tools.checkpoints.journal import Changed

_EDITS = ("Write", "Edit", "NotebookEdit")
_READS = ("Read", "Glob", "Grep", "WebFetch", "WebSearch", "ListMcpResources", "ReadMcpResource")
# These only arrange work.
_ARRANGING = (
    *("Agent", "SendMessage", "Merge", "Task", "Team", "TodoWrite", "ToolSearch", "Skill"),
    *("Enter", "Exit", "AskUserQuestion", "StructuredOutput", "Diff", "Verdict"),
)


@dataclass(frozen=True)
class Outset:
    """How far the run had got when the job was given its present prompt."""

    events: int = 0
    journal_entries: int = 0
    tip: str | None = None

    @classmethod
    async def of(cls, run: Run) -> Self:
        """As an execution starts. With no new prompt, it goes on with earlier work, and that counts."""
        if not run.record.waiting_prompts:
            return cls()
        return cls(run.store.earlier_events, len(await run.store.journal.entries()), run.record.tip)


async def why_all_was_denied(run: Run, repository: RunRepository, outset: Outset) -> str | None:
    """Either no call that does work was let through, or changes were denied and none was made in another way."""
    if run.record.kind != "exec" or run.mode == "plan":
        return None
    events, _ = await run.store.events.read(outset.events)
    denied = [each for each in events if isinstance(each, ToolDenied) and not each.tool.startswith(_ARRANGING)]
    started = {each.tool for each in events if isinstance(each, ToolStarted) and not each.tool.startswith(_ARRANGING)}
    if started:  # A job that only answers a question may well do without a command.
        denied = [each for each in denied if each.tool in _EDITS or (each.tool == "Bash" and run.options.coordinator)]
    succeeded = started & {each.tool for each in events if isinstance(each, ToolFinished) and not each.is_error}
    if not denied or succeeded - {*_READS, "Bash"} or await _has_changed_files(run, repository, outset):
        return None
    calls = listing(dict.fromkeys(f"{each.tool} {one_line(each.summary, 60)}".strip() for each in denied), 5)
    advice = "--permission-mode acceptEdits or --allow" if any(each.tool in _EDITS for each in denied) else "--allow"
    return (
        f"Nothing was done, because permission was denied for: {calls}. "
        f"Unless a rule or a hook forbids it, permit the work with {advice}."
    )


async def _has_changed_files(run: Run, repository: RunRepository, outset: Outset) -> bool:
    store = run.store
    record, entries = await store.record.read(), (await store.journal.entries())[outset.journal_entries :]
    if record.tip != (outset.tip or record.base) or any(isinstance(entry, Changed) for entry in entries):
        return True
    for name in (await store.roster.read()).members:
        if (await store.assignment(name).read()).work:
            return True
    if not store.has_worktree(MAIN):
        return False
    await repository.open()
    return await repository.worktree(MAIN).holds_unlanded_work(even_if_safe=True)
