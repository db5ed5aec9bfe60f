"""Firing an event in the name of a run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import trio

from orchestrate.agents.framing import reminder
from orchestrate.checks.shell.snapshot import env_file_of_hooks
from orchestrate.config.names import LEAD, MAIN, RUNTIME, is_disposable
from orchestrate.errors import OrchestrateError
from orchestrate.events import HookStarted
from orchestrate.policy.hooks import Hook
from orchestrate.policy.hooks.engine import Engine
from orchestrate.policy.hooks.events import HookEvent
from orchestrate.policy.hooks.handlers import HookContext, HookFunction
from orchestrate.policy.hooks.matcher import Fit
from orchestrate.policy.hooks.verdict import SILENCE, Verdict
from orchestrate.runs.run import Run
from orchestrate.runtime.execution.execution import Execution
from orchestrate.tools.mcp.connection import Pool
from orchestrate.tools.mcp.tools import asked, only_text

Stamps = dict[Path, tuple[int, int, int] | None]


class RunHooks:
    def __init__(
        self, run: Run, functions: Sequence[HookFunction] = (), servers: Pool | None = None, name: str = RUNTIME
    ) -> None:
        """Without `servers`, as when a run shuts down, a hook that calls an MCP tool fails."""
        self._servers = servers
        self.run = run
        self.name = name
        self.role: str | None = None
        self.around_hooks: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
        environment = run.environment_without_keys
        environment.pop("CLAUDE_ENV_FILE", None)  # No hook is to write to the caller's.
        means = HookContext(
            Path(run.policy.project),
            environment,
            run.store.hook_files,
            self._consult,
            functions,
            self._call_tool,
            env_file_of_hooks(run),
        )
        self.engine = Engine(means, self)
        self.engine.use(hook for hook in run.policy.hooks if hook.agent is None)

    def has(self, *events: HookEvent) -> bool:
        return any(map(self.engine.hooks_for, events))

    async def fire(
        self, event: HookEvent, fit_of: Callable[[str], Fit] = lambda _: Fit.NONE, /, **fields: Any
    ) -> Verdict:
        if not self.has(event):
            return SILENCE
        given = self._circumstances() | fields
        copy_transcript = partial(self.run.store.hook_transcripts.update, self._speaker, given["cwd"])
        async with self.around_hooks():
            return await self.engine.fire(event, given, fit_of, copy_transcript)

    async def removing_worktree(self, path: Path) -> None:
        if not is_disposable(path.name) and path.exists():
            await self.fire("WorktreeRemove", name=path.name, worktree_path=str(path))

    async def hook_started(self, hook: Hook) -> None:
        if hook.status_message:
            await self.run.store.emit(HookStarted(self.name, hook.event, hook.status_message))

    async def tell_user(self, text: str) -> None:
        await self.run.store.warn(text if self.name in (RUNTIME, MAIN) else f"{self.name}: {text}")

    async def tell_model_later(self, event: HookEvent, text: str) -> None:
        await self.run.amend(session_context=(*(self.run.record.session_context or ()), text))

    @property
    def _speaker(self) -> str:
        leader = LEAD if self.run.record.kind == "run" else MAIN
        return leader if self.name == RUNTIME else self.name

    def _circumstances(self) -> dict[str, Any]:
        run = self.run
        return {
            "session_id": run.store.id,
            "transcript_path": str(run.store.hook_transcripts.path(self._speaker)),
            "cwd": str(run.directory),
            "permission_mode": run.mode,
        }

    async def _consult(
        self, system: str, question: str, /, *, model: str | None, with_tools: bool, timer: trio.CancelScope
    ) -> str:
        raise OrchestrateError("Only an agent's events can be put to a model.")

    async def _call_tool(self, name: str, tool: str, arguments: dict[str, Any]) -> str:
        """A hook is the user's own, so no rule or role limits it. The agent's own server comes first."""
        servers = {each.agent: each for each in self.run.policy.mcp_servers if each.name == name}
        if (server := servers.get(self.role) or servers.get(None)) is None or self._servers is None:
            raise OrchestrateError(f"No MCP server {name!r} is running here.")
        pieces, is_error = await asked(self._servers.start(server), lambda session: session.call_tool(tool, arguments))
        if is_error:
            raise OrchestrateError(only_text(pieces))
        return only_text(pieces)


def from_hook(event: HookEvent, text: str) -> str:
    return reminder(f"From the user's {event} hook:\n{text}")


def stamps_of(paths: Iterable[Path]) -> Stamps:
    def stamp(path: Path) -> tuple[int, int, int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    return {path: stamp(path) for path in paths}


def changes_since(earlier: Stamps) -> dict[Path, str]:
    """Each file that has changed, and how, in the words of `FileChanged`. `earlier` is brought up to date."""
    now = stamps_of(earlier)
    changes = {
        path: "unlink" if stamp is None else "add" if earlier[path] is None else "change"
        for path, stamp in now.items()
        if stamp != earlier[path]
    }
    earlier |= now
    return changes


def hooks_of(execution: Execution) -> RunHooks:
    return RunHooks(execution.run, execution.caller.hook_functions, execution.servers.pool)
