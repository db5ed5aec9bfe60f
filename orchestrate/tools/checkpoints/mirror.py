"""A copy of a working directory as it was last seen, in one SQLite file, with big files beside it. All of it blocks.

The runs in a directory share it, so only the first pays for a whole copy. Bringing it up to date finds what has
changed. What that replaces is kept for each run that has a call under way, until the run has it in its journal.
"""

import os
import secrets
import shutil
import sqlite3
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from enum import IntEnum
from itertools import groupby
from pathlib import Path

import trio
from msgspec.structs import replace

from orchestrate.store.files import StoreError, open_real_folder, write_atomically, writing
from orchestrate.text import MB
from orchestrate.tools.checkpoints.journal import (
    LARGEST_IN_MEMORY,
    MOST_BIG_BYTES,
    UNKNOWN,
    BigFile,
    Changed,
    Content,
    Version,
    read_in,
)
from orchestrate.tools.checkpoints.scan import Listing, NoCopyError, parents
from orchestrate.tools.checkpoints.watches import Watcher, doubts

MOST_BYTES = 2048 * MB
_LEFT_FREE = 64 * MB
_SMALL = MB
"""Files up to this size are a project's own. If they do not all fit, the directory counts as having no copy."""
_CLOCK_STEP_SECONDS = 2
"""A file that is written twice within a step of its file system's clock may keep its time."""

_SCHEMA = """
PRAGMA page_size = 32768;
PRAGMA cache_size = -65536;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, signature, state, mode, digest, data);
CREATE INDEX IF NOT EXISTS signatures ON files (state, path, signature);
CREATE INDEX IF NOT EXISTS without_data ON files (digest) WHERE data IS NULL;
CREATE TABLE IF NOT EXISTS changes (run, id, path, doubt, old_digest, old_mode, new_digest, new_mode, old_data);
"""


class _State(IntEnum):
    COPIED = 0
    RECENT = 1
    """Copied, but so soon after a change that its signature proves nothing."""
    UNCOPIED = 2
    SKIPPED = 3
    DEPENDENCIES = 4


@contextmanager
def open_mirror(file: Path) -> Iterator["Mirror"]:
    """One transaction, for a caller that keeps all others out. A damaged file is removed: it can be made again."""
    with writing(file):
        file.parent.mkdir(mode=0o700, exist_ok=True)
        file.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(file)) as database:
            database.executescript(_SCHEMA)
            with database:
                yield (mirror := Mirror(database, file))
            mirror.free_big_copies()  # Only now, since a transaction that is cut off needs the old ones.
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            file.unlink()
            raise DamagedMirrorError(f"{file} was damaged, and has been removed. Try again") from error
        raise NoCopyError(f"{file} cannot be written ({error}). Check that disk, and free some space") from error


class DamagedMirrorError(NoCopyError):
    pass


