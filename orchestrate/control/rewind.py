"""Going back to before one of the user's messages: in the conversation, in the files, or in both."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import trio

from orchestrate.agents.agent import Agent
from orchestrate.agents.conversation import Checkpoint, Conversation
from orchestrate.agents.framing import notice
from orchestrate.config.names import MAIN
from orchestrate.errors import UsageError
from orchestrate.runs.store import RunStore
from orchestrate.text import listing, plural, well_formed
from orchestrate.tools.checkpoints import undoing
from orchestrate.tools.checkpoints.journal import CHECKPOINTS_KEPT, Changed
from orchestrate.tools.checkpoints.undoing import FileRewind

_FILES_EXPLAINED = 20


async def checkpoints(store: RunStore) -> list[Checkpoint]:
    """The oldest first."""
    conversation = Conversation()
    for record in (await store.transcript(MAIN).read())[0]:
        conversation.apply(record)
    return conversation.checkpoints


async def preview(store: RunStore, number: int) -> list[FileRewind]:
    """What rewinding the files would do. Raises `UsageError` if their copies are gone."""
    await store.recorder((await store.record.read()).directory).catch_up()
    return worth_naming(await undoing.plan(store.journal, await _changes_since(store, number)))


async def rewind(store: RunStore, agent: Agent, number: int, *, conversation: bool, files: bool) -> str:
    """For the main agent, between turns. Returns what to tell the user.

    The files come first, so that a crash leaves the checkpoint to try again.
    """
    if not any(each.number == number for each in agent.conversation.checkpoints):
        raise UsageError(
            f"Message {number} cannot be gone back to. Choose one of the last {CHECKPOINTS_KEPT} in the conversation."
        )
    root = Path((await store.record.read()).directory)
    recorder = store.recorder(str(root))
    await recorder.catch_up()
    report, note = ["The conversation is back to before that message."] if conversation else [], ""
    if files:
        aside = store.set_aside / f"{number}-{secrets.token_hex(3)}"
        steps = worth_naming(await undoing.undo(recorder, await _changes_since(store, number), aside))
        report += describe(steps, root, aside)
        if await trio.Path(aside).exists():
            report.append(f"All that this replaced is in {aside}")
        if not conversation and (undone := [name_of(each.path, root) for each in steps if not each.problem]):
            note = f"The user has undone recent changes to these files: {listing(undone, 30)}."
    elif changes := await store.journal.changes_since(number):
        report.append("The files stay as they are.")
        changed = dict.fromkeys(name_of(each.file, root) for each in changes)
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


def worth_naming(steps: Sequence[FileRewind]) -> list[FileRewind]:
    """Leaves out a folder if something in it is listed."""
    folders = {folder for step in steps for folder in step.path.parents}
    return [step for step in steps if step.problem or not (step.is_folder and step.path in folders)]


def describe(steps: Sequence[FileRewind], root: Path, aside: Path) -> list[str]:
    lines = []
    for action, verb in (("restore", "Restored"), ("remove", "Removed")):
        if names := [name_of(each.path, root) for each in steps if each.action == action and not each.problem]:
            lines.append(f"{verb} {plural(len(names), 'file')}: {listing(names)}.")
    notes = [note for step in steps if (note := _explain(step, name_of(step.path, root)))]
    lines += notes[:_FILES_EXPLAINED]
    if more := len(notes[_FILES_EXPLAINED:]):
        lines.append(f"There are such notes on {plural(more, 'more file')}. All that was kept is in {aside}")
    return lines or ["No file needed restoring."]


def _explain(step: FileRewind, name: str) -> str | None:
    if step.problem:
        earlier = f" Its earlier version is kept: {step.kept_at}" if step.kept_at else ""
        return f"{name} is left as it is: {step.problem}.{earlier}"
    if step.kept_at:
        return f"{name} may have held changes of yours too. That version is kept: {step.kept_at}"
    if step.is_foreign and not step.present:
        return f"{name} is back, though it may have been you who deleted it."
    return None


def name_of(path: Path, root: Path) -> str:
    return well_formed(str(path.relative_to(root) if path.is_relative_to(root) else path))
