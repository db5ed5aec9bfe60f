"""Tells two teammates when both are changing one file. It adds to a model call that is made anyway, and causes none."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import trio

from orchestrate.agents.agent import Agent
from orchestrate.agents.asides import Aside
from orchestrate.agents.interfaces import Feature
from orchestrate.concurrency import in_background
from orchestrate.runs.edits import Edited
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.workplace import Workplace
from orchestrate.runtime.prompts.team import also_edited
from orchestrate.store.log import LogReader
from orchestrate.tasks.task import Task
from orchestrate.text import well_formed
from orchestrate.tools.files import FILE_TOOLS
from orchestrate.tools.toolbox import Scheduling
from orchestrate.worktrees.git import GitError

_LOOK_SECONDS = 2.0
_FILE_TOOLS = {tool.name for tool in FILE_TOOLS}


class SharedFiles(Feature):
    def __init__(self, me: Membership, agent: Agent, workplace: Workplace) -> None:
        self._me, self._agent, self._workplace = me, agent, workplace
        self._reader = LogReader(me.store.edits)
        self._edited: dict[tuple[str, int], set[str]] = {}
        """By task and fence."""

    def attach(self) -> None:
        if self._me.member.kind == "teammate":
            self._agent.asides.sources.append(self._warnings)

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Around the work of a program or a guest. It has no steps at which to be told, but the others can be."""

        async def look() -> None:
            while task := self._me.task:
                await trio.sleep(_LOOK_SECONDS)
                await self._announce(task, asks_git=True)

        async with in_background(look):
            yield
        if self._me.task:
            await self._announce(self._me.task, asks_git=True)

    async def _warnings(self, _used: Sequence[str]) -> list[Aside]:
        conversation, toolbox = self._agent.conversation, self._agent.toolbox
        if not ((task := self._me.task) and conversation.last_calls):
            return []
        other_calls = (call for call in conversation.last_calls if call.name not in _FILE_TOOLS)
        asks_git = any(toolbox.pace_of(call) is not Scheduling.READ for call in other_calls)
        if not (mine := await self._announce(task, asks_git=asks_git)):
            return []
        shared = {
            key: (path, other)
            for other in (await self._me.store.board.read()).held.values()
            if other.id != task.id
            for path in sorted(mine.intersection(self._edited.get((other.id, other.fence), ())))
            if (key := f"also edited/{task.id}/{other.id}/{path}") not in conversation.asides
        }
        if not shared:
            return []
        worktree = self._workplace.own_worktree
        ignored = set(await worktree.ignored({worktree.path / path for path, _ in shared.values()}))
        text = also_edited([(path, other) for path, other in shared.values() if path not in ignored])
        return [Aside(key, "" if number else text) for number, key in enumerate(shared)]

    async def _announce(self, task: Task, *, asks_git: bool) -> set[str]:
        """Log the files that it has begun to change, and return them all. File tools say themselves what they wrote."""
        worktree = self._workplace.own_worktree
        written = (path for path in self._agent.toolbox.workspace.written() if path.is_relative_to(worktree.path))
        paths = [str(path.relative_to(worktree.path)) for path in written]
        with suppress(GitError):  # The gates report a worktree that git cannot read.
            paths += await worktree.known_changes() if asks_git else ()
        mine = self._edited.setdefault((task.id, task.fence), set())
        if new := set(map(well_formed, paths)) - mine:
            await self._me.store.edits.append(Edited(task.id, task.fence, tuple(sorted(new))))
        if new or mine:  # After the write, so that of two who begin at once, at least one sees the other now.
            for edited in await self._reader.read_new():
                self._edited.setdefault((edited.task, edited.fence), set()).update(edited.paths)
        return mine
