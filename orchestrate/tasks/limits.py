"""How large a plan may be."""

import re

from orchestrate.errors import UsageError
from orchestrate.formats import MAX_DEPTH
from orchestrate.text import MB

MAX_PLAN_BYTES = 32 * MB
MAX_TASKS = 100_000
MAX_IMPLIED_DEPENDENCIES = 1_000_000

_FIRST_YAML_TASK = re.compile(r"(?:\A|^tasks:)(?>[ \t]*+(?:#.*+|---)?\n)*+(?P<start> *+-[ \n])", re.I | re.M)
_BRACKETED_TASKS = re.compile(r"""(?:\A(?>\s++|#.*+|---)*+|\btasks["']?\s*+[:=]\s*+)\[""", re.I)
# What hides commas and brackets in JSON, YAML and TOML. An apostrophe within a word opens nothing.
_TEXT = r""""[^"\\]*+(?>\\[\s\S][^"\\]*+)*+"|(?<![^\s\[{,:='])'[^']*+'|(?<!\S)#.*+|['#]"""


def check_task_count(count: int) -> None:
    if count > MAX_TASKS:
        raise UsageError(f"it has more tasks than the limit of {MAX_TASKS:,}. Split the plan.")


def precheck_task_count(text: str) -> None:
    """Refuse the usual layouts of too many tasks at once, where parsing them could take minutes."""
    check_task_count(f"\n{text}".count("\n[[tasks]]"))
    if text.count("\n") >= MAX_TASKS and (first := _FIRST_YAML_TASK.search(text, endpos=MB)):
        check_task_count(f"\n{text}".count(f"\n{first['start']}"))
    opening = _BRACKETED_TASKS.search(text, endpos=MB) if text.count(",") >= MAX_TASKS else None
    if opening and _too_many_entries().match(text, opening.end()):
        check_task_count(MAX_TASKS + 1)


def _too_many_entries() -> re.Pattern[str]:
    """Matches inside a list in brackets, and stops at the first entry too many."""
    within, between = r"""[^\[\]{}"'#]*+""", r"""[^\[\]{}"'#,]*+"""
    part = _TEXT
    for _ in range(MAX_DEPTH):
        part = rf"{_TEXT}|[\[{{]{within}(?>(?:{part}){within})*+[\]}}]"
    return re.compile(rf"(?>{between}(?>(?:{part}){between})*+,){{{MAX_TASKS}}}+(?>\s++|#.*+)*+[^\]]")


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
