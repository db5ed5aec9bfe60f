"""The environment of an agent's commands, and the running of the user's `--setup` and `--verify`."""

import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import trio

from orchestrate.events import CommandFinished, CommandStarted
from orchestrate.runtime.run import Run
from orchestrate.shell import excerpt, run_shell
from orchestrate.worktrees.git import REPOSITORY_VARIABLES
from orchestrate.worktrees.isolation import redirect
from orchestrate.worktrees.worktree import Worktree

MAX_FEEDBACK_BYTES = 12_000

_PROVIDER_KEYS = ("ANTHROPIC_", "OPENAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_CODE_OAUTH_TOKEN")
_UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
}
_PACKAGE_CACHES = {
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "poetry",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
}


def without_keys(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not name.startswith(_PROVIDER_KEYS)}


def command_environment(run: Run, name: str, slot: int, worktree: Path | None) -> dict[str, str]:
    scratch = run.store.scratch / name
    scratch.mkdir(parents=True, exist_ok=True)
    inherited = {key: value for key, value in without_keys(run.environment).items() if key not in REPOSITORY_VARIABLES}
    if worktree:
        inherited = redirect(inherited, run.repository.checkout.root, worktree)
        inherited |= {variable: str(run.store.package_cache / tool) for variable, tool in _PACKAGE_CACHES.items()}
    return inherited | _UNATTENDED | {"ORCHESTRATE_SLOT": str(slot), "TMPDIR": str(scratch)}


@dataclass(frozen=True)
class ProjectCommands:
    """Each method says what went wrong, in words fit for a model or a user, or returns None."""

    run: Run
    name: str
    worktree: Worktree
    environment: Mapping[str, str]
    keeps_output: bool = True

    async def set_up(self) -> str | None:
        """Install the worktree's dependencies, if they may have changed."""
        return await self.worktree.set_up(self.install) if self.run.options.setup else None

    async def install(self) -> str | None:
        return await self._run("setup", self.run.options.setup or "")

    async def check(self, command: str) -> str | None:
        return await self._run("verify", command)

    async def run_quietly(self, command: str) -> None:
        """For a command of our own, whose output and outcome do not matter."""
        await run_shell(
            command, cwd=self.worktree.path, environment=self.environment, output=Path(os.devnull), seconds=60
        )

    async def _run(self, kind: str, command: str) -> str | None:
        output = self.run.store.outputs / self.name / f"{kind}-{secrets.token_hex(4)}.txt"
        limit, started = self.run.options.verify_timeout, trio.current_time()
        await self.run.emit(CommandStarted(self.name, kind, command))
        finished = await run_shell(
            command, cwd=self.worktree.path, environment=self.environment, output=output, seconds=limit
        )
        passed = finished.exit_code == 0
        await self.run.emit(
            CommandFinished(self.name, kind, passed, round(trio.current_time() - started, 2), str(output))
        )
        if passed:
            return None
        how = (
            f"was killed after {limit:g} s (--verify-timeout)"
            if finished.exit_code is None
            else f"exited with {finished.exit_code}"
        )
        text = excerpt(output, MAX_FEEDBACK_BYTES, name_file=self.keeps_output).rstrip() or "(no output)"
        return f"The {'check' if kind == 'verify' else 'set-up'} `{command}` {how}:\n{text}"
