"""How large a plan may be."""

import re
from contextlib import suppress

import msgspec

from orchestrate.errors import UsageError
from orchestrate.text import MB

MAX_PLAN_BYTES = 32 * MB
MAX_TASKS = 100_000
MAX_IMPLIED_DEPENDENCIES = 1_000_000

_FIRST_YAML_TASK = re.compile(r"(?:\A|^tasks:)(?:[ \t]*+(?:#.*+|---)?\n)*+(?P<start> *+-[ \n])", re.I | re.M)


class _Tasks(msgspec.Struct):
    tasks: list[msgspec.Raw] = []


def check_task_count(count: int) -> None:
    if count > MAX_TASKS:
        raise UsageError(f"it has more tasks than the limit of {MAX_TASKS:,}. Split the plan.")


def glance_at_task_count(text: str) -> None:
    """Refuse the usual layouts of too many tasks at once, where parsing them could take minutes."""
    check_task_count(f"\n{text}".count("\n[[tasks]]"))
    if text.count("\n") >= MAX_TASKS and (first := _FIRST_YAML_TASK.search(text, endpos=MB)):
        check_task_count(f"\n{text}".count(f"\n{first['start']}"))
    if text.count(",") >= MAX_TASKS:
        with suppress(msgspec.DecodeError, RecursionError):  # The parser will say what is wrong.
            data = msgspec.json.decode(text, type=list[msgspec.Raw] | _Tasks)
            check_task_count(len(data if isinstance(data, list) else data.tasks))


class Expansion:
    """Counts what a backlog implies. A small file can say that each of many tasks waits for each of many others."""

    def __init__(self) -> None:
        self._dependencies = 0
        self._characters = 0

    def add(self, *, dependencies: int = 0, characters: int = 0) -> None:
        self._dependencies += dependencies
        self._characters += characters
        if self._dependencies > MAX_IMPLIED_DEPENDENCIES:
            raise UsageError(
                f"it implies more dependencies than the limit of {MAX_IMPLIED_DEPENDENCIES:,}. Split the plan."
            )
        if self._characters > MAX_PLAN_BYTES:
            raise UsageError(
                "with the text of its parents and headings in each task, it is larger than the limit of "
                f"{MAX_PLAN_BYTES // MB} MB. Split the plan."
            )
