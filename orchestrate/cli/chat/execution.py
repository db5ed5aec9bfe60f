"""One run while it is on the screen. A session has several of them in a row if the user types /resume."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trio

from orchestrate import events
from orchestrate.cli.chat.frame import Frame
from orchestrate.cli.chat.live import Facts, draw_frame
from orchestrate.cli.chat.story import Story
from orchestrate.cli.chat.view import View
from orchestrate.cli.watch.scene import Viewer
from orchestrate.config.options import OPTIONS
from orchestrate.control.chat import ChatControls
from orchestrate.runs.home import Home
from orchestrate.runs.store import RunStore
from orchestrate.text import listing

_LOOK_SECONDS = 0.15
_CYCLE = ("default", "acceptEdits", "plan")


@dataclass(frozen=True)
class Opening:
    options: Mapping[str, Any]
    resume: str | None = None
    fork: bool = False

    def moved_to(self, run_id: str, *, fork: bool = False) -> "Opening":
        """That run keeps its own model and mode. The limits that the user typed go along."""
        kept = {name: value for name, value in self.options.items() if OPTIONS[name].follows_chat}
        return Opening(kept, run_id, fork)


class ChatExecution:
    facts: Facts
    """There from the first `look`."""

    def __init__(
        self, opening: Opening, view: View, store: RunStore, environment: dict[str, str], directory: Path
    ) -> None:
        self.view, self.store, self.directory = view, store, directory
        self.environment, self.home = environment, Home.locate(environment)
        self.opening = opening
        self.controls = ChatControls(store)
        self.story = Story(view, directory)
        self.successor: Opening | None = None
        self.at_leaving: list[str] = []
        """What leaving did to the work that was under way."""
        self._viewer = Viewer(store)
        self._looking = trio.Lock()
        self._outcomes: dict[str, bool] = {}
        self._has_news = trio.Event()
        self._asked_mode = ("", "")

    async def note(self, event: events.Event) -> None:
        self.story.note(event)
        if isinstance(event, events.ControlDone):
            self._outcomes[event.id] = event.succeeded
            self._has_news.set()

    async def succeeds(self, control_id: str) -> bool:
        """Wait for a control to take effect. The story tells the user how it went."""
        while control_id not in self._outcomes:
            self._has_news = trio.Event() if self._has_news.is_set() else self._has_news
            await self._has_news.wait()
        return self._outcomes.pop(control_id)

    async def look(self) -> Facts:
        async with self._looking:
            controls = self.controls
            scene, settings, context = await self._viewer.look(), await controls.settings(), await controls.context()
            self.facts = Facts(scene, settings, context, await controls.queued())
        self.view.refresh()
        return self.facts

    async def keep_looking(self) -> None:
        while True:
            await trio.sleep(_LOOK_SECONDS)
            await self._viewer.changed()
            await self.look()

    async def cycle_mode(self) -> None:
        """Presses may come faster than they take effect, or be refused, so each counts from the one before."""
        control, mode = self._asked_mode
        if not control or self._outcomes.pop(control, False):
            mode = (await self.controls.settings()).mode
        mode = _CYCLE[(_CYCLE.index(mode) + 1) % len(_CYCLE)] if mode in _CYCLE else _CYCLE[0]
        self._asked_mode = await self.controls.set_mode(mode), mode

    def draw(self) -> Frame:
        return draw_frame(self.view.page, self.store, self.story, self.facts)

    async def leave(self, successor: Opening | None = None) -> None:
        self.successor = successor
        self.note_who_is_running()
        await self.controls.leave()

    def note_who_is_running(self) -> None:
        fates = {
            "Paused until you resume": [agent.name for agent in self.facts.busy_agents],
            "Ended": list(self.story.in_background.values()),
        }
        self.at_leaving = [f"{fate}: {listing(names)}" for fate, names in fates.items() if names]
