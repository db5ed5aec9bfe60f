"""Tells an agent's own deletions from files that vanish from its worktree, and tells the agent of those."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import notice
from orchestrate.agents.interfaces import Feature
from orchestrate.policy.access import Access, HasEffects, ReadsPath, RunsCommand, WritesPath
from orchestrate.runs.full_disk import freeing_after_call
from orchestrate.runtime.actor.workplace import Workplace
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.text import listing, plural, well_formed
from orchestrate.tools.background import BackgroundCommands
from orchestrate.tools.contract import ToolError


@dataclass
class LostFiles(Feature):
    agent: Agent
    workplace: Workplace
    commands: BackgroundCommands
    hooks: AgentHooks
    scratch: Path

    def attach(self) -> None:
        self.agent.toolbox.around_call = self._around_call
        self.commands.around_command = self.hooks.around_hooks = self._changing
        self.agent.before_step.append(self._before_step)

    @asynccontextmanager
    async def _changing(self) -> AsyncIterator[None]:
        """Around whatever may delete files on the agent's behalf: a command, a hook, a server's tool."""
        if worktree := self.workplace.worktree_in_use():
            await worktree.known_files.restore()
            async with worktree.known_files.changing():
                yield
        else:
            yield

    @asynccontextmanager
    async def _around_call(self, accesses: Sequence[Access], is_read: bool, is_remote: bool) -> AsyncIterator[None]:
        """Only a call that can delete pays for a look at every file."""
        if not (worktree := self.workplace.worktree_in_use()):
            yield
        elif not is_read and (is_remote or any(isinstance(each, RunsCommand | HasEffects) for each in accesses)):
            async with self._changing(), freeing_after_call(worktree, self.scratch):
                yield
        else:
            try:
                yield
            except (ToolError, OSError):  # A lost file may be the cause.
                if any(isinstance(each, ReadsPath | WritesPath | RunsCommand) for each in accesses):
                    await worktree.known_files.restore()
                raise
            if written := [each.path for each in accesses if isinstance(each, WritesPath)]:
                await worktree.known_files.record_written(written)

    async def _before_step(self) -> None:
        if not self.agent.conversation.is_paused:
            await self.tell()

    async def tell(self) -> bool:
        """Between steps. Returns whether any file has been restored since the agent was last told."""
        if not ((worktree := self.workplace.worktree_in_use()) and (restored := worktree.known_files.restored)):
            return False
        await worktree.restore_what_git_lacks()
        failure = await self.workplace.set_up() if worktree.path == self.workplace.own_worktree.path else None
        text = (
            f"{plural(len(restored), 'file')} went missing from your worktree, and no call of yours is known to have "
            f"removed them. They were restored: {listing(restored, 30)}. If you meant to delete any, delete it again. "
            "Check your latest changes: what an interrupted command wrote, and files that git ignores or that are "
            f"over 10 MB, may be lost.\n\n{failure or ''}"
        )
        await self.agent.tell(notice(well_formed(text.strip())))
        worktree.known_files.forget_restored()
        return True
