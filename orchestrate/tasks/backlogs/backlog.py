"""What all kinds of backlog have in common."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from orchestrate.errors import UsageError
from orchestrate.formats import as_written
from orchestrate.formats.fields import describe_value, fold_key
from orchestrate.tasks.limits import Expansion
from orchestrate.tasks.task import Checkbox
from orchestrate.text import listing, one_line

Standing = Literal["open", "blocked", "done", "held", "dropped"]
"""What waits for a `held` item is held too. A `dropped` one will never be done, so it holds up nothing.

A `blocked` item is open if the file says what it waits for, and held if not.
"""

_STATUSES: dict[Standing, str] = {
    "open": "open pending todo new ready backlog planned notstarted inprogress doing active hooked reopened",
    "blocked": "blocked",
    "done": "done closed completed complete finished resolved",
    "dropped": "cancelled canceled tombstone deleted wontfix duplicate obsolete skipped",
}
_STANDINGS = {status: standing for standing, statuses in _STATUSES.items() for status in statuses.split()}
PRIORITIES = {"critical": 2, "high": 1, "medium": 0, "low": -1}


class State(NamedTuple):
    standing: Standing
    reason: str = ""
    """Why it is left out, if it is."""


@dataclass(frozen=True, kw_only=True)
class Item:
    id: str
    subject: str
    state: State
    description: str = ""
    waits_for: Sequence[str] = ()
    parent: str | None = None
    is_group: bool = False
    """Its parts are the work, and it is none itself."""
    priority: int = 0
    files: tuple[str, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)
    checkbox: Checkbox | None = None


@dataclass(frozen=True)
class Backlog:
    items: list[Item]
    notes: list[str]
    """What the user should know of how it was read."""


class Record:
    """An object of another tool's. It may have any keys beside those that are asked for, in any letter case."""

    def __init__(self, written: object) -> None:
        if not isinstance(written, dict):
            raise UsageError(f"expected an object in braces, found {describe_value(written)}.")
        self._values = {fold_key(key): value for key, value in written.items()}

    def has(self, *keys: str) -> bool:
        return any(fold_key(key) in self._values for key in keys)

    def text(self, key: str) -> str:
        return _prose(self._values.get(fold_key(key)))

    def required(self, key: str) -> str:
        if not (text := (as_written(self._values.get(fold_key(key))) or "").strip()):
            raise UsageError(f"{key!r} is missing, blank or not text. Give every task one.")
        return text

    def is_set(self, key: str) -> bool:
        return self.text(key).lower() in ("true", "1")

    def several(self, key: str) -> list[object]:
        value = self._values.get(fold_key(key))
        return [each for each in (value if isinstance(value, list) else [value]) if each not in (None, "")]

    def description(self, sections: Mapping[str, str]) -> str:
        """Its description, and then the text of each of these keys under a label."""
        labelled = (f"{label}:\n{text}" for key, label in sections.items() if (text := self.text(key)))
        return paragraphs(self.text("description"), *labelled)

    def state(self) -> State:
        """A status that is not known holds the item back, since doing it costs money."""
        status = self.text("status").lower() or "open"
        return State(_STANDINGS.get(fold_key(status), "held"), f"status {one_line(status, 40)!r}")


def with_distinct_ids(items: Sequence[Item], notes: list[str]) -> Backlog:
    """Models and merges repeat ids. A repeat gets `~2`. What names it waits for all those above, or else for all."""
    twins: dict[str, list[str]] = defaultdict(list)
    for item in items:
        twins[item.id].append(f"{item.id}~{len(twins[item.id]) + 1}" if twins[item.id] else item.id)
    above: dict[str, list[str]] = defaultdict(list)
    distinct, expansion = [], Expansion()
    for item in items:
        waits_for = [each for name in item.waits_for for each in above.get(name) or twins.get(name) or [name]]
        expansion.add(dependencies=len(waits_for))
        parent = above[item.parent][-1] if item.parent and above.get(item.parent) else item.parent
        above[item.id].append(own_id := twins[item.id][len(above[item.id])])
        distinct.append(replace(item, id=own_id, waits_for=waits_for, parent=parent))
    renamed = [each for ids in twins.values() for each in ids[1:]]
    return Backlog(distinct, [*notes, f"Repeated ids have been told apart: {listing(renamed)}."] if renamed else notes)


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _prose(value: object) -> str:
    """Models write these files too, and now and then put a list or an object where text belongs."""
    if isinstance(value, list):
        return "\n".join(f"- {_prose(each)}" for each in value)
    if isinstance(value, dict):
        return "\n".join(f"{key}: {_prose(each)}" for key, each in value.items())
    return (as_written(value) or "").strip()
