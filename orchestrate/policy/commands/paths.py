"""The paths that a command reads, writes, names and wipes, seen from the folder that it runs in."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrate.policy.agent_paths import has_protected_name
from orchestrate.policy.commands.findings import Findings
from orchestrate.policy.commands.programs import find, git
from orchestrate.policy.commands.programs.options import NotReadOnlyError, Reading
from orchestrate.policy.commands.shell import disk
from orchestrate.policy.commands.shell.expansion import Argument, Expander
from orchestrate.policy.commands.shell.limits import MAX_PATH, StepBudget
from orchestrate.policy.commands.shell.syntax import Computed, Redirect, quoted
from orchestrate.store.files import real_path

_SINKS = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2")
_SOURCES = ("/dev/null", "/dev/stdin")
_EVERYTHING_IN = re.compile(r"(^|(?<=/))\.?\*+(/\*+)*/*$")
_RECURSIVE = re.compile(r"-[a-qs-zA-QS-Z]*[rR][a-zA-Z]*|--r[a-z]*")


@dataclass(frozen=True)
class Place:
    folder: Path | None
    """None if it is known only when the command runs."""
    findings: Findings
    budget: StepBudget

    def locate(self, text: str) -> Path | None:
        if text.startswith("/"):
            return Path("/" + text.lstrip("/"))
        return self.folder / text if self.folder else None

    def _readable(self, text: str) -> Path:
        self.budget.spend(1 + text.count("/") // 4)
        path = self.locate(text) if len(text) < MAX_PATH else None
        if path is None or disk.shows_processes(path):
            raise NotReadOnlyError
        return path

    def note_reading(self, reading: Reading) -> None:
        """Raises `NotReadOnlyError` if a path cannot be known, or would show an environment."""
        paths = [self._readable(text) for text in reading.paths if text not in _SOURCES]
        searched = [self._readable(text) for text in reading.searched if text not in _SOURCES]
        for folder in list(filter(disk.is_folder, searched)) if reading.follows_links else ():
            if (links := disk.links_under(folder, self.budget)) is None:
                raise NotReadOnlyError
            searched += [self._readable(str(link)) for link in links]
        folders = list(filter(disk.is_folder, searched))
        self.findings.reads += [*paths, *searched]
        self.findings.searches += folders
        if any(real_path(folder) == Path("/") for folder in folders):  # That holds /proc.
            raise NotReadOnlyError

    def note_git(self, words: Sequence[str], root: Path, trusts_disk: bool) -> None:
        """A repository's config can name programs for git to run, so only the one that `root` is in is trusted."""
        steps, reading = git.reading(words)
        place = self
        for step in steps:
            place = replace(place, folder=place.locate(step))
        top = disk.repository_of(root)
        if place.folder is None or top is None or disk.repository_of(place.folder) != top:
            raise NotReadOnlyError
        if not trusts_disk and real_path(place.folder) not in (top, real_path(root)):
            raise NotReadOnlyError
        place.note_reading(reading)
        # Given a path outside the repository, `git diff` compares any two folders.
        if not all(real_path(place.folder / path).is_relative_to(top) for path in reading.paths):
            raise NotReadOnlyError

    def is_local_git(self, words: Sequence[str], root: Path) -> bool:
        """Whether git, given these words, changes nothing outside the checkout whose top is `root`."""
        try:
            operands = git.local_operands(words)
        except NotReadOnlyError:
            return False
        top = real_path(root)
        if self.folder is None or real_path(self.folder) != top or disk.repository_of(top) != top:
            return False
        paths = [real_path(top / each) for each in operands]
        return all(path.is_relative_to(top) and not has_protected_name(path.relative_to(top)) for path in paths)

    def note_mentions(self, arguments: Sequence[Argument], is_read_only: bool) -> None:
        mentions = self.findings.passed_on if is_read_only else self.findings.mentions
        for value in (value for argument in arguments for value in argument.values or ()):
            # A path can be attached: `--file=x`, `if=x`, `-fx`, `@x`, `HEAD:x`.
            attached = [value.partition("=")[2], value.rpartition(":")[2], value.rpartition("@")[2]]
            texts = {value: None, **dict.fromkeys(attached), value[2:] if re.match(r"-\w", value) else "": None}
            usable = [text for text in texts if 0 < len(text) < MAX_PATH and text not in (*_SOURCES, *_SINKS)]
            self.budget.spend(1)
            mentions += filter(None, map(self.locate, usable))

    def note_wipes(self, program: str, arguments: Sequence[Argument]) -> None:
        words = [value for argument in arguments for value in argument.values or ()]
        wiped = find.emptied(words) if program == "find" else []
        if program == "rm" and any(map(_RECURSIVE.fullmatch, words)):
            wiped = [word for word in words if word and not word.startswith("-")]
            globs = [each.text for each in arguments if each.is_glob and len(each.text) < MAX_PATH]
            wiped += [_EVERYTHING_IN.sub("", text) for text in globs if _EVERYTHING_IN.search(text)]
        self.findings.wipes += filter(None, map(self.locate, wiped))

    def note_redirect(self, redirect: Redirect, expander: Expander) -> None:
        operator, target = redirect.operator, redirect.target
        written = quoted(f"{redirect.descriptor}{operator}{target.written}")
        if operator.startswith("<<") or (len(target.pieces) == 1 and _is_pipe(target.pieces[0])):
            return
        values = [value for each in expander.arguments(target) for value in each.values or [None]]
        text = values[0] if len(values) == 1 else None
        # A file that is open for reading can be opened again for writing, through /dev/stdout.
        if (operator == "<" and redirect.descriptor not in ("", "0")) or (
            "&" in operator and re.fullmatch(r"0+-?", text or "")
        ):
            self.findings.doubts.append(f"the redirect {written} is unusual")
        if text and operator in (">&", "<&") and re.fullmatch(r"[0-9]+-?|-", text):
            return
        if text is None or (path := self.locate(text)) is None:
            self.findings.unknown_files.append(f"the file of the redirect {written} is known only when it runs")
        elif text not in (_SOURCES if operator == "<" else _SINKS):
            self._note_opened(path, operator, written)

    def _note_opened(self, path: Path, operator: str, written: str) -> None:
        if str(path).startswith(("/dev/tcp/", "/dev/udp/")):
            self.findings.doubts.append(f"the redirect {written} opens a network connection")
        elif len(str(path)) >= MAX_PATH or disk.shows_processes(path) or disk.is_folder(path):
            self.findings.doubts.append(f"the redirect {written} is not to an ordinary file")
        if "<" in operator:
            self.findings.reads.append(path)
        if ">" in operator:
            self.findings.writes.append(path)

    def after_cd(self, arguments: Sequence[Argument], home: str | None) -> Path | None:
        words = [argument.literal for argument in arguments if argument.literal != "--"] or [home]
        if len(words) > 1 or words[0] is None or words[0].startswith("-") or not (path := self.locate(words[0])):
            return None
        # cd takes `link/..` by its spelling if that exists, and otherwise as the system does.
        spelled = Path(os.path.normpath(path))
        self.budget.spend(len(path.parts) // 4)
        return spelled if real_path(spelled) == real_path(path) else None


def _is_pipe(piece: object) -> bool:
    return isinstance(piece, Computed) and piece.is_pipe
