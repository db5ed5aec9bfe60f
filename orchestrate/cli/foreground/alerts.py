"""Calling the user back to a run: with the terminal's bell and title, and with `--notify`.

A notification passes through someone else's service, so it holds no command, diff or other text of a model's.
"""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

import trio

from orchestrate.analysis.observer import Observer
from orchestrate.cli.foreground.notifier import Notifier
from orchestrate.cli.output.terminal import money, plain, show
from orchestrate.concurrency import in_background
from orchestrate.config.names import RUNTIME
from orchestrate.errors import OrchestrateError
from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.store import RunStore
from orchestrate.store.files import StoreError
from orchestrate.text import plural, printable

_SAVE_TITLE, _RESTORE_TITLE, _BELL = "\x1b[22;2t", "\x1b[23;2t", "\a"
_TITLE_SECONDS = 1.0
_CAUSES = {"budget": "its limit on spending", "timeout": "--timeout", "max_new_tasks": "--max-new-tasks"}


class Alerts:
    def __init__(self, store: RunStore, project: Path, terminal: IO[str] | None, urls: Sequence[str]) -> None:
        self._store, self._terminal = store, terminal
        self._name = f"Run {store.id} in {printable(project.name)}"
        self._notifier = Notifier(urls) if urls else None
        self._nursery: trio.Nursery | None = None
        self.is_at_plan = False

    @asynccontextmanager
    async def watching(self, is_muted: Callable[[], bool]) -> AsyncIterator[None]:
        """Tells of questions during the block, unless `is_muted`."""
        jobs = [partial(self._tell_of_questions, is_muted)] if self._terminal or self._notifier else []
        self._write(_SAVE_TITLE)
        try:
            async with in_background(*jobs, *([self._keep_title] if self._terminal else [])) as self._nursery:
                yield
        finally:
            self._nursery = None
            self._write(_RESTORE_TITLE + _BELL)

    @asynccontextmanager
    async def telling_of_errors(self) -> AsyncIterator[None]:
        try:
            yield
        except (OrchestrateError, OSError):
            await self._send("could not go on", "Its terminal says why.")
            raise

    def leave_terminal(self) -> None:
        self._write(_RESTORE_TITLE)
        self._terminal = None

    def tell_of_question(self, text: str) -> None:
        assert self._nursery
        self._write(_BELL)
        self._nursery.start_soon(self._send, "has a question", text)

    async def tell_of_end(self) -> None:
        if not self._notifier:
            return
        run = await Observer(self._store).run_result()
        own = [task for task in run.tasks if not task.already_done]
        landed = sum(task.status == "completed" for task in own)
        lines = [
            f"It reached {_CAUSES[run.cause]}." if run.cause in _CAUSES else "",
            f"{landed:,} of {plural(len(own), 'task')} landed on {run.branch}." if run.branch else "",
            f"Pull request: {run.pull_request}" if run.pull_request else "",
            f"Spent: {money(run.total_cost_usd)}",
            self._advice("To go on", "resume") if run.state == "stopped" else "",
            self._advice("For more", "status"),
        ]
        news = f"{run.state}, but its pull request failed" if run.pull_request_error else run.state
        await self._send(news, "\n".join(filter(None, lines)))

    async def tell_of_end_of_watch(self, state: str, url: str) -> None:
        why = "\nIts terminal says why." if state == "open" else ""
        await self._send(f"is no longer watched: its pull request is {state}", f"Pull request: {url}{why}")

    async def _tell_of_questions(self, is_muted: Callable[[], bool]) -> None:
        told: set[str] = set()
        with suppress(StoreError):  # The run meets a damaged store itself, and says what to do.
            while True:
                new = await self._store.mailbox.wait(
                    RUNTIME, lambda mail: isinstance(mail.body, PermissionRequest) and mail.id not in told
                )
                told.update(mail.id for mail in new)
                if not is_muted():
                    who = "It is at a limit, and" if new[0].sender == RUNTIME else "An agent"
                    self.tell_of_question(f"{who} waits for your answer.\n{self._advice('To answer', 'watch')}")

    async def _keep_title(self) -> None:
        shown = ""
        with suppress(StoreError):
            while self._terminal:
                counts = (await self._store.board.read()).counts
                mail = await self._store.mailbox.unread(RUNTIME)
                asks = self.is_at_plan or any(isinstance(each.body, PermissionRequest) for each in mail)
                total = counts.total() - counts["cancelled"]
                news = "question" if asks else f"{counts['completed']}/{total} landed" if total else "working"
                if news != shown:
                    self._write(f"\x1b]2;{(shown := news)} - orchestrate {self._store.id}\x1b\\")
                await trio.sleep(_TITLE_SECONDS)

    async def _send(self, news: str, text: str) -> None:
        if self._notifier and (failure := await self._notifier.send(f"{self._name} {news}", text)):
            with suppress(StoreError):
                await self._store.warn_once(failure)
            if not self._nursery:  # Nobody follows the run's events any more.
                show(plain(failure, "yellow"), stderr=True)

    def _advice(self, purpose: str, command: str) -> str:
        return with_store_flag(f"{purpose}: orchestrate {command} {self._store.id}")

    def _write(self, codes: str) -> None:
        if self._terminal:
            with suppress(OSError):
                os.write(self._terminal.fileno(), codes.encode())  # A buffer would keep them, and fail again at exit.