class Mirror:
    def __init__(self, database: sqlite3.Connection, file: Path) -> None:
        self._database = database
        self._file = file
        self._big = file.parent.resolve() / "big"
        """A copy that is not in its row is here, named by its digest."""

    def update(self, listing: Listing, watchers: list[Watcher], *, must_fit: bool) -> None:
        """`listing` is of the whole directory. A file that is known stays so, even if its folder is not entered."""
        known = self._signatures()
        if not_entered := listing.skipped | listing.dependencies:
            unseen = known.keys() - listing.found.keys()
            listing.look_at(path for path in unseen if not not_entered.isdisjoint(parents(path)))
        is_new = not self._database.execute("PRAGMA user_version").fetchone()[0]
        self._apply(listing, known, [] if is_new else watchers, must_fit=must_fit)
        if is_new:
            self._database.execute("PRAGMA user_version = 1")

    def update_only(self, paths: Iterable[bytes], watchers: list[Watcher]) -> None:
        listing, chosen = Listing(), set(paths) - self._in(_State.SKIPPED, _State.DEPENDENCIES)
        listing.look_at(chosen)
        known = {path: signature for path, signature in self._signatures().items() if path in chosen}
        self._apply(listing, known, watchers, must_fit=False)

    def move(self, old_root: Path, new_root: Path) -> None:
        query = "UPDATE files SET path = CAST(? || substr(path, ?) AS BLOB)"
        self._database.execute(query, (bytes(new_root), len(bytes(old_root)) + 1))

    def without_copy(self) -> list[Path]:
        """The files and whole folders that have no copy, apart from installed dependencies."""
        return [Path(os.fsdecode(path)) for path in sorted(self._in(_State.UNCOPIED, _State.SKIPPED))]

    def changes_of(self, run: str) -> Iterator[tuple[Changed, Content | None]]:
        for _, change_id, path, doubt, old, old_mode, new, new_mode, data in self._database.execute(
            "SELECT * FROM changes WHERE run = ? ORDER BY rowid", (run,)
        ):
            change = Changed.of(Path(os.fsdecode(path)), _version(old, old_mode), _version(new, new_mode))
            yield replace(change, id=change_id, doubt=doubt), self._content(old, old_mode, data)

    def forget_changes_of(self, run: str) -> None:
        self._database.execute("DELETE FROM changes WHERE run = ?", (run,))

    def runs_with_changes(self) -> set[str]:
        return {run for (run,) in self._database.execute("SELECT DISTINCT run FROM changes")}

    def free_big_copies(self) -> None:
        if copies := list(self._big.glob("*")):
            query = "SELECT digest FROM files WHERE data IS NULL UNION SELECT old_digest FROM changes"
            needed = {digest for (digest,) in self._database.execute(query)}
            for copy in copies:
                if copy.name not in needed:
                    copy.unlink()

    def _content(self, digest: str | None, mode: int | None, data: bytes | None) -> Content | None:
        if data is None and digest and (copy := self._big / digest).exists():
            return Content(BigFile(copy, copy.stat().st_size, digest, is_copy=True), mode)
        return None if data is None else Content(data, mode)

    def _keep_beside(self, content: Content) -> bool:
        with suppress(OSError, StoreError):  # The file is being written, or the disk has filled up.
            if not (copy := self._big / content.version.digest).exists():
                self._big.mkdir(mode=0o700, exist_ok=True)
                write_atomically(copy, content.data, mode=0o600)
            return True
        return False

    def _signatures(self) -> dict[bytes, int]:
        return dict(self._database.execute("SELECT path, signature FROM files"))

    def _in(self, *states: _State) -> set[bytes]:
        query = "SELECT path FROM files WHERE state = ?"
        return {path for state in states for (path,) in self._database.execute(query, (state,))}

    def _apply(self, listing: Listing, known: dict[bytes, int], watchers: list[Watcher], *, must_fit: bool) -> None:
        found, unentered = listing.found, self._in(_State.SKIPPED, _State.DEPENDENCIES)
        states = dict.fromkeys(listing.skipped, _State.SKIPPED)
        states |= dict.fromkeys(listing.dependencies, _State.DEPENDENCIES)
        stale = {path for path, status in found.items() if known.get(path) != _signature(status)}
        stale |= (self._in(_State.RECENT, _State.UNCOPIED) | (unentered ^ states.keys())) & found.keys()
        stale = {path for path in stale if _can_be_kept(found[path]) or path in known}
        settled_before = time.time() - _CLOCK_STEP_SECONDS
        big, unfit = self._find_room(stale, listing, must_fit=must_fit)

        for path, read in _contents(stale, unfit):
            status, is_big = found[path], read and (path in big or isinstance(read.data, BigFile))
            content = None if read and is_big and not self._keep_beside(read) else read
            is_recent = status.st_ctime > settled_before and not stat.S_ISDIR(status.st_mode)
            state = states.get(path, (_State.RECENT if is_recent else _State.COPIED) if content else _State.UNCOPIED)
            version = content.version if content else UNKNOWN
            if watchers and (path in known or unentered.isdisjoint(parents(path))):  # Or it may have been there before.
                self._note(path, status, version, state, watchers)
            data = content.data if content and not is_big else None
            row = (path, _signature(status), state, version.mode, version.digest, data)
            self._database.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", row)
        for path in known.keys() - found.keys():
            if watchers:
                self._note(path, None, None, None, watchers)
            self._database.execute("DELETE FROM files WHERE path = ?", (path,))

    def _note(
        self,
        path: bytes,
        status: os.stat_result | None,
        new: Version | None,
        state: _State | None,
        watchers: list[Watcher],
    ) -> None:
        """Keep what the row of `path` holds for the runs that may have changed it, if it has changed."""
        query = "SELECT signature, state, digest, mode, data FROM files WHERE path = ?"
        signature, old_state, digest, mode, data = self._database.execute(query, (path,)).fetchone() or (None,) * 5
        old = _version(digest, mode)
        if {old_state, state} <= {None, _State.DEPENDENCIES}:
            return
        if status and (signature == _signature(status) if UNKNOWN in (old, new) else old == new):
            return
        if old_state == _State.SKIPPED and not (new and new.is_folder):  # What was in it is gone too.
            old, data = UNKNOWN, None
        elif state == _State.SKIPPED and not old:
            new = UNKNOWN
        versions = (old and old.digest, old and old.mode, new and new.digest, new and new.mode)
        for run, doubt in doubts(watchers, status.st_ctime if status else None).items():
            row = (run, secrets.token_hex(8), path, doubt, *versions, data)
            self._database.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def _find_room(
        self, paths: Collection[bytes], listing: Listing, *, must_fit: bool
    ) -> tuple[set[bytes], set[bytes]]:
        """The paths that go beside the database, and those for which there is no room.

        The smallest files go in first, and in the database a new version replaces the old.
        """
        free = shutil.disk_usage(self._file).free - _LEFT_FREE
        allowed, unfit = MOST_BYTES - self._file.stat().st_size, set()
        has_copies = self._file.stat().st_size > MOST_BYTES // 2
        big, held = set(), sum(copy.stat().st_size for copy in self._big.glob("*"))
        for size, path in sorted((listing.found[path].st_size, path) for path in paths):
            growth = size - (self._size_of(path) if has_copies else 0)
            if size <= min(free, LARGEST_IN_MEMORY) and (growth <= allowed or (size <= _SMALL and has_copies)):
                free, allowed = free - size, allowed - growth
            elif must_fit and size <= _SMALL:
                raise NoCopyError(
                    f"the disk of {self._file.parent} is too full. Free some space"
                    if size > free
                    else f"its small files alone take over {MOST_BYTES // MB:,} MB. Start in a project's own folder"
                )
            elif self._is_kept_beside(path, listing.found[path]):
                big.add(path)
            elif size > _SMALL and held + size <= min(MOST_BIG_BYTES, (free + held) // 2):
                big.add(path)
                free, held = free - size, held + size
            else:
                unfit.add(path)
        return big, unfit

    def _is_kept_beside(self, path: bytes, status: os.stat_result) -> bool:
        """A file that was recent is read again, and as a rule needs no more room."""
        query = "SELECT 1 FROM files WHERE path = ? AND signature = ? AND state = ? AND data IS NULL"
        return bool(self._database.execute(query, (path, _signature(status), _State.RECENT)).fetchone())

    def _size_of(self, path: bytes) -> int:
        row = self._database.execute("SELECT length(data) FROM files WHERE path = ?", (path,)).fetchone()
        return (row and row[0]) or 0


def _contents(paths: Iterable[bytes], unfit: set[bytes]) -> Iterator[tuple[bytes, Content | None]]:
    """No link is followed, even one that a command makes meanwhile. None stands for what cannot be read."""
    for folder, group in groupby(sorted(path.rpartition(b"/") for path in paths), lambda parts: parts[0]):
        with ExitStack() as stack:
            descriptor = None
            with suppress(OSError):
                descriptor = stack.enter_context(open_real_folder(Path(os.fsdecode(folder))))
            for parts in group:
                path, content = b"".join(parts), None
                if descriptor is not None and path not in unfit:
                    with suppress(OSError):
                        content = read_in(descriptor, Path(os.fsdecode(path)))
                yield path, content
        trio.from_thread.check_cancelled()


def _can_be_kept(status: os.stat_result) -> bool:
    return stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def _signature(status: os.stat_result) -> int:
    """It changes whenever the content may have. The hash of numbers is the same in every process."""
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode
    return hash((status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


def _version(digest: str | None, mode: int | None) -> Version | None:
    return None if digest is None else Version(digest, mode)
