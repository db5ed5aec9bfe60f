"""Asking the person at the terminal whether an agent may do something, and what it wants to know."""

import os
import re
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import trio
from rich.text import Text

from orchestrate.cli.diffs import diff_lines
from orchestrate.cli.progress import Progress
from orchestrate.cli.terminal import plain
from orchestrate.config.trust import Offer
from orchestrate.errors import TerminalClosedError
from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.mailbox.questions import Question
from orchestrate.runs.approvals import Answer, Pending, as_pending
from orchestrate.text import listing, one_line, plural, well_formed


def someone_is_there() -> bool:
    try:
        # A job in the background would be frozen by reading the terminal.
        return sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (OSError, AttributeError, ValueError):
        return False


def question_lines(pending: Pending, number: int = 0) -> list[Text]:
    """A permission question, or of an agent's own questions the one with this index."""
    agent = plain(pending.agent, "bold")
    if not pending.questions:
        return [
            Text.assemble(agent, " wants to use ", plain(pending.tool, "bold"), ":"),
            *(plain(f"  {line}", "cyan") for line in pending.detail.split("\n")),
            *(Text("  ") + line for line in diff_lines(pending.preview)),
            plain(f"It asks because {pending.reason}", "dim"),
        ]
    question, count = pending.questions[number], len(pending.questions)
    place = f" ({number + 1} of {count})" if count > 1 else ""
    lines = [Text.assemble(agent, f" asks{place}: ", plain(one_line(question.header), "bold"))]
    lines += [plain(f"  {line}", "cyan") for line in question.question.split("\n")]
    for position, option in enumerate(question.options, 1):
        about = plain(f"  {one_line(option.description, 1000)}".rstrip(), "dim")
        lines.append(Text.assemble(f"  {position}. ", plain(one_line(option.label), "bold"), about))
    return lines


def question_prompt(pending: Pending, number: int = 0) -> str:
    if pending.questions and not pending.questions[number].options:
        return "Type your answer: "
    if pending.questions:
        choice = "numbers, such as 1,2" if pending.questions[number].multi_select else "a number"
        return f"Type {choice}, or your own answer: "
    always = f" [a]lways {listing(pending.always)}," if pending.always else ""
    return f"Allow? [y]es,{always} [n]o, or type why not: "


def read_answer(pending: Pending, typed: Sequence[str]) -> Answer:
    """From one line for each question. For a permission, anything but a clear yes is a no."""
    lines = [well_formed(line).strip() for line in typed]
    if pending.questions:
        return Answer(allowed=any(lines), answers=tuple(map(_chosen, pending.questions, lines)))
    (line,) = lines
    if re.fullmatch(r"(y|yes|a|always)([ ,]+please)?[.!]?", line.lower()):
        return Answer(allowed=True, always=line.lower().startswith("a"))
    return Answer(allowed=False, reason="" if line.lower() in ("n", "no") else line)


def _chosen(question: Question, typed: str) -> str:
    """The labels that numbers stand for. Anything else is the user's own answer, and so is a label that is a number."""
    labels = {str(position): option.label for position, option in enumerate(question.options, 1)}
    numbers = dict.fromkeys(typed.replace(",", " ").split())
    is_choice = numbers.keys() <= labels.keys() and (question.multi_select or len(numbers) == 1)
    return ", ".join(labels[number] for number in numbers) if is_choice and typed not in labels.values() else typed


async def ask_at_terminal(progress: Progress, agent: str, request: PermissionRequest) -> Answer:
    pending, console, typed = as_pending(agent, request), progress.console, []
    with asking(progress):
        for number in range(len(pending.questions) or 1):
            lines = question_lines(pending, number)
            console.print(Text("\n").join([Text(), *lines]), soft_wrap=True)
            if sum(1 + line.cell_len // console.width for line in lines) > console.height // 2:
                size = plural(len(request.detail.split("\n")) + len(diff_lines(request.preview)), "line")
                start = one_line(request.detail, 60)  # Its beginning may have scrolled away.
                console.print(plain(f"That is {size}; scroll up for all. It starts: {start}", "yellow"))
            typed.append(await read_line(progress, question_prompt(pending, number)))
    return read_answer(pending, typed)


async def ask_about_no_sandbox(progress: Progress, why: str) -> bool:
    with asking(progress):
        progress.console.print(plain(why, "yellow"), soft_wrap=True)
        return await _says_yes(progress, "Go on without one? [y]es, or [n]o to stop: ")


async def ask_about_trust(progress: Progress, offer: Offer, was_trusted: bool) -> bool:
    with asking(progress):
        since = " They have changed since you trusted it." if was_trusted else ""
        progress.console.print(
            plain(f"{offer.project} has settings of its own.{since} They would:", "bold"), soft_wrap=True
        )
        for item in offer.items:
            progress.console.print(plain(f"  {item}", "cyan"), soft_wrap=True)
        return await _says_yes(progress, "Trust them? [y]es, or [n]o to go on without them: ")


async def ask_to_go_on(progress: Progress, why: str) -> bool:
    """For a batch. A closed terminal stops it just as a no does."""
    with asking(progress), suppress(TerminalClosedError):
        progress.console.print(plain(why, "bold"), soft_wrap=True)
        return await _says_yes(progress, "Go on? [y]es, or [n]o to stop: ")
    return False


async def _says_yes(progress: Progress, prompt: str) -> bool:
    return (await read_line(progress, prompt)).lower() in ("y", "yes")


@contextmanager
def asking(progress: Progress) -> Iterator[None]:
    """Take the terminal for a question."""
    with progress.paused():
        with suppress(termios.error):  # `read_line` finds out that it was closed.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question does not answer it.
        yield


async def read_line(progress: Progress, prompt: str) -> str:
    progress.console.print(plain(prompt), end="", soft_wrap=True)
    try:
        await trio.lowlevel.wait_readable(sys.stdin)
    except trio.Cancelled:
        progress.console.print(plain("(no longer asked)", "dim"))
        raise
    with suppress(OSError):
        typed = os.read(sys.stdin.fileno(), 4096)
        if typed or sys.stdin.isatty():  # Ctrl-D gives nothing too, but leaves a terminal.
            return typed.decode(errors="replace").strip()
    raise TerminalClosedError("The terminal was closed while a question was open.")
