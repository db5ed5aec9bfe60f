"""Where an agent's tools act, and what they remember between calls."""

import hashlib
import re
import shlex
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import trio

from orchestrate.errors import OrchestrateError
from orchestrate.processes.shell import excerpt
from orchestrate.text import safe_name, well_formed
from orchestrate.tools.background import BackgroundCommands

if TYPE_CHECKING:
    from orchestrate.tools.checkpoints.recorder import Recorder
    from orchestrate.tools.confinement import Confinement, UsersShell

_LEAST_EXCERPT = 300
_COMMANDS_KEPT = 20


class SeenFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file as the model last read or wrote it."""

    digest: str
    shown_by: str | None = None
    """The `Read` call that showed it, if one did."""
    lines: tuple[int, int] | None = None
    """That call's offset and limit."""
    is_partly_known: bool = False
    """It was edited on the strength of a command's output, which is not enough to replace all of it."""


class WorkspaceChanges(msgspec.Struct, frozen=True, omit_defaults=True):
    """What has changed in a workspace's memory. It is kept with tool results, so that a restart loses none of it.

    Paths are relative to the root where they can be, because the root can move.
    """

    cwd: str | None = None
    seen: dict[str, SeenFile] = {}
    commands: dict[str, str] | None = None
    """All that run in the background, by id."""


def output_file(outputs: Path, call_id: str) -> Path:
    """Where a command's output goes while it runs. Views look there too."""
    return outputs / f"{safe_name(call_id)}.txt"


