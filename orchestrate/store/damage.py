"""Files that no longer hold what was written to them.

A run stops at damage. A command that only reads, such as `status`, reports it and reads on. Only a process that
has the files to itself repairs them.
"""

import shutil
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Generic, TypeVar

from orchestrate.store.files import StoreError, sync_directory, writing

T = TypeVar("T")


class DamagedError(StoreError):
    def __init__(self, path: Path, why: str) -> None:
        super().__init__(f"{path} is damaged ({why}).")
        self.path = path


@dataclass(frozen=True)
class Salvage(Generic[T]):
    """All that can be trusted of a file."""

    value: T
    damage: DamagedError | None = None
    has_lost: bool = False
    """False if `value` is all that was written, in spite of any damage."""


_report: ContextVar[Callable[[DamagedError], None] | None] = ContextVar("report_damage", default=None)


def read_past_damage(report: Callable[[DamagedError], None]) -> None:
    """From now on, this task's reads report damage and give what they can. Changes are still refused."""
    _report.set(report)


def reads_past_damage() -> bool:
    return _report.get() is not None


def report_damage(damage: DamagedError | None) -> None:
    if damage and (report := _report.get()):
        report(damage)


def set_aside(path: Path, root: Path) -> Path | None:
    """Keep the file's bytes under `root/damaged`. It also stays in place, until the repaired file replaces it."""
    if not path.is_file():
        return None
    stem = root / "damaged" / path.relative_to(root)
    kept = next(each for number in count(1) if not (each := stem.with_name(f"{stem.name}.{number}")).exists())
    with writing(kept):
        kept.parent.mkdir(parents=True, exist_ok=True)
        try:
            kept.hardlink_to(path)
        except OSError:
            shutil.copyfile(path, kept)
        sync_directory(kept.parent)
    return kept


def where_kept(kept: Path | None) -> str:
    """The end of a warning."""
    return f" The damaged file is kept as {kept}" if kept else ""
