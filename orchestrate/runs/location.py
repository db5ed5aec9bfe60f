"""A run in a database is seen from many machines: which clones it belongs to, and what changes when it moves."""

import socket
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from orchestrate.errors import UsageError
from orchestrate.runs.assignment import Assignment
from orchestrate.runs.record import DriverLocation, RunRecord
from orchestrate.runs.store import RunStore, machine_of
from orchestrate.text import well_formed
from orchestrate.worktrees.checkout import Checkout


def is_driven_from(folder: Path, record: RunRecord) -> bool:
    """Whether the run's latest execution had this folder, so that the record's paths are this machine's."""
    return record.driven_from is None or record.driven_from.machine == machine_of(folder)


async def first_driver_location(store: RunStore, directory: Path) -> DriverLocation:
    here = DriverLocation(machine=store.machine, host=_host())
    checkout = await Checkout.around(directory)
    if not (checkout and (head := await checkout.git.resolve("HEAD^{commit}"))):
        return here
    root = await checkout.git.text("rev-list", "--first-parent", "--max-parents=0", head)
    subfolder = directory.relative_to(checkout.root) if directory.is_relative_to(checkout.root) else Path()
    return replace(here, landmarks=(root, head), subfolder=str(subfolder))


async def of_clones(checkout: Checkout | None, records: Iterable[RunRecord]) -> set[str]:
    """The ids of those runs whose repository this is a clone of."""
    landmarks = {each.id: each.driven_from.landmarks for each in records if each.driven_from}
    if not (checkout and (commits := {commit for each in landmarks.values() for commit in each})):
        return set()
    asked = "".join(f"{commit}\n" for commit in commits).encode()
    present = set((await checkout.git.text("cat-file", "--batch-check=%(objectname)", stdin=asked)).split("\n"))
    return {run_id for run_id, each in landmarks.items() if present.intersection(each)}


async def clone_around(directory: Path, record: RunRecord) -> Checkout | None:
    checkout = await Checkout.around(directory)
    return checkout if await of_clones(checkout, [record]) else None


async def moved_here(record: RunRecord, directory: Path) -> RunRecord:
    """The record of another machine's run, with the paths of the clone that holds `directory`."""
    assert record.driven_from
    if not record.options.remote:
        raise UsageError(
            f"Run {record.id} was started without --remote, so its files are on one machine only. "
            f"Resume it on {record.driven_from.host}, in {record.directory}, with the ORCHESTRATE_HOME that it had."
        )
    if not (checkout := await clone_around(directory, record)):
        raise UsageError(
            f"Run {record.id} was last driven from {record.driven_from.host}. To go on with it here, resume it in a "
            f"clone of its repository, which {directory} is not. Its remote is {record.options.remote}"
        )
    if not (place := checkout.root / record.driven_from.subfolder).is_dir():
        raise UsageError(f"Run {record.id} works in {place}, which this clone lacks. Check out a commit that has it.")
    if well_formed(str(place)) != str(place):
        raise UsageError(f"The path {place} is not valid UTF-8. Rename it.")
    return replace(record, directory=str(place), project=str(checkout.common_dir))


async def settle_in(store: RunStore, record: RunRecord) -> None:
    """For the new driver. `record` has this machine's paths. It is stored last, so a move that is cut off is redone."""
    before = await store.record.read()
    if not before.driven_from or before.driven_from.machine == store.machine:
        return
    old, new = (_root(each.directory, before.driven_from.subfolder) for each in (before, record))
    for name in (await store.roster.read()).members:
        await store.assignment(name).update(partial(_with_site_moved, old, new))
    here = replace(before.driven_from, machine=store.machine, host=_host(), moves=before.driven_from.moves + 1)
    await store.amend_record(directory=record.directory, project=record.project, driven_from=here, location=None)


def _root(directory: str, subfolder: str) -> Path:
    return Path(directory).joinpath("_").parents[len(Path(subfolder).parts)]


def _with_site_moved(old: Path, new: Path, assignment: Assignment) -> Assignment:
    if not (site := assignment.site) or site.worktree or not Path(site.directory).is_relative_to(old):
        return assignment
    moved = replace(site, directory=str(new / Path(site.directory).relative_to(old)))
    return replace(assignment, site=moved)


def _host() -> str:
    return well_formed(socket.gethostname())
