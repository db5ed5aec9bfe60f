"""Going back: to an earlier conversation, to an earlier message, or to a result that was shown in brief."""

import time
from pathlib import Path

from rich.console import Group
from rich.text import Text

from orchestrate.agents.transcript import Replied, Resulted, Rewound, Told
from orchestrate.analysis.chats import Resumable, conversations
from orchestrate.cli.chat import calls
from orchestrate.cli.chat.execution import ChatExecution
from orchestrate.cli.chat.frame import Menu, Option
from orchestrate.cli.chat.markdown import Markdown
from orchestrate.cli.chat.page import Hanging
from orchestrate.cli.chat.view import View, users_words
from orchestrate.cli.output.terminal import money, plain
from orchestrate.config.names import MAIN
from orchestrate.control import rewind as rewinding
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.models import messages
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.home import Home
from orchestrate.text import one_line, plural

_EXCHANGES_RECAPPED = 3
_FILES_LISTED = 10
_WAYS_BACK = {
    "The conversation and the files": (True, True),
    "Only the conversation": (True, False),
    "Only the files": (False, True),
}


async def pick_conversation(view: View, home: Home, directory: Path, *, but: str | None = None) -> Resumable | None:
    found = [each for each in await conversations(home, directory) if each.id != but]
    if not found:
        raise UsageError(f"There is no {'other' if but else 'earlier'} conversation in this project.")

    def option(each: Resumable) -> Option:
        running = " · open elsewhere, so you get a copy" if each.is_running else ""
        about = f"{_ago(each.active_at)} · {money(each.cost_usd)} · {each.id}{running}"
        return Option(one_line(each.first_words, 32), about)

    choice = await view.choose(Menu("Go on with which conversation?", tuple(map(option, found))))
    return found[choice.options[0]] if choice.options else None


async def resume(execution: ChatExecution, run: str) -> None:
    if run and execution.store.id.startswith(run.lower()):
        raise UsageError("That is this conversation.")
    if run:
        await execution.leave(execution.opening.moved_to((await execution.home.find(run, execution.directory)).id))
    elif picked := await pick_conversation(execution.view, execution.home, execution.directory, but=execution.store.id):
        await execution.leave(execution.opening.moved_to(picked.id, fork=picked.is_running))


async def recap(execution: ChatExecution) -> None:
    """The last few of the user's messages, each with the model's last words about it."""
    checkpoints = await rewinding.checkpoints(execution.store)
    answers: dict[int, str] = {}
    number, is_taken_back = 0, False
    for record in (await execution.store.transcript(MAIN).read())[0]:
        if isinstance(record, Told) and record.checkpoint:
            number, is_taken_back = record.checkpoint, False
        elif isinstance(record, Rewound):
            is_taken_back = is_taken_back or record.checkpoint is not None
        elif isinstance(record, Replied) and not is_taken_back:
            words = "\n\n".join(block.text for block in record.content if isinstance(block, messages.Text))
            answers[number] = words or answers.get(number, "")
    if (earlier := len(checkpoints) - _EXCHANGES_RECAPPED) > 0:
        logs = with_store_flag(f"orchestrate logs {execution.store.id}")
        execution.view.tell(f"For the {plural(earlier, 'message')} before these: {logs}")
    for checkpoint in checkpoints[-_EXCHANGES_RECAPPED:]:
        execution.view.add(Text(), users_words(checkpoint.prompt))
        if answer := answers.get(checkpoint.number):
            execution.view.add(Text(), Hanging("● ", Markdown(answer)))


async def rewind(execution: ChatExecution, _arguments: str) -> None:
    if execution.story.turn_began_at:
        raise UsageError("A turn is under way. Press Esc to interrupt it, and then rewind.")
    view, checkpoints = execution.view, (await rewinding.checkpoints(execution.store))[::-1]
    if not checkpoints:
        raise UsageError("There is no message to go back to yet.")
    options = tuple(Option(one_line(each.prompt, 60), _ago(each.at)) for each in checkpoints)
    if not (choice := await view.choose(Menu("Go back to before which message?", options))).options:
        return
    checkpoint = checkpoints[choice.options[0]]
    changes, has_files = await _file_changes(execution, checkpoint.number)
    ways = [way for way, (_, files) in _WAYS_BACK.items() if has_files or not files]
    subject = [Group(users_words(one_line(checkpoint.prompt, 200)), *changes)]
    if not (choice := await view.choose(Menu("What goes back?", tuple(map(Option, ways))), subject)).options:
        return
    conversation, files = _WAYS_BACK[ways[choice.options[0]]]
    control = await execution.controls.rewind(checkpoint.number, conversation=conversation, files=files)
    if await execution.succeeds(control) and conversation:
        view.bridge.put_back(checkpoint.prompt)


async def show_last_result(execution: ChatExecution) -> None:
    records, _ = await execution.store.transcript(MAIN).read()
    if last := next((each for each in reversed(records) if isinstance(each, Resulted)), None):
        execution.view.tell("The latest result, as the model got it:")
        execution.view.add(calls.below([plain(last.result.shown)]))
    else:
        execution.view.bridge.hint("No tool has given a result yet")


async def _file_changes(execution: ChatExecution, checkpoint: int) -> tuple[list[Text], bool]:
    """What rewinding the files would do, and whether that is anything."""
    try:
        steps = await rewinding.preview(execution.store, checkpoint)
    except OrchestrateError as error:
        return [plain(f"  {error}", "yellow")], False
    lines = []
    for step in steps[:_FILES_LISTED]:
        name = rewinding.name_of(step.path, execution.directory)
        warning = step.problem or ("it may hold changes of yours, which are kept" if step.is_foreign else "")
        lines.append(Text.assemble(plain(f"  {step.action} {name}"), plain(f"  {warning}", "yellow")))
    if len(steps) > _FILES_LISTED:
        lines.append(plain(f"  and {plural(len(steps) - _FILES_LISTED, 'more file')}"))
    return lines or [plain("  No agent has changed a file since.", "dim")], bool(steps)


def _ago(moment: float) -> str:
    seconds = time.time() - moment
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    return next((f"{plural(int(seconds // size), unit)} ago" for unit, size in units if seconds >= size), "just now")
