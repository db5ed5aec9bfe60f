"""Asking the person at the terminal whether an agent may do something."""

import os
import re
import sys
import termios

import trio
from rich.text import Text

from orchestrate.cli.progress import Progress
from orchestrate.cli.terminal import plain
from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.runtime.approvals import Answer
from orchestrate.runtime.trust import Offer
from orchestrate.text import listing, one_line, plural


def someone_is_there() -> bool:
    try:
        # A job in the background would be frozen by reading the terminal.
        return sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (OSError, AttributeError, ValueError):
        return False


async def ask_at_terminal(progress: Progress, agent: str, request: PermissionRequest) -> Answer:
    """Anything but a clear yes is a no."""
    with progress.paused():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question does not answer it.
        progress.console.print(Text.assemble("\n", (agent, "bold"), " wants to use ", (request.tool, "bold"), ":"))
        progress.console.print(plain("  " + request.detail.replace("\n", "\n  "), "cyan"), soft_wrap=True)
        for line in request.preview.splitlines():
            progress.console.print(plain(f"  {line}", {"+": "green", "-": "red"}.get(line[:1], "dim")), soft_wrap=True)
        lines = request.detail.split("\n")
        if len(lines) + len(request.detail) // progress.console.width > progress.console.height // 2:
            start = one_line(request.detail, 60)  # Its beginning may have scrolled away.
            progress.console.print(
                plain(f"That is {plural(len(lines), 'line')}; scroll up for all. It starts: {start}", "yellow")
            )
        progress.console.print(plain(f"It asks because {request.reason}", "dim"), soft_wrap=True)
        always = f" [a]lways {listing(request.suggestions)}," if request.suggestions else ""
        typed = await _read_line(progress, f"Allow? [y]es,{always} [n]o, or type why not: ")
    if re.fullmatch(r"(y|yes|a|always)([ ,]+please)?[.!]?", typed.lower()):
        return Answer(allowed=True, always=typed.lower().startswith("a"))
    return Answer(allowed=False, reason="" if typed.lower() in ("n", "no") else typed)


async def ask_about_trust(progress: Progress, offer: Offer, was_trusted: bool) -> bool:
    with progress.paused():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        since = " They have changed since you trusted it." if was_trusted else ""
        progress.console.print(
            plain(f"{offer.project} has settings of its own.{since} They would:", "bold"), soft_wrap=True
        )
        for item in offer.items:
            progress.console.print(plain(f"  {item}", "cyan"), soft_wrap=True)
        return (await _read_line(progress, "Trust them? [y]es, or [n]o to go on without them: ")).lower() in (
            "y",
            "yes",
        )


async def _read_line(progress: Progress, prompt: str) -> str:
    progress.console.print(plain(prompt), end="", soft_wrap=True)
    try:
        await trio.lowlevel.wait_readable(sys.stdin)
    except trio.Cancelled:
        progress.console.print(plain("(no longer asked)", "dim"))
        raise
    return os.read(sys.stdin.fileno(), 4096).decode(errors="replace").strip()
