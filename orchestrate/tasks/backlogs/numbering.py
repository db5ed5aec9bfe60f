"""Items that are numbered as in Kiro's `tasks.md`: `2.` is a task, and `2.1` one of its parts."""

import re

_NUMBER = re.compile(r"[*_`]*+(?P<number>[0-9]{1,9}+(?=\.)(?>\.[0-9]{1,9}+){0,9}+)(?!\w)")


def number_of(text: str) -> str | None:
    found = _NUMBER.match(text)
    return found["number"] if found else None


def is_part_of(text: str, whole: str) -> bool:
    """By the numbers with which the two items' texts begin."""
    number = number_of(whole)
    return bool(number) and (number_of(text) or "").startswith(f"{number}.")
