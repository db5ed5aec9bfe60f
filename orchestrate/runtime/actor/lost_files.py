"""Tells an agent's own deletions from files that vanish from its worktree, and tells the agent of those."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import notice
from orchestrate.policy.access import Access, HasEffects, ReadsPath, RunsCommand, WritesPath
from orchestrate.runs.full_disk import freeing_after_call
from orchestrate.text import listing, plural, well_formed
from orchestrate.tools.contract import ToolError
from orchestrate.worktrees.worktree import Worktree


@dataclass
class LostFiles:
    agent: Agent
    worktree: Callable[[], Worktree | None]
    """The one in which the agent works just now."""
    set_up: Callable[[Worktree], Awaitable[str | None]]
    scratch: Path

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """Around whatever may delete files on the agent's behalf: a command, a hook, a server's tool."""
        if worktree := self.worktree():
            await worktree.known_files.restore()
            async with worktree.known_files.changing():
                yield
        else:
            yield

    @asynccontextmanager
    async def around_call(self, accesses: Sequence[Access], is_read: bool, is_remote: bool) -> AsyncIterator[None]:
        """Only a call that can delete pays for a look at every file."""
        if not (worktree := self.worktree()):
            yield
        elif not is_read and (is_remote or any(isinstance(each, RunsCommand | HasEffects) for each in accesses)):
            async with self.changing(), freeing_after_call(worktree, self.scratch):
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

    async def before_step(self) -> None:
        if not self.agent.conversation.is_paused:
            await self.tell()

    async def tell(self) -> bool:
        """Between steps. Returns whether any file has been restored since the agent was last told."""
        if not ((worktree := self.worktree()) and (restored := worktree.known_files.restored)):
            return False
        await worktree.restore_what_git_lacks()
        failure = await self.set_up(worktree)
        text = (
            f"{plural(len(restored), 'file')} went missing from your worktree, and no call of yours is known to have "
            f"removed them. They were restored: {listing(restored, 30)}. If you meant to delete any, delete it again. "
            "Check your latest changes: what an interrupted command wrote, and files that git ignores or that are "
            f"over 10 MB, may be lost.\n\n{failure or ''}"
        )
        await self.agent.tell(notice(well_formed(text.strip())))
        worktree.known_files.forget_restored()
        return True
