"""One chat for as long as the editor has it open: it runs the chat, and passes the editor's requests on as mail."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from orchestrate import events
from orchestrate.acp import schema
from orchestrate.acp.rpc import Connection
from orchestrate.acp_server import asking, prompts
from orchestrate.acp_server.editors_servers import written_out
from orchestrate.acp_server.replay import replay
from orchestrate.acp_server.view import View
from orchestrate.concurrency import in_background, race
from orchestrate.config.names import MAIN
from orchestrate.config.options import Chosen
from orchestrate.control.chat import MODE_SUMMARIES
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.mailbox.mail import PermissionRequest
from orchestrate.runs.approvals import Answer, as_pending
from orchestrate.runtime.lifecycle.launch import Launch, Launcher

_STOP_REASONS = {
    "completed": "end_turn",
    "interrupted": "cancelled",
    "max_turns": "max_turn_requests",
    "output_limit": "max_tokens",
    "context_exhausted": "max_tokens",
}
"""Any other ending is an error. The protocol's `refusal` would say that the message has left the conversation."""


class Session:
    _view: View
    """Of the latest execution."""

    def __init__(
        self,
        connection: Connection,
        nursery: trio.Nursery,
        directory: Path,
        environment: Mapping[str, str],
        options: Chosen,
        servers: Sequence[schema.McpServer],
        session_id: str,
    ) -> None:
        self.id = session_id
        """For a new chat, empty until it has started."""
        self._connection, self._nursery = connection, nursery
        self._directory, self._environment, self._options, self._servers = directory, environment, options, servers
        self._is_attached = trio.Event()
        self._starting = trio.Lock()
        self._has_ended = trio.Event()
        self._has_ended.set()
        self._failure: OrchestrateError | OSError | None = None
        self._cancels: list[trio.Event] = []
        """One for each prompt that has yet to be answered."""

    async def start(self) -> None:
        """Unless it is running. So a chat that a limit or `orchestrate stop` has ended goes on at the next request."""
        async with self._starting:
            if not self._has_ended.is_set():
                return
            if isinstance(self._failure, UsageError) and not self._view.store.folder.exists():
                raise self._failure
            self._has_ended, self._failure, has_started = trio.Event(), None, trio.Event()
            self._nursery.start_soon(self._run, has_started)
            try:
                await self._while_running(has_started.wait)
            except trio.Cancelled:  # The editor has gone.
                self._nursery.start_soon(self._close_once, has_started)
                raise

    async def attach(self, *, replays: bool = False) -> schema.Modes:
        """The last step before the editor gets its answer, since until then it does not expect news."""
        if replays:
            for update in replay((await self._view.store.transcript(MAIN).read())[0], self._view.directory):
                self._send(update)
        mode = (await self._view.controls.settings()).mode
        self._is_attached.set()
        return schema.Modes(mode, [schema.Mode(name, name, summary) for name, summary in MODE_SUMMARIES.items()])

    async def prompt(self, blocks: Sequence[schema.Content]) -> str:
        """Returns the stop reason, when the turn that took the message has ended."""
        self._cancels.append(cancelled := trio.Event())
        try:
            outcome = await self._carry_out(blocks, cancelled)
        except OrchestrateError:
            if not cancelled.is_set():
                raise
            return "cancelled"
        finally:
            self._cancels.remove(cancelled)
        if cancelled.is_set():
            return "cancelled"
        if isinstance(outcome, events.ControlDone):
            self._view.story.tell(outcome.text)
            return "end_turn"
        if outcome.ending not in _STOP_REASONS:
            raise OrchestrateError(outcome.explanation)
        self._view.story.tell_of_ending(outcome)
        return _STOP_REASONS[outcome.ending]

    async def cancel(self) -> None:
        for cancelled in self._cancels:
            cancelled.set()
        if not (self._cancels or self._has_ended.is_set()):  # News from the background starts turns too.
            await self._view.controls.interrupt()

    async def set_mode(self, mode: str) -> None:
        await self.start()
        outcome = await self._outcome(await self._view.controls.set_mode(mode))
        if isinstance(outcome, events.ControlDone) and not outcome.succeeded:
            raise UsageError(outcome.text)

    async def close(self) -> None:
        for cancelled in self._cancels:
            cancelled.set()
        async with self._starting:
            if not self._has_ended.is_set():
                self._view.store.patience.hurry()
                with suppress(OrchestrateError, OSError):  # A store that fails ends the run too.
                    await self._view.controls.leave()
            await self._has_ended.wait()

    async def _close_once(self, has_started: trio.Event) -> None:
        await race(has_started.wait, self._has_ended.wait)
        await self.close()

    async def _run(self, has_started: trio.Event) -> None:
        try:
            with written_out(self._servers, self._environment) as servers:
                launcher = Launcher(self._directory, self._environment, self._ask, editors_servers=servers)
                async with launcher.chat(self._options, resume=self.id or None) as launch:
                    await self._attend(launch, has_started)
        except (OrchestrateError, OSError) as error:
            self._failure = error
        finally:
            self._has_ended.set()

    async def _attend(self, launch: Launch, has_started: trio.Event) -> None:
        store, self.id = launch.store, self.id or launch.store.id
        self._view = view = View(store, Path((await store.record.read()).directory), self._send)
        if view.directory != self._directory.resolve():
            view.story.tell(f"This conversation works in {view.directory}, where it began.")

        async def show() -> None:
            await view.until_started()
            has_started.set()
            await self._is_attached.wait()
            await view.keep_up()

        try:
            async with in_background(show):
                await launch.go()
        finally:
            if self._is_attached.is_set():
                with trio.move_on_after(2, shield=True):
                    await view.catch_up()
                view.story.close()
        record = await store.record.read()
        if record.state != "completed" and record.reason:
            if self._is_attached.is_set() and not self._cancels:
                view.story.tell(record.reason)
            raise OrchestrateError(record.reason)

    async def _carry_out(
        self, blocks: Sequence[schema.Content], cancelled: trio.Event
    ) -> events.TurnEnded | events.ControlDone:
        text, attachments = prompts.message_of(blocks)
        await self.start()
        view = self._view
        view.story.note_prompt()
        mail_id = await prompts.send(view.controls, text, attachments)

        async def interrupt_if_cancelled() -> None:
            await cancelled.wait()  # Only now, so that the interrupt cannot overtake the message.
            await view.controls.interrupt()

        async with in_background(interrupt_if_cancelled):
            return await self._outcome(mail_id)

    async def _outcome(self, mail_id: str) -> events.TurnEnded | events.ControlDone:
        view = self._view
        await self._while_running(partial(view.until_done, mail_id))
        return view.outcomes.pop(mail_id)

    async def _while_running(self, wait: Callable[[], Awaitable[None]]) -> None:
        async def chat_ends() -> None:
            await self._has_ended.wait()
            raise self._failure or OrchestrateError("The chat has been closed.")

        await race(wait, chat_ends)

    async def _ask(self, agent: str, request: PermissionRequest) -> Answer:
        async def put(call: schema.ToolCall, options: list[schema.PermissionOption]) -> schema.PermissionOutcome:
            asked = schema.PermissionRequest(self.id, call, options)
            return (await self._connection.request(schema.REQUEST_PERMISSION, asked)).outcome

        await self._is_attached.wait()
        await self._view.catch_up()  # The editor should show what led to the question first.
        return await asking.ask(put, self._view, as_pending(agent, request))

    def _send(self, update: schema.Update) -> None:
        self._connection.notify(schema.UPDATE, schema.SessionUpdate(self.id, update))
