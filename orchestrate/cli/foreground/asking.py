"""Asking the person at the terminal: an agent's questions, trust, the check, and the lead's plan."""

import os
import re
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import trio
from rich.text import Text

from orchestrate.analysis.results import RunResult
from orchestrate.cli.foreground.progress import Progress
from orchestrate.cli.output.diffs import diff_lines
from orchestrate.cli.output.questions import question_lines, question_prompt, read_answer
from orchestrate.cli.output.reports import plan_lines
from orchestrate.cli.output.terminal import plain, show
from orchestrate.config.trust import Offer
from orchestrate.errors import TerminalClosedError
from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.runs.approvals import Answer, as_pending
from orchestrate.runs.record import Checks
from orchestrate.runtime.lifecycle.plan_approval import PlanAnswer
from orchestrate.text import one_line, plural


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


_YES = re.compile(r"(y|yes|yeah|yep|ok|okay|go|go ahead|start)([ ,]+please)?[.!]?", re.IGNORECASE)


_NO = re.compile(r"(n|no|q|quit|stop|exit|cancel)[.!]?", re.IGNORECASE)


_DETAILS = ("d", "details")


_EMPTY_ANSWERS = 3

_SECONDS_TO_SAVE = 60


async def offer_checks(progress: Progress, left: Sequence[Checks], failure: str | None) -> Checks | None:
    """With no suggestion left, the user can still type commands."""
    with asking(progress):
        if failure:
            show("", *(plain(line) for line in failure.split("\n")), "", stderr=True)
            heading = "That fails before any change. " + ("The next suggestion:" if left else "No suggestion is left.")
        else:
            heading = "With no --verify, work lands unchecked. This repository seems to have a check:"
        show(plain(heading, "bold"), stderr=True)
        no = "[n]o to stop: " if failure else "[n]o to go on without: "
        if not left:
            typed = await _answer(progress, f"Try commands of your own? [y]es, or {no}")
            return await _typed_checks(progress) if _YES.fullmatch(typed) else None
        for checks in left:
            show(plain(f"  {checks.as_options}", "cyan"), stderr=True)
            skip = "" if checks is left[-1] else " [s]kip to the next,"
            typed = (await _answer(progress, f"Try it? [y]es,{skip} [t]ype your own, or {no}")).lower()
            if typed in ("t", "type"):
                return await _typed_checks(progress)
            if typed not in ("s", "skip"):
                return checks if _YES.fullmatch(typed) else None
    return None


async def _typed_checks(progress: Progress) -> Checks | None:
    setup = await read_line(progress, "Set-up command (Enter for none): ")
    verify = await _answer(progress, "Check command: ")
    return Checks(verify, setup or None) if verify else None


async def offer_to_save(progress: Progress, checks: Checks) -> bool:
    """The check may have taken minutes. If the user has left meanwhile, the work must start all the same."""
    with asking(progress), trio.move_on_after(_SECONDS_TO_SAVE):
        show(plain("This passes:", "bold"), plain(f"  {checks.as_options}", "cyan"), stderr=True)
        question = "Save it in your own settings for this project, so that later runs need no flags? [y]es or [n]o: "
        return bool(_YES.fullmatch(await _answer(progress, question)))
    return False


async def ask_about_plan(progress: Progress, plan: RunResult) -> PlanAnswer:
    with asking(progress):
        show("", *plan_lines(plan), "", stderr=True)
        question = "Start? [y]es, [n]o, [d]etails, or type what to change: "
        while (typed := await _answer(progress, question)).lower() in _DETAILS:
            show("", *plan_lines(plan, in_full=True), "", stderr=True)
    if _YES.fullmatch(typed):
        return PlanAnswer(starts=True)
    return PlanAnswer(starts=False, changes="" if _NO.fullmatch(typed) else typed)


async def _answer(progress: Progress, question: str) -> str:
    """A stray Enter decides nothing, but several in a row are a no."""
    for _ in range(_EMPTY_ANSWERS):
        if typed := await read_line(progress, question):
            return typed
    return ""
