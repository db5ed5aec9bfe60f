"""Keeps the editor up to date with one execution: its events, and the plan, mode, commands and usage in its store."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import trio

from orchestrate import events
from orchestrate.acp import schema
from orchestrate.acp_server import prompts
from orchestrate.acp_server.story import Story
from orchestrate.concurrency import race
from orchestrate.config.names import MAIN
from orchestrate.control.chat import ChatControls
from orchestrate.runs.store import RunStore
from orchestrate.store.log import LogReader
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import HELD, Task
from orchestrate.tools.todo import read_todos


class View:
    def __init__(self, store: RunStore, directory: Path, send: Callable[[schema.Update], None]) -> None:
        self.store, self.directory, self._send = store, directory, send
        self.controls = ChatControls(store)
        self.story = Story(directory, send)
        self.outcomes: dict[str, events.TurnEnded | events.ControlDone] = {}
        """By the id of the user's mail. One is here only when the editor has been told of all that came before."""
        self._cursor = store.earlier_events
        self._transcript = LogReader(store.transcript(MAIN))
        self._taken: list[str] = []
        self._shown: dict[type, schema.Update] = {schema.Plan: schema.Plan([])}
        self._catching_up = trio.Lock()
        self._has_caught_up = trio.Event()

    async def until_started(self) -> None:
        await self._transcript.read_new()  # The past is for `replay`.
        cursor, has_started = self._cursor, False
        while not has_started:
            news, cursor = await self.store.events.wait(cursor)
            has_started = any(isinstance(event, events.RunStarted) for event in news)

    async def until_done(self, mail_id: str) -> None:
        while mail_id not in self.outcomes:
            await self._has_caught_up.wait()

    async def keep_up(self) -> None:
        store = self.store
        while True:
            tasks, commands = _tasks(await store.board.read()), await store.slash_commands.read()
            await self.catch_up()
            await race(
                lambda: store.events.wait(self._cursor),
                partial(store.board.until, partial(_differs_from, tasks)),
                partial(store.slash_commands.until, commands.__ne__),
            )

    async def catch_up(self) -> None:
        async with self._catching_up:
            news, cursor = await self.store.events.read(self._cursor)
            is_only_words = bool(news) and all(isinstance(event, events.AgentSaying) for event in news)
            state = [] if is_only_words else await self._state()
            records = await self._transcript.read_new()
            self._cursor = cursor  # Nothing below waits, so a cancellation loses no event.
            self.story.note(news, records)
            for update in state:
                if self._shown.get(type(update)) != update:
                    self._shown[type(update)] = update
                    self._send(update)
            for event in news:
                self._note_outcome(event)
            self._has_caught_up.set()
            self._has_caught_up = trio.Event()

    def _note_outcome(self, event: events.Event) -> None:
        match event:
            case events.PromptTaken():
                self._taken.append(event.id)
            case events.ControlDone():
                self.outcomes[event.id] = event
            case events.TurnEnded():
                if not self._taken:  # No prompt's answer will say it.
                    self.story.tell_of_ending(event)
                self.outcomes |= dict.fromkeys(self._taken, event)
                self._taken.clear()

    async def _state(self) -> list[schema.Update]:
        controls = self.controls
        todos = [
            schema.PlanEntry(each.content, "medium", each.status) for each in read_todos(await controls.todo_list())
        ]
        context, cost = await controls.context(), (await self.store.tally.read()).total.cost_usd
        return [
            schema.Plan([*_tasks(await self.store.board.read()), *todos]),
            schema.ModeUpdate((await controls.settings()).mode),
            schema.CommandsUpdate(await prompts.commands(controls)),
            schema.UsageUpdate(context.used, context.window, None if cost is None else schema.Cost(cost, "USD")),
        ]


def _differs_from(entries: list[schema.PlanEntry], board: BoardState) -> bool:
    return _tasks(board) != entries


def _tasks(board: BoardState) -> list[schema.PlanEntry]:
    return [_entry(task) for task in board.tasks.values() if task.status != "cancelled"]


def _entry(task: Task) -> schema.PlanEntry:
    """The protocol has no status for a failure."""
    status = "in_progress" if task.status in HELD else "completed" if task.status == "completed" else "pending"
    return schema.PlanEntry(task.subject + (" (failed)" if task.status == "failed" else ""), "medium", status)
