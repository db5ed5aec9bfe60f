"""Puts the changes of a run's tool calls in its journal."""

import hashlib
import math
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio
from msgspec.structs import replace

from orchestrate.errors import OrchestrateError
from orchestrate.store.files import StoreError, remove_tree, writing
from orchestrate.store.locks import Mutex
from orchestrate.tools.checkpoints import scan
from orchestrate.tools.checkpoints.journal import UNKNOWN, Changed, Content, Journal, look_at, missing_folder
from orchestrate.tools.checkpoints.mirror import DamagedMirrorError, Mirror, open_mirror
from orchestrate.tools.checkpoints.scan import NoCopyError
from orchestrate.tools.checkpoints.watches import Watch, watchers_in

T = TypeVar("T")


class Recorder:
    def __init__(self, journal: Journal, run: str, root: Path, state: Path) -> None:
        """`root` is the working directory, and `state` is `ORCHESTRATE_HOME`."""
        self.journal = journal
        self.root = root
        self._run = run
        self._state = state
        self._folder = state / "mirrors" / hashlib.sha256(bytes(root)).hexdigest()[:16]
        self._file = self._folder / "files.sqlite"
        self._mutex = Mutex(self._folder.with_suffix(".lock"))

    async def mark(self, checkpoint: int) -> None:
        with suppress(NoCopyError):  # The changes then count for the next message.
            await self.catch_up()
        await self.journal.mark(checkpoint)

    @asynccontextmanager
    async def around(self, paths: Sequence[Path]) -> AsyncIterator[None]:
        """Record a change to these files and no others."""
        async with self.writing_to([path for path in paths if self._is_users(path)]), self.journaling(paths):
            yield

    @asynccontextmanager
    async def journaling(self, paths: Sequence[Path]) -> AsyncIterator[None]:
        """Log these files before and after the block. It takes no lock, so alone it suits only files outside `root`."""
        changes: list[Changed] = []
        paths = [path for path in paths if self._is_users(path)]

        def before() -> Iterator[tuple[Changed, Content | None]]:
            for path in paths:
                version, content = look_at(path)
                changes.append(Changed.of(path, version, UNKNOWN, missing_folder(path)))
                yield changes[-1], content

        await self.journal.add(before())
        try:
            yield
        except OrchestrateError:  # A tool refuses what is huge or special, so that is as it was.
            changes = [replace(each, before=None, after=None) if each.before == UNKNOWN else each for each in changes]
            raise
        finally:
            with trio.CancelScope(shield=True):
                ends = (replace(each, after=each.after and look_at(each.file)[0]) for each in changes)
                await self.journal.add((each, None) for each in ends)

    @asynccontextmanager
    async def writing_to(self, paths: Sequence[Path]) -> AsyncIterator[None]:
        """Keep the mirror in step with a change that the caller journals, so that no running command is blamed."""
        async with self._locked():
            inside = (path for path in paths if path.is_relative_to(self.root))
            watchers = watchers_in(self._folder)
            affected = {each for path in inside for each in self._up_to_root(path)} if watchers else set()
            if affected:
                with suppress(NoCopyError):
                    await self._in_mirror(lambda mirror: mirror.update_only(affected, watchers))
                    await self._collect()
            try:
                yield
            finally:
                if affected:
                    with trio.CancelScope(shield=True), suppress(NoCopyError):
                        await self._in_mirror(lambda mirror: mirror.update_only(affected, []))

    async def prepare(self, wanted: Collection[Path]) -> list[Path]:
        """Copy the directory, and above all what is `wanted`. Returns what has no copy, or raises `NoCopyError`."""
        if self.root == self.root.parent:
            raise NoCopyError("it is the whole file system. Start in a project's own folder")
        async with self._locked():
            try:
                await self._update(wanted, is_before_call=True)
            except DamagedMirrorError:
                await self._update(wanted, is_before_call=True)
            return await self._in_mirror(Mirror.without_copy)

    async def watch(self) -> Watch:
        """Start to watch a call that may change any file. Call `prepare` just before this, and `finish` afterwards."""
        async with self._locked():
            if not self._file.exists():  # Another run has just been cleaned.
                await self._update(is_before_call=True)
            with writing(self._folder):
                return Watch(self._folder, self._run)

    async def finish(self, watch: Watch) -> None:
        """Journal what the call changed, shielded. If that fails, the mirror keeps the old files for `catch_up`."""
        try:
            with trio.CancelScope(shield=True), suppress(NoCopyError, StoreError):
                async with self._locked():
                    await self._update()
                    watch.path.unlink(missing_ok=True)
        finally:
            watch.release()

    async def catch_up(self) -> None:
        """Journal what the run's commands have changed, if they are still running or were killed with the run."""
        if self._file.exists():
            async with self._locked():
                is_watching = any(watcher.run == self._run for watcher in watchers_in(self._folder))
                await (self._update() if is_watching else self._collect())

    async def leave_for(self, new_root: Path) -> None:
        """The directory has moved. Journal what a killed command changed, since the new place has another mirror."""

        def update(mirror: Mirror) -> None:
            mirror.move(self.root, new_root)
            mirror.update(listing, watchers, must_fit=False)
            mirror.move(new_root, self.root)

        if not self._file.exists():
            return
        async with self._locked():
            watchers = watchers_in(self._folder)
            own = [watcher for watcher in watchers if watcher.run == self._run]
            if any(watcher.is_alive for watcher in own):
                return
            if own:
                listing = await trio.to_thread.run_sync(scan.scan, new_root, self._state, (), math.inf)
                await self._in_mirror(update)
            await self._collect()
        await self.free()

    async def free(self) -> None:
        """Remove the watches and changes of a run that has ended, and the mirror too unless another run needs it."""
        if not self._folder.exists():
            return
        async with self._locked():
            for watcher in watchers_in(self._folder):
                if watcher.run == self._run:
                    watcher.path.unlink()
            is_needed = bool(watchers_in(self._folder))
            with suppress(DamagedMirrorError):
                is_needed |= bool(await self._in_mirror(Mirror.runs_with_changes) - {self._run})
            if is_needed:
                await self._in_mirror(lambda mirror: mirror.forget_changes_of(self._run))
            else:
                await trio.to_thread.run_sync(partial(remove_tree, self._folder, within=self._folder.parent.resolve()))

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        with writing(self._folder.parent):
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
        async with self._mutex.held():
            yield

    async def _update(self, wanted: Collection[Path] = (), *, is_before_call: bool = False) -> None:
        """The limits hold only before a call. After one, whatever can be saved is."""
        watchers = watchers_in(self._folder)
        most_files = scan.MOST_FILES if is_before_call else math.inf
        listing = await trio.to_thread.run_sync(scan.scan, self.root, self._state, wanted, most_files)
        await self._in_mirror(lambda mirror: mirror.update(listing, watchers, must_fit=is_before_call))
        for watcher in watchers:
            if not watcher.is_alive:
                watcher.path.unlink()
        await self._collect()

    async def _collect(self) -> None:
        """Move the run's changes from the mirror to the journal. After a crash in between, their ids are the same."""

        def move(mirror: Mirror) -> None:
            if self._run in mirror.runs_with_changes():
                self.journal.write(mirror.changes_of(self._run))
                mirror.forget_changes_of(self._run)

        async with self.journal.log.mutex.held():
            await self._in_mirror(move)

    async def _in_mirror(self, act: Callable[[Mirror], T]) -> T:
        def in_thread() -> T:
            with open_mirror(self._file) as mirror:
                return act(mirror)

        return await trio.to_thread.run_sync(in_thread)

    def _is_users(self, path: Path) -> bool:
        """Whether it is the user's file, and not one in the runtime's own folder, such as an agent's scratch file."""
        return not path.is_relative_to(self._state) or self.root.is_relative_to(self._state)

    def _up_to_root(self, path: Path) -> list[bytes]:
        return [bytes(each) for each in (path, *path.parents)[: len(path.parts) - len(self.root.parts)]]
