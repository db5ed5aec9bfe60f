"""A project's folder can be renamed or moved. Its runs are then recognised from the new place, and follow it there."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import trio
from msgspec.structs import replace

from orchestrate.errors import OrchestrateError
from orchestrate.runs.assignment import Assignment
from orchestrate.runs.record import Location, RunRecord
from orchestrate.runs.store import RunStore
from orchestrate.store.files import StoreError
from orchestrate.text import well_formed
from orchestrate.tools.checkpoints.journal import Changed, Entry
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.repository import follow_lender

_STAMPS_KEPT = 8


@dataclass(frozen=True)
class Project:
    """The one around a directory, as it is now."""

    path: Path
    """The repository's git directory, or the directory itself."""
    checkout: Checkout | None
    location: Location

    @classmethod
    async def around(cls, directory: Path) -> Self:
        if not (checkout := await Checkout.around(directory)):
            return cls(directory, None, Location(_stamps(directory, is_repository=False), well_formed(str(directory))))
        git_dir = checkout.git.git_dir or checkout.common_dir
        linked = None if git_dir == checkout.common_dir else well_formed(git_dir.name)
        stamps = _stamps(checkout.common_dir, is_repository=True)
        return cls(checkout.common_dir, checkout, Location(stamps, well_formed(str(checkout.root)), linked))

    async def has_moved_from(self, record: RunRecord) -> bool:
        """Whether this is the run's own project, in a new place. A clone is not, nor a copy beside the original."""
        old, was = Path(record.project), record.location
        if well_formed(str(self.path)) != str(self.path):
            return False
        if old == self.path:  # A linked worktree can move on its own.
            return bool(was and was.linked_worktree == self.location.linked_worktree and not Path(was.root).exists())
        if was is None:  # It was stored with no stamps. Only its own repository has its branch, as a rule.
            if old.exists() or not (self.checkout and record.branch and record.tip):
                return False
            if record.tip == record.base:  # The branch is made when work first lands.
                return await self.checkout.git.has_commit(record.tip)
            return await self.checkout.head_of(record.branch) == record.tip
        return not (set(was.stamps).isdisjoint(self.location.stamps) or _has_stamps(old, was))


def is_in_place(record: RunRecord) -> bool:
    project, was = Path(record.project), record.location
    return Path(was.root).is_dir() and _has_stamps(project, was) if was else project.exists()


def _has_stamps(project: Path, was: Location) -> bool:
    return not set(was.stamps).isdisjoint(_stamps(project, is_repository=project != Path(was.root)))


async def follow_project(store: RunStore, record: RunRecord, project: Project) -> RunRecord:
    """Give the run its new paths. The record is written last, so a move that is cut off is made again."""
    old_project, now = Path(record.project), project.location
    was = record.location or Location((), str(old_project.parent))
    if was.linked_worktree == now.linked_worktree:
        move = _Move(Path(was.root), Path(now.root))
    else:  # This is another worktree than the run's, which has moved only if it lies in the main one.
        move = _Move(old_project.parent, project.path.parent)
    await trio.to_thread.run_sync(follow_lender, store.repository, old_project, project.path)
    with suppress(StoreError):  # A damaged file is repaired later, with the record's paths.
        for name in (await store.roster.read()).members:
            await store.assignment(name).update(move.of_assignment)
    if (directory := move.of(record.directory)) != record.directory:
        with suppress(OrchestrateError):  # A copy that cannot be read must not keep the run from its project.
            await store.recorder(record.directory).leave_for(Path(directory))
    with suppress(StoreError):
        if (log := store.journal.log).path.exists():  # Or a rewind would put files back in the old place.
            async with log.mutex.held():
                entries = [move.of_change(each) for each in log.salvage().value if each]
                await trio.to_thread.run_sync(log.rewrite, entries)
    location = Location(now.stamps, move.of(was.root), was.linked_worktree, (*was.earlier_roots, was.root))
    return await store.record.update(partial(move.of_record, str(project.path), location))


async def renew_stamps(store: RunStore) -> None:
    """At the end of a run, since its agents may have changed every entry of a folder that is no repository."""
    record = await store.record.read()
    if Path(record.directory).is_dir():
        project = await Project.around(Path(record.directory))
        earlier = record.location.earlier_roots if record.location else ()
        if str(project.path) == record.project:
            await store.amend_record(location=replace(project.location, earlier_roots=earlier))


@dataclass(frozen=True)
class _Move:
    old: Path
    new: Path

    def of(self, path: str) -> str:
        return str(self.new / Path(path).relative_to(self.old)) if Path(path).is_relative_to(self.old) else path

    def of_assignment(self, assignment: Assignment) -> Assignment:
        if not (site := assignment.site) or site.worktree:
            return assignment
        return replace(assignment, site=replace(site, directory=self.of(site.directory)))

    def of_change(self, entry: Entry) -> Entry:
        if not isinstance(entry, Changed):
            return entry
        raw_path = entry.raw_path and os.fsencode(self.of(os.fsdecode(entry.raw_path)))
        new_folder = entry.new_folder and self.of(entry.new_folder)
        return replace(entry, path=self.of(entry.path), raw_path=raw_path, new_folder=new_folder)

    def of_record(self, project: str, location: Location, record: RunRecord) -> RunRecord:
        if (record.project, record.location) == (project, location):  # Another command came first.
            return record
        files = {name: tuple(map(self.of, getattr(record.options, name))) for name in ("plugin_dir", "mcp_config")}
        options = replace(record.options, **files)
        return replace(record, directory=self.of(record.directory), project=project, location=location, options=options)


def _stamps(folder: Path, *, is_repository: bool) -> tuple[str, ...]:
    """The oldest entries of a folder, each with the time of its last change. A move keeps those, and a clone does not.

    Files that were unpacked from one archive have equal times, so there the folder's inode counts as well.
    """
    entries = []
    with suppress(OSError), os.scandir(folder) as listed:
        inode = folder.stat().st_ino
        for entry in listed:
            with suppress(OSError):
                time = entry.stat(follow_symlinks=False).st_mtime_ns
                is_unique = is_repository and time % 10**9
                entries.append((time, well_formed(f"{entry.name}/{time}" + ("" if is_unique else f"/{inode}"))))
    return tuple(stamp for _, stamp in sorted(entries)[:_STAMPS_KEPT])
