"""Permission modes: what happens to a call that no rule covers."""

from typing import Literal, get_args

Mode = Literal["plan", "dontAsk", "default", "acceptEdits", "auto", "bypassPermissions"]
"""From the narrowest to the widest."""

MODES: tuple[Mode, ...] = get_args(Mode)


def narrowest(mode: Mode, *others: Mode | None) -> Mode:
    return min([mode, *(other for other in others if other)], key=MODES.index)


def read_mode(written: str) -> Mode | None:
    known: dict[str, Mode] = {mode.lower(): mode for mode in MODES} | {"manual": "default"}
    return known.get("".join(filter(str.isalpha, written.lower())))
