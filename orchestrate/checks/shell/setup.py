"""Gives one command its share of the snapshot, so that it still does what it was judged to do."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import trio

from orchestrate.checks.shell.definitions import code_for
from orchestrate.checks.shell.snapshot import snapshot_of
from orchestrate.policy.access import RunsCommand
from orchestrate.policy.commands import analyse
from orchestrate.policy.permissions import Permissions
from orchestrate.runs.run import Run
from orchestrate.store.files import real_path
from orchestrate.tools.confinement import Prepared
from orchestrate.worktrees.workdir.isolation import redirect
from orchestrate.worktrees.workdir.worktree import Worktree

_LISTS = ("PATH", "PYTHONPATH")


@dataclass(frozen=True)
class ShellSetup:
    run: Run
    permissions: Callable[[], Permissions]
    worktree: Worktree | None

    async def capture(self) -> None:
        await snapshot_of(self.run)

    async def prepare(self, command: RunsCommand, environment: Mapping[str, str]) -> Prepared:
        run, snapshot = self.run, await snapshot_of(self.run)
        permissions = self.permissions()
        code = code_for(command.command, snapshot.definitions)
        home = permissions.agent_paths.home
        if code and (await trio.to_thread.run_sync(analyse, command.command, command.cwd, home)).read_only:
            code = ""
        # Rules and hooks judge a command's text, and cannot see what an alias or a function stands for.
        is_judged = (
            not run.lets_run_commands
            or permissions.only_commands
            or permissions.restriction(lambda _: True)
            or any(hook.event == "PreToolUse" for hook in run.policy.hooks)
        )
        works_outside = not (is_judged or run.policy.is_sandboxed)
        return Prepared(self._environment(snapshot.variables, environment), code, works_outside)

    def _environment(self, added: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
        """What the runtime has set, such as TMPDIR and the package caches, stays."""
        result, callers = dict(environment), self._in_place(self.run.environment_without_keys if added else {})
        for name, value in self._in_place(added).items():
            if environment.get(name) in (None, callers.get(name)):
                result[name] = value
            elif name in _LISTS:
                own = callers.get(name, "").split(os.pathsep)
                ours = [entry for entry in environment[name].split(os.pathsep) if entry not in own]
                result[name] = os.pathsep.join([value, *ours] if name == "PATH" else [*ours, value])
        if "PATH" in added:
            result["PATH"] = self._in_safe_order(result["PATH"], environment.get("PATH", ""))
        return result

    def _in_place(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        worktree = self.worktree
        return redirect(variables, worktree.repository.checkout.root, worktree.path) if worktree else variables

    def _in_safe_order(self, path: str, callers: str) -> str:
        """Where rules allow only some commands, a new folder that an agent can write to goes last."""
        run = self.run
        if run.lets_run_commands and not run.policy.sandbox.excluded_commands:
            return path
        writable = (Path(run.policy.project), run.store.folder, *map(Path, run.policy.directories))

        def goes_last(entry: str) -> bool:
            is_writable = not entry.startswith("/") or any(map(real_path(entry).is_relative_to, writable))
            return is_writable and entry not in callers.split(os.pathsep)

        return os.pathsep.join(sorted(path.split(os.pathsep), key=goes_last))
