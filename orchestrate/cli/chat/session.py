"""A chat from its first prompt to its last line: it opens runs, and passes the user's actions on to them."""

import math
import signal
from collections import deque
from dataclasses import replace
from functools import partial
from pathlib import Path

import trio
from rich.text import Text

from orchestrate import __version__
from orchestrate.cli.arguments.parsing import LATEST
from orchestrate.cli.chat import asking, live, past, slash
from orchestrate.cli.chat.bridge import Bridge
from orchestrate.cli.chat.execution import ChatExecution, Opening
from orchestrate.cli.chat.frame import Broke, Chose, Entered, Frame, Key, Left
from orchestrate.cli.chat.history import History
from orchestrate.cli.chat.view import View
from orchestrate.cli.output.reports import resume_command
from orchestrate.cli.output.terminal import money, plain
from orchestrate.concurrency import in_background
from orchestrate.config.home import user_home
from orchestrate.config.names import USER
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.mailbox.inbox import MailRefusedError
from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.approvals import Answer, as_pending
from orchestrate.runs.home import Home, project_of
from orchestrate.runs.store_failure import StoppedByStoreError, with_advice
from orchestrate.runtime.lifecycle.launch import Launch, Launcher
from orchestrate.store.following import following
from orchestrate.store.outages import OutageError
from orchestrate.text import plural, well_formed

_EXIT_CODES = {"completed": 0, "failed": 1, "stopped": 3}


