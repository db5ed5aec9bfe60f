"""Going back to before one of the user's messages: in the conversation, in the files, or in both."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from orchestrate.agents.agent import Agent
from orchestrate.agents.conversation import Checkpoint, Conversation
from orchestrate.agents.framing import notice
from orchestrate.errors import UsageError
from orchestrate.runtime.roster import MAIN
from orchestrate.runtime.run_store import RunStore
from orchestrate.text import listing, plural, well_formed
from orchestrate.tools.files import undoing
from orchestrate.tools.files.undoing import FileRewind
from orchestrate.tools.journal import CHECKPOINTS_KEPT, Changed

COMMANDS_STAY = "What commands changed is not restored."


async def checkpoints(store: RunStore) -> list[Checkpoint]:
    """The oldest first."""
    conversation = Conversation()
    for record in (await store.transcript(MAIN).read())[0]:
        conversation.apply(record)
    return conversation.checkpoints


async def preview(store: RunStore, number: int) -> list[FileRewind]:
    """What rewinding the files would do. Raises `UsageError` if their copies are gone."""
    return await undoing.plan(store.journal, await _changes_since(store, number))


async def rewind(store: RunStore, agent: Agent, number: int, *, conversation: bool, files: bool) -> str:
    """For the main agent, between turns. Returns what to tell the user.

    The files come first, so that a crash leaves the checkpoint to try again.
    """
    if not any(each.number == number for each in agent.conversation.checkpoints):
        raise UsageError(
            f"Message {number} cannot be gone back to. Choose one of the last {CHECKPOINTS_KEPT} in the conversation."
        )
    root = Path((await store.record.read()).directory)
    report, note = ["The conversation is back to before that message."] if conversation else [], ""
    if files:
        aside = store.set_aside / f"{number}-{secrets.token_hex(3)}"
        steps = await undoing.undo(store.journal, await _changes_since(store, number), aside)
        report += [*_describe(steps, root), COMMANDS_STAY]
        if not conversation and (undone := [_name(each.path, root) for each in steps if not each.problem]):
            note = f"The user has undone recent changes to these files: {listing(undone, 30)}."
    elif changes := await store.journal.changes_since(number):
        report.append("The files stay as they are.")
        changed = dict.fromkeys(_name(Path(each.path), root) for each in changes)
        note = f"The user has taken back later turns, but kept their changes to these files: {listing(changed, 30)}."
    await agent.rewind(number if conversation else None, note and notice(note))
    return well_formed("\n".join(report))


async def _changes_since(store: RunStore, number: int) -> list[Changed]:
    if (changes := await store.journal.changes_since(number)) is None:
        raise UsageError(
            "This run has no copies of the files from before that message: it has been cleaned or forked since. "
            "Rewind only the conversation, or choose a later message."
        )
    return changes


def _describe(steps: Sequence[FileRewind], root: Path) -> list[str]:
    lines = []
    for action, verb in (("restore", "Restored"), ("remove", "Removed")):
        if names := [_name(each.path, root) for each in steps if each.action == action and not each.problem]:
            lines.append(f"{verb} {plural(len(names), 'file')}: {listing(names)}.")
    for step in steps:
        name = _name(step.path, root)
        if step.problem:
            lines.append(f"{name} is left as it is: {step.problem}.")
        elif step.kept_at:
            lines.append(f"{name} had also been changed by you or a command. That version is kept: {step.kept_at}")
        elif step.is_foreign:
            lines.append(f"{name} had been deleted by you or a command, and is back.")
    return lines or ["No file needed restoring."]


def _name(path: Path, root: Path) -> str:
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
