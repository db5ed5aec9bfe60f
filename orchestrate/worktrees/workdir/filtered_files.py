"""The files that a filter turns into something else in a commit, as git-crypt does.

Sandboxed commands lack the user's keys, and may lack their tools. So both forms of each such file are recorded at
checkout, and in the sandbox git looks them up before it tries the filter.
"""

import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from orchestrate.store.files import write_atomically
from orchestrate.worktrees.drivers import Drivers
from orchestrate.worktrees.git import Change, Git, GitError, attribute, blob_id, nul_separated
from orchestrate.worktrees.workdir import own_git_directory

FOLDER = "filtered"
"""In the private repository. `PATH/BLOB.smudge` holds a file's text, and `PATH/TEXT.clean` the id of its blob."""

_LOOK_UP = (
    'f() {{ t=$(mktemp) && cat >"$t" && n=$(git hash-object --no-filters "$t").{direction} || exit; e={folder}/$1/$n; '
    '[ -f "$e" ] || e=$(find {folder} -name "$n" 2>/dev/null | head -n 1); '
    'if [ -f "$e" ]; then {show}; elif ({command}\n) <"$t" >"$t.out" 2>/dev/null; then cat "$t.out"; '
    'else cat "$t"; fi; s=$?; rm -f "$t" "$t.out"; exit $s; }}; f %f'
)
_SHOW = {"smudge": 'cat "$e"', "clean": 'git cat-file blob "$(cat "$e")"'}


@dataclass(frozen=True)
class FilteredFiles:
    git: Git
    drivers: Drivers
    folder: Path

    def sandbox_settings(self) -> dict[str, str]:
        """What cannot be filtered passes unchanged. Only the agent's own commits hold it, and those never land."""
        folder, commands = shlex.quote(str(self.folder)).replace("%", "%%"), self.drivers.commands
        settings = {key: command for key, command in commands.items() if key.endswith(".process") and command}
        for name in self.drivers.filters:
            for direction, show in _SHOW.items():
                command = commands.get(key := f"filter.{name}.{direction}", "cat")
                settings[key] = _LOOK_UP.format(direction=direction, folder=folder, show=show, command=command)
            settings[f"filter.{name}.required"] = "false"
        for key in (each for each in commands if each.endswith(".textconv")):
            settings[key] = f'f() {{ {commands[key]} "$1" 2>/dev/null || cat "$1"; }}; f'
        return settings

    async def record(self) -> None:
        """Add the index's files that are not on record yet."""
        if not self.drivers.filters:
            return
        listed = await self.git.run("ls-files", "-sz", "--", ":(exclude,attr:!filter)", ":(exclude,attr:filter=lfs)")
        entries = (each.split("\t", 1) for each in listed.fields if each.startswith("100"))
        blobs = {path: facts.split()[1] for facts, path in entries}
        if not (new := {path: blob for path, blob in blobs.items() if not self._text_of(path, blob).exists()}):
            return
        (hidden := self.folder.with_name(own_git_directory.FOLDER)).mkdir(exist_ok=True)
        # Not from the worktree, where a command of the agent's may still be writing.
        with TemporaryDirectory(dir=hidden) as temporary:
            await self.git.run("checkout-index", f"--prefix={temporary}/", "-z", "--stdin", stdin=nul_separated(new))
            await trio.to_thread.run_sync(self._add, new, Path(temporary))

    async def in_stored_form(self, base: str, changed: Sequence[Change]) -> list[Change]:
        """Changes to undo, because the file is an older version that the sandbox could not decode.

        It must not be encoded twice, so `old` is that version's blob.
        """
        paths = [each.path for each in changed if each.new.startswith("100")] if self.drivers.filters else []
        filters, found = await attribute(self.git, "filter", paths), []
        for change in (each for each in changed if filters.get(each.path) in self.drivers.filters):
            with suppress(OSError, GitError):
                data = await trio.Path(self.git.cwd, change.path).read_bytes()
                mode, staged = change.new.split()
                blob = blob_id(data, like=staged)
                decoded = (await self.git.run("cat-file", "--filters", f"--path={change.path}", blob)).stdout
                history = ("log", "-1", "--format=%H", f"--find-object={blob}", "--ignore-missing", "--all", base)
                if decoded != data and await self.git.text(*history, "--", f":(literal){change.path}"):
                    found.append(replace(change, old=f"{mode} {blob}"))
        return found

    async def exposed(self, base: str, changed: Sequence[Change]) -> list[Change]:
        """The changes that would commit as plain text what is meant to be encrypted."""
        if not (self.drivers.encrypting and changed):
            return []
        files = [each for each in changed if each.new.startswith("100")]
        now, before = await attribute(self.git, "filter", [each.path for each in files]), await self._encrypted_in(base)
        moved = {each.old for each in changed if each.path in before}
        deleted = [self._text_of(each.path, each.old.split()[1]) for each in changed if each.status == "D"]

        def is_exposed(change: Change) -> bool:
            if now[change.path] in self.drivers.encrypting:
                return now[change.path] not in self.drivers.filters and change.new not in moved
            if change.path in before:
                return change.new not in moved
            text, blob = self.git.cwd / change.path, change.new.split()[1]
            is_copy = any((self.folder / path / f"{blob}.clean").exists() for path in before)
            sources = (each for each in deleted if str(each.parent.relative_to(self.folder)) in before)
            return (is_copy and bool(_lines_in(text))) or (change.status == "A" and _resembles(text, sources))

        return await trio.to_thread.run_sync(lambda: list(filter(is_exposed, files)))

    async def with_conflict_markers(self, paths: Iterable[str]) -> list[str]:
        """Those of these filtered files that hold any. In their blobs, screening cannot see them."""
        filters = await attribute(self.git, "filter", sorted(paths) if self.drivers.filters else [])
        filtered = (path for path, name in filters.items() if name in self.drivers.filters)
        markers = (b"<<<<<<< ", b">>>>>>> ")
        return [path for path in filtered if any(each.startswith(markers) for each in _lines_in(self.git.cwd / path))]

    async def _encrypted_in(self, commit: str) -> set[str]:
        with TemporaryDirectory() as temporary:
            git = self.git.with_index(Path(temporary, "index"))
            await git.run("read-tree", commit)
            filters = await attribute(git, "filter", (await git.run("ls-files", "-z")).fields, "--cached")
        return {path for path, name in filters.items() if name in self.drivers.encrypting}

    def _text_of(self, path: str, blob: str) -> Path:
        return self.folder / path / f"{blob}.smudge"

    def _add(self, blobs: dict[str, str], checked_out: Path) -> None:
        for path, blob in blobs.items():
            text = blob_id((checked_out / path).read_bytes(), like=blob)
            (self.folder / path).mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder / path / f"{text}.clean", blob.encode(), durable=False)
            (checked_out / path).replace(self._text_of(path, blob))


def _resembles(file: Path, sources: Iterable[Path]) -> bool:
    """As for git, a file was moved if most of its lines are kept."""
    return any(2 * len(lines & _lines_in(file)) >= len(lines) > 0 for lines in map(_lines_in, sources))


def _lines_in(file: Path) -> set[bytes]:
    is_file = os.path.isfile(file) and not file.is_symlink()  # noqa: PTH113 - Path.is_file raises where it may not look.
    return set(filter(None, map(bytes.strip, file.read_bytes().splitlines()))) if is_file else set()
