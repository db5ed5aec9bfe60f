"""tree-sitter, loaded on first use and kept within bounds, since on some input it takes quadratic time."""

import re
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from orchestrate.policy.commands.shell.limits import StepBudget, TooComplexError

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_NOT_PLAIN_ASCII = re.compile(r"[^\t\n -~]")
_CHUNK = 256


def tree_of(source: str, budget: StepBudget) -> "Node":
    from tree_sitter import Parser

    budget.spend(20 + len(source) // 200)
    # One byte for each character keeps the offsets alike, and hides what only tree-sitter takes for a space.
    data = _NOT_PLAIN_ASCII.sub("_", source).encode()

    def read(offset: int, _: object) -> bytes:
        return data[offset : offset + _CHUNK] if budget.affords(1) else b""

    def should_stop(*_: object) -> bool:
        return not budget.affords(30)

    with suppress(ValueError):  # It was stopped.
        tree = Parser(_bash()).parse(read, progress_callback=should_stop)
        if budget.affords(0):
            return tree.root_node
    raise TooComplexError


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())