class Session:
    _history: History

    def __init__(self, bridge: Bridge, directory: Path, environment: dict[str, str]) -> None:
        self._environment = environment
        self._bridge, self._directory = bridge, directory.resolve()
        self._view, self._home = View(bridge), Home.locate(environment)
        ask_trust = partial(asking.ask_about_trust, self._view)
        announce = partial(self._view.tell, style="yellow")
        self._launcher = Launcher(
            directory,
            environment,
            self._ask,
            ask_trust=ask_trust,
            accepts_no_sandbox=partial(asking.ask_about_no_sandbox, self._view),
            announce=announce,
        )
        self._execution: ChatExecution | None = None
        self._entered: deque[str] = deque()
        """What no run has been given yet."""
        self._has_input = trio.Event()
        self._tell_key, self._keys = trio.open_memory_channel[Key](math.inf)
        self._between_executions = trio.CancelScope()
        self._left: Left | None = None
        self._exit_code = 0

    async def run(self, opening: Opening) -> int:
        """Returns the exit code."""
        self._history = History(self._home.path, await project_of(self._directory))
        self._bridge.recall(self._history.read())
        self._bridge.offer(await slash.summaries(None))
        self._view.draw_frame = self._draw
        self._greet()
        try:
            async with in_background(self._view.keep_painting, self._take_actions, self._obey_keys):
                with self._between_executions:
                    await self._converse(await self._settled(opening))
        except StoppedByStoreError as error:
            error.exit_code = (self._left and self._left.exit_code) or error.exit_code
            raise
        finally:
            if draft := well_formed(self._bridge.draft).strip():
                self._history.add(draft)
            if draft or self._entered:
                self._view.tell("What you had typed is in the history: ↑ in the next chat here brings it back.")
            self._view.draw_frame = Frame
            self._view.paint()
        return (self._left and self._left.exit_code) or self._exit_code

    def _greet(self) -> None:
        home = user_home(self._environment)
        place = (
            Path("~") / self._directory.relative_to(home) if self._directory.is_relative_to(home) else self._directory
        )
        self._view.add(Text.assemble(("orchestrate", "bold cyan"), plain(f" {__version__} · {place} · /help", "dim")))

    async def _settled(self, opening: Opening) -> Opening | None:
        """With the run that a bare `--resume` or `--fork` stands for. None if the user picks none."""
        if opening.resume == LATEST:
            picked = await past.pick_conversation(self._view, self._home, self._directory)
            return replace(opening, resume=picked.id, fork=opening.fork or picked.is_running) if picked else None
        if opening.fork and opening.resume is None:
            return replace(opening, resume=await self._launcher.latest_chat())
        return opening

    async def _converse(self, opening: Opening | None) -> None:
        way_back: Opening | None = None
        while opening and not self._left:
            execution = None
            try:
                async with self._launcher.chat(opening.options, resume=opening.resume, fork=opening.fork) as launch:
                    execution = ChatExecution(opening, self._view, launch.store, self._environment, self._directory)
                    await self._attend(execution, launch)
            except UsageError as error:
                if execution:
                    await self._wait_to_try_again(execution, error)
                elif way_back:  # /resume named a run that cannot be opened.
                    self._view.tell(str(error), style="red")
                    opening, way_back = way_back, None
                else:
                    raise
            else:
                way_back = opening.moved_to(execution.store.id) if _has_begun(execution) else opening
                opening = execution.successor

    async def _attend(self, execution: ChatExecution, launch: Launch) -> None:
        store, opening = launch.store, execution.opening
        await execution.look()
        if opening.resume:
            await past.recap(execution)
        if opening.fork:
            self._view.tell(f"This is a copy of {opening.resume}, which stays as it is.")
        if (directory := execution.facts.scene.record.directory) != str(self._directory):
            self._view.tell(f"This conversation works in {directory}, where it began.", style="yellow")
        self._execution = execution
        try:
            async with (
                following(store.events, execution.note, store.earlier_events),
                in_background(
                    execution.keep_looking, partial(self._pass_on_input, execution), partial(self._offer, execution)
                ),
            ):
                await launch.go()
        finally:
            self._execution = None
            execution.story.close()
        with trio.CancelScope(shield=True):
            await self._say_goodbye(execution)

    async def _offer(self, execution: ChatExecution) -> None:
        """Keeps completion up to date: servers add their commands as they connect."""
        while True:
            known = await execution.store.slash_commands.read()
            self._bridge.offer(await slash.summaries(execution))
            await execution.store.slash_commands.until(known.__ne__)

    async def _wait_to_try_again(self, execution: ChatExecution, error: UsageError) -> None:
        """Leaving now would hand the rest of what is being typed to the shell."""
        self._exit_code = error.exit_code
        self._view.tell(str(error), style="red")
        self._view.tell(
            "Nothing was sent. Enter tries again, and Ctrl-D leaves; what you type stays in the history (↑)."
        )
        queued = () if execution.store.folder.exists() else execution.facts.queued
        unsent = [*(each.text for each in queued), *self._entered]
        self._entered.clear()
        messages = [text for text in unsent if not text.startswith(("!", "/"))]
        self._bridge.put_back("\n".join(messages or unsent[-1:]))  # After a !command they would run as part of it.
        if not self._left:
            await self._wait_for_input()

    async def _say_goodbye(self, execution: ChatExecution) -> None:
        scene = (await execution.look()).scene
        record, run_id = scene.record, execution.store.id
        self._exit_code = _EXIT_CODES.get(record.state, 0)
        if record.state != "completed" and record.reason:
            self._view.tell(record.reason, style="red" if record.state == "failed" else "yellow")
        if not _has_begun(execution):
            return
        notes = [f"Chat {run_id} · {money(scene.spending.total.cost_usd)}", *execution.at_leaving]
        if waiting := sum(not each.is_control for each in execution.facts.queued):
            notes.append(f"Sent when you resume: {plural(waiting, 'queued message')}")
        if record.branch and record.tip != record.base:
            notes.append(with_store_flag(f"What landed is on {record.branch}. To merge it: orchestrate apply {run_id}"))
        again = resume_command(run_id, record.cause, record.options.hard_budget).replace(" resume", " chat --resume", 1)
        self._view.tell(*notes, Text.assemble(("To go on: ", "dim"), (again, "bold")))

    def _draw(self) -> Frame:
        if self._execution:
            return self._execution.draw()
        waiting = list(live.queue_lines(list(self._entered), ""))
        return Frame(tuple(self._view.page.draw(Text(), *waiting)) if waiting else ())

    async def _ask(self, agent: str, request: PermissionRequest) -> Answer:
        assert self._execution
        return await asking.ask(self._view, self._execution.controls, as_pending(agent, request))

    async def _take_actions(self) -> None:
        """Nothing here waits for the user or the model, so that leaving always works."""
        while True:
            match action := await trio.to_thread.run_sync(self._bridge.actions.get, abandon_on_cancel=True):
                case Entered() if slash.is_exit(action.text):
                    await self._leave(Left())
                case Entered():
                    self._history.add(action.text)
                    self._entered.append(action.text)
                    self._has_input.set()
                case Chose():
                    self._view.note_choice(action)
                case Left():
                    await self._leave(action)
                case Broke():
                    raise action.error
                case Key():
                    self._tell_key.send_nowait(action)
            self._view.refresh()

    async def _leave(self, left: Left) -> None:
        self._left = self._left or left
        if not (execution := self._execution):
            self._between_executions.cancel()
            return
        execution.store.patience.hurry()
        try:
            if left.exit_code:
                execution.note_who_is_running()
                name = signal.Signals(left.exit_code - 128).name
                await execution.store.request_stop(USER, f"It was interrupted by {name}.")
            else:
                await execution.leave()
        except OutageError as error:
            raise StoppedByStoreError(with_advice(error, execution.store.id)) from error

    async def _wait_for_input(self) -> None:
        while not self._entered:
            self._has_input = trio.Event()
            await self._has_input.wait()

    async def _pass_on_input(self, execution: ChatExecution) -> None:
        """In order. What follows a /resume is for the next run."""
        while not execution.successor:
            await self._wait_for_input()
            try:
                await slash.carry_out(execution, self._entered[0])
            except OrchestrateError as error:
                self._view.tell(str(error), style="red")
                if isinstance(error, MailRefusedError):
                    self._view.tell("It is back in the input box. A long text can go in a file, given as @file.")
                    self._bridge.put_back(self._entered[0])
            except trio.Cancelled:
                if self._left or execution.successor:
                    self._entered.popleft()
                raise
            self._entered.popleft()
            with trio.CancelScope(shield=True):
                await execution.look()

    async def _obey_keys(self) -> None:
        async for key in self._keys:
            match self._execution, key:
                case ChatExecution() as execution, Key.INTERRUPT if execution.draw().is_busy:
                    await execution.controls.interrupt()
                case ChatExecution() as execution, Key.TO_BACKGROUND:
                    await execution.controls.to_background()
                case ChatExecution() as execution, Key.NEXT_MODE:
                    await execution.cycle_mode()
                case ChatExecution() as execution, Key.SHOW_MORE:
                    await past.show_last_result(execution)


def _has_begun(execution: ChatExecution) -> bool:
    return bool(execution.facts.scene.record.prompt or execution.facts.queued)