@dataclass
class Workspace:
    root: Path
    cwd: Path
    """Relative paths start here. `cd` in a command moves it, within `root`."""
    environment: Mapping[str, str]
    """The whole environment of this agent's commands."""
    outputs: Path
    """Where output that is too long for the conversation is kept."""
    seen: dict[Path, SeenFile] = field(default_factory=dict)
    """The most recently used come last."""
    aliases: tuple[Path, ...] = ()
    """Directories that `root` is a copy of. The model has been told their paths, and means this copy by them."""
    originals: tuple[Path, ...] = ()
    """Folders that are meant as they are named, even inside an alias: a copy lacks the skills that git ignores."""
    background: BackgroundCommands | None = None
    confinement: "Confinement | None" = None
    shell: "UsersShell | None" = None
    users_path: str | None = None
    """PATH as the user has it. The one in `environment` may lead into a worktree."""
    preamble: Callable[[], str] = field(default=lambda: "")
    """Shell code that runs before each of the model's commands."""
    may_list: Callable[[Path], bool] = field(default=lambda _: True)
    """Whether a search may take in this file."""
    recorder: "Recorder | None" = None
    """Of the user's own directory, so that changes there can be undone. None in a swarm, and on a worker."""
    _commands: deque[tuple[int, str]] = field(default_factory=lambda: deque(maxlen=_COMMANDS_KEPT))
    _traced_cwd: Path | None = None
    _traced_seen: dict[Path, SeenFile] = field(default_factory=dict)
    _untraced: dict[Path, SeenFile] = field(default_factory=dict)
    _traced_commands: dict[str, str] = field(default_factory=dict)

    @property
    def helper_environment(self) -> dict[str, str]:
        """For a program that a tool starts outside the sandbox. Nothing in it leads to a file of the agent's."""
        return {"PATH": self.environment.get("PATH", "") if self.users_path is None else self.users_path}

    def resolve(self, path: str) -> Path:
        """The real location of a path that a model wrote. Tools act on this, and the gate judges this."""
        real = (self.cwd / Path(path).expanduser()).resolve()
        if not any(map(real.is_relative_to, (self.root, self.outputs.parent, *self.originals))):
            for alias in self.aliases:
                if real.is_relative_to(alias):
                    return (self.root / real.relative_to(alias)).resolve()
        return real

    def corrected(self, command: str) -> str:
        """The command with each mention of an alias turned to `root`."""
        if not self.aliases:
            return command
        ours = list(map(str, (self.root, self.outputs.parent, *self.originals)))
        named = sorted([*ours, *map(str, self.aliases)], key=len, reverse=True)

        def correct(match: re.Match[str]) -> str:
            if match[0] in ours:
                return match[0]
            if shlex.quote(str(self.root)) != str(self.root) or shlex.quote(match[0]) != match[0]:
                raise OrchestrateError(
                    f"{match[0]} is not yours to use. Your copy of it is {self.root}: use relative paths."
                )
            return str(self.root)

        return re.sub(rf"(?<![\w./-])({'|'.join(map(re.escape, named))})(?![\w.+-])", correct, command)

    def display(self, path: Path) -> str:
        return str(path.relative_to(self.cwd) if path.is_relative_to(self.cwd) else path)

    def written(self) -> list[Path]:
        return [path for path, file in self.seen.items() if file.shown_by is None]

    async def shorten(self, text: str, characters: int) -> str:
        """Put the text in a file, and return its path between about so many characters of its head and tail."""
        data, characters = text.encode(), max(characters, _LEAST_EXCERPT)
        if len(text) <= characters:
            return text
        file = self.outputs / f"long-{hashlib.sha256(data).hexdigest()[:16]}.txt"
        try:
            await trio.Path(self.outputs).mkdir(parents=True, exist_ok=True)
            await trio.Path(file).write_bytes(data)
            return excerpt(file, characters * len(data) // len(text))
        except OSError as error:
            gap = f"[… the middle is left out, and could not be kept in {file}: {error.strerror} …]"
            return f"{text[: characters // 4]}\n{gap}\n{text[-characters // 2 :]}"

    def start_afresh(self) -> None:
        self.cwd = self.root
        self._commands.clear()
        self._traced_cwd, self.seen, self._traced_seen, self._untraced = None, {}, {}, {}

    def output_of(self, call_id: str) -> Path:
        return output_file(self.outputs, call_id)

    def note_seen(self, files: Mapping[Path, SeenFile]) -> None:
        self.seen |= files
        self._untraced |= files

    def note_command(self, command: str, output: str) -> None:
        self._commands.append((time.time_ns(), f"{command}\n{output}"))

    def commands_showed(self, text: str, path: Path) -> bool:
        """Whether recent commands have shown each line of `text` since the file last changed."""
        changed_at = path.stat().st_ctime_ns
        shown = "\n".join(each for ended_at, each in tuple(self._commands) if ended_at >= changed_at)
        return bool(text.strip()) and all(line.strip() in shown for line in text.split("\n"))

    def new_traces(self) -> WorkspaceChanges:
        """What has changed since the last call of this."""
        running = self.background.still_running() if self.background else {}
        changed = {path: file for path, file in self._untraced.items() if self._traced_seen.get(path) != file}
        self._see(changed)
        self._traced_seen |= changed
        traces = WorkspaceChanges(
            cwd=self._portable(self.cwd) if self.cwd != (self._traced_cwd or self.root) else None,
            seen={self._portable(path): file for path, file in changed.items()},
            commands=running if running != self._traced_commands else None,
        )
        self._traced_cwd, self._untraced, self._traced_commands = self.cwd, {}, running
        return traces

    def retrace(self, traces: WorkspaceChanges) -> None:
        if traces.cwd is not None:
            self.cwd = self._traced_cwd = self.root / traces.cwd
        seen = {self.root / path: file for path, file in traces.seen.items()}
        self._see(seen)
        self._traced_seen |= seen
        self._untraced = {path: file for path, file in self._untraced.items() if path not in seen}
        if traces.commands is not None:
            self._traced_commands = traces.commands

    async def report_lost_commands(self) -> None:
        """After the last `retrace`: what was running then died with the process that started it."""
        if self.background:
            await self.background.report_lost(self._traced_commands)

    def take_over_from(self, old: "Workspace") -> None:
        def moved(path: Path) -> Path:
            return self.root / path.relative_to(old.root) if path.is_relative_to(old.root) else path

        self.cwd = moved(old.cwd)
        self.note_seen({moved(path): file for path, file in old.seen.items()})
        self._traced_cwd = old._traced_cwd and moved(old._traced_cwd)
        self._traced_commands = old._traced_commands

    def _see(self, files: Mapping[Path, SeenFile]) -> None:
        for path in files:
            self.seen.pop(path, None)
        self.seen |= files

    def _portable(self, path: Path) -> str:
        return well_formed(str(path.relative_to(self.root) if path.is_relative_to(self.root) else path))
