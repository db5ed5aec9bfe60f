"""Listing a working directory, without what is too big to copy or can be installed again. All of it blocks."""

import math
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio

from orchestrate.errors import OrchestrateError
from orchestrate.text import MB
from orchestrate.tools.checkpoints.journal import LARGEST_IN_MEMORY
from orchestrate.tools.files.ignore import IgnoreRules

MOST_FILES = 500_000
MOST_IGNORED_FILES = 20_000
MOST_IGNORED_BYTES = 256 * MB

_DEPENDENCIES = frozenset({b"node_modules", b"bower_components", b"__pycache__"})
_DEPENDENCIES_IF_IGNORED = frozenset({b"vendor", b"Pods", b".gradle", b".tox", b".nox", b".terraform"})
_MARKS_OF_DEPENDENCIES = frozenset({b"pyvenv.cfg", b"conda-meta", b"CACHEDIR.TAG"})
_SOURCES_OF_RULES = frozenset({b".gitignore", b".git"})


class NoCopyError(OrchestrateError):
    """The directory cannot be copied. The message says why, and what to do."""


class _TooBigError(Exception):
    pass


def holds_dependencies(ignored_folder: Path) -> bool:
    """Or a cache. Either can be made again."""
    marks = (ignored_folder / os.fsdecode(mark) for mark in _MARKS_OF_DEPENDENCIES)
    is_named = os.fsencode(ignored_folder.name) in _DEPENDENCIES | _DEPENDENCIES_IF_IGNORED
    return is_named or any(map(os.path.lexists, marks))


@dataclass
class Listing:
    """Paths are absolute, and bytes, since that is quickest and fits any name."""

    found: dict[bytes, os.stat_result] = field(default_factory=dict)
    dependencies: set[bytes] = field(default_factory=set)
    """Folders that were not entered, and can be made again."""
    skipped: set[bytes] = field(default_factory=set)
    """Other folders that were not entered: git's own, unreadable ones, and big ignored ones."""
    size: int = 0
    """Without the big files, which have a limit of their own."""

    def look_at(self, paths: Iterable[bytes]) -> None:
        for path in paths:
            with suppress(OSError):
                self.found[path] = os.lstat(path)


def scan(root: Path, state: Path, wanted: Collection[Path], most_files: float) -> Listing:
    """What is `wanted` is listed even in a big ignored folder. `state` is the runtime's own folder, and never is."""
    walk, listing = _Walk(bytes(root), bytes(state), set(map(bytes, wanted))), Listing()
    try:
        walk.enter(bytes(root), IgnoreRules.above(root), listing, most_files, math.inf)
        for path in walk.wanted - listing.found.keys():
            if any(not each.endswith(b"/.git") for each in listing.skipped.intersection(parents(path))):
                listing.look_at([path])
                if path in listing.found and stat.S_ISDIR(listing.found[path].st_mode):
                    walk.enter(path, None, listing, most_files, math.inf)
    except _TooBigError:
        raise NoCopyError(f"it holds over {MOST_FILES:,} files. Start in a project's own folder") from None
    if bytes(root) in listing.skipped:
        raise NoCopyError("it cannot be read. Check your permission to read it")
    return listing


def parents(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


@dataclass(frozen=True)
class _Walk:
    root: bytes
    state: bytes
    wanted: set[bytes]

    def enter(self, top: bytes, rules: IgnoreRules | None, into: Listing, most_files: float, most_bytes: float) -> None:
        """Without `rules`, nothing more counts as ignored."""
        waiting = [(top, rules)]
        while waiting:
            trio.from_thread.check_cancelled()
            folder, rules = waiting.pop()
            entries = self._entries(folder, into)
            if rules and not _SOURCES_OF_RULES.isdisjoint(entries):
                rules = rules.entering(Path(os.fsdecode(folder)))
            for name, entry in entries.items():
                try:
                    status, path = entry.stat(follow_symlinks=False), entry.path
                except OSError:
                    continue
                into.found[path] = status
                into.size += status.st_size if status.st_size <= LARGEST_IN_MEMORY else 0
                if len(into.found) > most_files or into.size > most_bytes:
                    raise _TooBigError
                if not stat.S_ISDIR(status.st_mode):
                    continue
                is_ignored = rules is not None and rules.ignores(os.fsdecode(path), is_folder=True)
                if name in _DEPENDENCIES or (is_ignored and name in _DEPENDENCIES_IF_IGNORED):
                    into.dependencies.add(path)
                elif name == b".git" or path == self.state:
                    into.skipped.add(path)
                elif is_ignored and self.wanted.isdisjoint((path, *parents(path))):
                    self._enter_if_small(path, into)
                else:
                    waiting.append((path, rules))

    def _entries(self, folder: bytes, into: Listing) -> dict[bytes, os.DirEntry[bytes]]:
        try:
            with os.scandir(folder) as listed:
                entries = {entry.name: entry for entry in listed}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError:
            into.skipped.add(folder)
            return {}
        if folder != self.root and not _MARKS_OF_DEPENDENCIES.isdisjoint(entries):
            into.dependencies.add(folder)
            return {}
        return entries

    def _enter_if_small(self, folder: bytes, into: Listing) -> None:
        inside = Listing()
        try:
            self.enter(folder, None, inside, MOST_IGNORED_FILES, MOST_IGNORED_BYTES)
        except _TooBigError:
            into.skipped.add(folder)
        else:
            into.found |= inside.found
            into.dependencies |= inside.dependencies
            into.skipped |= inside.skipped
