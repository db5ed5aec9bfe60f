"""The environment of an agent's commands, and the running of the user's `--setup` and `--verify`."""

import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio

from orchestrate.events import CommandFinished, CommandStarted
from orchestrate.models.endpoints import without_credentials
from orchestrate.policy.permissions import Permissions
from orchestrate.runtime.full_disk import run_within_disk
from orchestrate.runtime.run import Run
from orchestrate.runtime.sandboxing import confine, new_sandbox
from orchestrate.shell import Finished, excerpt
from orchestrate.tools.confinement import run_command
from orchestrate.worktrees.git import REPOSITORY_VARIABLES
from orchestrate.worktrees.isolation import redirect
from orchestrate.worktrees.worktree import Worktree

MAX_FEEDBACK_BYTES = 12_000

_UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "npm_config_update_notifier": "false",
}
_PACKAGE_CACHES = {
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "poetry",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
}
# The user's own copies of these serve well read-only, until a --setup has to add to them.
_PACKAGE_STORES = {
    "CARGO_HOME": "cargo",
    "GOMODCACHE": "go",
    "GRADLE_USER_HOME": "gradle",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "YARN_GLOBAL_FOLDER": "yarn-global",
}


def without_keys(run: Run) -> dict[str, str]:
    return without_credentials(run.environment, run.options.providers.values())


def command_environment(run: Run, name: str, slot: int, worktree: Path | None) -> dict[str, str]:
    scratch = run.store.scratch / name
    scratch.mkdir(parents=True, exist_ok=True)
    inherited = {key: value for key, value in without_keys(run).items() if key not in REPOSITORY_VARIABLES}
    if worktree:
        inherited = redirect(inherited, run.repository.checkout.root, worktree)
    inherited |= {variable: str(run.store.package_cache / tool) for variable, tool in _caches(run, worktree).items()}
    if programs := run.policy.extensions.programs:  # Last, so that none takes the place of an allowed command.
        inherited["PATH"] = os.pathsep.join([inherited.get("PATH") or os.defpath, *programs])
    return inherited | _UNATTENDED | {"ORCHESTRATE_SLOT": str(slot), "TMPDIR": str(scratch)}


def _caches(run: Run, worktree: Path | None) -> dict[str, str]:
    if not worktree:  # The other tools use ~/.cache, which the sandbox replaces.
        return {"npm_config_cache": "npm"} if run.policy.is_sandboxed else {}
    if not (run.policy.is_sandboxed and run.options.setup):
        return _PACKAGE_CACHES
    uses_pnpm = (run.repository.checkout.root / "pnpm-lock.yaml").exists()  # npm warns of a setting that it lacks.
    return _PACKAGE_CACHES | _PACKAGE_STORES | ({"npm_config_store_dir": "pnpm"} if uses_pnpm else {})


@dataclass(frozen=True)
class ProjectCommands:
    """Each method says what went wrong, in words fit for a model or a user, or returns None."""

    run: Run
    name: str
    worktree: Worktree
    environment: Mapping[str, str]
    keeps_output: bool = True
    tasks: tuple[str, ...] = ()
    """Those whose submissions the commands judge."""

    async def set_up(self) -> str | None:
        """Install the worktree's dependencies, if they may have changed."""
        return await self.worktree.set_up(self.install) if self.run.options.setup else None

    async def install(self) -> str | None:
        return await self._run_within_disk("setup", self.run.options.setup or "")

    async def check(self, command: str) -> str | None:
        return await self._run_within_disk("verify", command)

    async def run_quietly(self, command: str) -> None:
        """For a command of our own, whose output and outcome do not matter."""
        await self._execute(command, Path(os.devnull), 60)

    async def _execute(self, command: str, output: Path, seconds: float, *, open_network: bool = False) -> Finished:
        """Each has a network to itself, so a check cannot pass thanks to a server that an agent left running."""
        sandbox = new_sandbox(self.run, open_network=open_network)
        confinement = confine(self.run, sandbox, self._permissions)
        async with sandbox.running():
            return await run_command(
                confinement,
                command,
                cwd=self.worktree.path,
                environment=self.environment,
                output=output,
                seconds=seconds,
            )

    def _permissions(self) -> Permissions:
        run, root = self.run, self.worktree.path
        return run.policy.permissions(run.mode, run.territory(self.name, root, root), run.own_commands)

    async def _run_within_disk(self, kind: str, command: str) -> str | None:
        run = partial(self._run, kind, command)
        return await run_within_disk(self.run.store, self.worktree, self.tasks, command, run)

    async def _run(self, kind: str, command: str) -> str | None:
        output = self.run.store.outputs / self.name / f"{kind}-{secrets.token_hex(4)}.txt"
        limit, started = self.run.options.verify_timeout, trio.current_time()
        await self.run.emit(CommandStarted(self.name, kind, command, self.tasks))
        finished = await self._execute(command, output, limit, open_network=kind == "setup")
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
        return f"The {'check' if kind == 'verify' else 'set-up'} `{command}` {how}:\n{text}{finished.note}"
