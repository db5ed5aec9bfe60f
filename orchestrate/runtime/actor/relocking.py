"""Mends conflicts in lock files by running the package manager, as one of the agent's own commands would."""

import os
import secrets
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import trio

from orchestrate.policy.access import RunsCommand
from orchestrate.policy.command_judgement import judge_command
from orchestrate.policy.permissions import Permissions
from orchestrate.store.files import open_real, open_real_folder, write_atomically
from orchestrate.tools.confinement import run_command
from orchestrate.tools.workspace import Workspace
from orchestrate.worktrees.merge.lock_files import LockFile, as_conflict, has_conflict, lock_file_at
from orchestrate.worktrees.workdir.manifests import is_manifest
from orchestrate.worktrees.workdir.worktree import Worktree


@dataclass(frozen=True)
class Relocking:
    root: Path
    workspace: Workspace
    permissions: Callable[[], Permissions]
    seconds: float
    worktree: Worktree | None = None

    async def after_catching_up(self, conflicts: Collection[str]) -> list[str]:
        """Returns the conflicts that are left. Git leaves no markers in a file that `.gitattributes` calls binary."""
        assert self.worktree
        git, deleted = self.worktree.git, set()
        for path in filter(lock_file_at, conflicts):
            revisions = (self.worktree.base, "ORIG_HEAD")
            sides = [await git.run("cat-file", "--filters", f"{each}:{path}", ok=(0, 128)) for each in revisions]
            if any(side.status for side in sides):  # Whether the file should exist is for the agent to say.
                deleted.add(path)
            elif (text := await self._read(path)) and not has_conflict(text):
                await self._write(path, as_conflict(*(side.text for side in sides)))
        return sorted({*deleted, *await self.mend(set(conflicts) - deleted)})

    async def mend_marked(self, conflicts: Collection[str]) -> list[str]:
        """Likewise, for a merge whose sides only the markers tell."""
        marked = {path for path in conflicts if has_conflict(await self._read(path))}
        return sorted({*conflicts} - marked | {*await self.mend(marked)})

    async def mend(self, conflicts: Collection[str]) -> list[str]:
        """Returns the paths that were not mended. A lock file waits for the manifests in and below its folder.

        One whose markers are gone is locked again too, since whoever took them out may have dropped a side.
        """
        manifests = [path for path in conflicts if is_manifest(path) and not lock_file_at(path)]
        unresolved = [PurePosixPath(path) for path in manifests if has_conflict(await self._read(path))]
        left = []
        for path in sorted(conflicts):
            waits = any(each.is_relative_to(PurePosixPath(path).parent) for each in unresolved)
            if waits or not (kind := lock_file_at(path)) or not await self._make_again(path, kind):
                left.append(path)
        return left

    async def prepare_for_agent(self, conflicts: Collection[str]) -> None:
        """For an agent that has no submission at which to lock. Most package managers cannot read markers."""
        for path in conflicts:
            if (kind := lock_file_at(path)) and has_conflict(text := await self._read(path)):
                await self._write(path, (await trio.to_thread.run_sync(kind.starting_points, text))[0])

    async def _make_again(self, path: str, kind: LockFile) -> bool:
        """If that fails, the file is as it was."""
        command = RunsCommand(kind.command, (self.root / path).parent)
        decision = await trio.to_thread.run_sync(judge_command, self.permissions(), command)
        if decision.behaviour != "allow" or not (text := await self._read(path)):
            return False
        try:
            for start in await trio.to_thread.run_sync(kind.starting_points, text):
                await self._write(path, start)
                if await self._run(command) and not has_conflict(await self._read(path)):
                    return True
        except BaseException:
            with trio.CancelScope(shield=True):
                await self._write(path, text)
            raise
        await self._write(path, text)
        return False

    async def _run(self, command: RunsCommand) -> bool:
        async with self.worktree.known_files.changing() if self.worktree else nullcontext():
            finished = await run_command(
                self.workspace.confinement,
                command.command,
                cwd=command.cwd,
                environment=self.workspace.environment,
                output=self.workspace.outputs / f"lock-{secrets.token_hex(4)}.txt",
                seconds=self.seconds,
                shell=self.workspace.shell,
            )
        return finished.exit_code == 0

    async def _read(self, path: str) -> str:
        """Empty for what is missing, or a link: this runs outside the sandbox."""

        def read() -> str:
            with suppress(OSError), open(self.root / path, "rb", opener=open_real) as file:
                return os.fsdecode(file.read() or b"")
            return ""

        return await trio.to_thread.run_sync(read)

    async def _write(self, path: str, text: str) -> None:
        def write() -> None:
            with open_real_folder((file := self.root / path).parent) as folder:
                write_atomically(file, os.fsencode(text), folder=folder)

        await trio.to_thread.run_sync(write)
