"""Files that no longer hold what was written to them.

Work stops at damage. An onlooker is told of it and reads on. Repairing is for whoever has the files to itself.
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


_onlooker: ContextVar[Callable[[DamagedError], None] | None] = ContextVar("onlooker", default=None)


def read_past_damage(report: Callable[[DamagedError], None]) -> None:
    """From now on, this task's reads report damage and give what they can. Changes are still refused."""
    _onlooker.set(report)


def is_onlooker() -> bool:
    return _onlooker.get() is not None


def tell_onlooker(damage: DamagedError | None) -> None:
    if damage and (report := _onlooker.get()):
        report(damage)


def set_aside(path: Path, root: Path) -> Path | None:
    """Keep the file's bytes under `root/damaged`. It also stays in place, until its repairing replaces it."""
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
