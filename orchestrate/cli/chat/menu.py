"""A menu that is open: what is highlighted, what has been typed, and whether keys count yet."""

import re
import textwrap
import time
from collections.abc import Iterable
from functools import partial

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.utils import get_cwidth

from orchestrate.cli.chat.frame import Chose, Menu
from orchestrate.text import printable

QUIET_SECONDS = 0.6
"""An unbidden menu takes no key until it has been in view, and the keyboard still, for this long."""
_LEAST_ROOM_FOR_HINT = 24


def rows_of(menu: Menu, columns: int) -> int:
    """How tall it is with all its options in view."""
    options = _laid_out(menu, range(len(menu.options)), columns).values()
    widths = [_indent(menu) + get_cwidth(label + hint) for lines in options for label, hint in lines]
    return sum(1 + width // columns for width in (get_cwidth(printable(menu.title)), *widths))


def _indent(menu: Menu) -> int:
    return len(f"  {len(menu.options)}. {'[ ] ' if menu.takes_several else ''}")


def _laid_out(menu: Menu, numbers: Iterable[int], columns: int) -> dict[int, list[tuple[str, str]]]:
    """Each option's lines, as their parts of its label and its hint. In a narrow window the hint goes below."""
    room = max(1, columns - _indent(menu) - 1)
    wrap = partial(textwrap.wrap, break_on_hyphens=False)
    texts = {n: (printable(menu.options[n].label), printable(menu.options[n].hint)) for n in numbers}
    width = min(max((get_cwidth(label) for label, _ in texts.values()), default=0), 40)

    def lines(label: str, hint: str) -> list[tuple[str, str]]:
        column = max(width, get_cwidth(label)) + 2
        if hint.strip() and room - column >= _LEAST_ROOM_FOR_HINT:
            first, *rest = wrap(hint, room - column)
            return [(label, " " * (column - get_cwidth(label)) + first), *(("", " " * column + line) for line in rest)]
        return [*((line, "") for line in wrap(label, room) or [""]), *(("", line) for line in wrap(hint, room))]

    return {number: lines(*text) for number, text in texts.items()}


class OpenMenu:
    def __init__(self, menu: Menu, field: Buffer) -> None:
        self.menu = menu
        self._field = field
        self._ticked: set[int] = set()
        self._highlighted = None if menu.is_unbidden else menu.selected
        self._quiet_since = time.monotonic()
        self.is_armed = not menu.is_unbidden

    def note_key(self) -> None:
        self._quiet_since = time.monotonic()

    def note_absence(self) -> None:
        """An editor or the shell has had the terminal, and keys that were meant for that may still come."""
        self.note_key()
        self.is_armed = not self.menu.is_unbidden

    def arm_if_quiet(self, *, has_draft: bool) -> None:
        if not self.is_armed and time.monotonic() - self._quiet_since >= QUIET_SECONDS:
            self.is_armed = True
            # Someone with half a message may look up late, and press Enter to send it.
            self._highlighted = None if has_draft else self.menu.selected

    def move(self, step: int) -> None:
        if self._numbers():
            self._field.reset()
        if offered := self._offered():
            current = self._current()
            self._highlighted = offered[0 if current is None else (offered.index(current) + step) % len(offered)]

    def tick(self) -> None:
        if (current := self._current()) is not None:
            self._ticked ^= {current}

    def answer(self) -> Chose | None:
        """What Enter means now."""
        if numbers := self._numbers():
            return Chose(self.menu, numbers)
        if words := self._words():
            return Chose(self.menu, words=words)
        current = self._current()
        chosen = tuple(sorted(self._ticked)) or (() if current is None else (current,))
        return Chose(self.menu, chosen) if chosen else None

    def draw(self, most: int, columns: int) -> StyleAndTextTuples:
        offered, current = self._offered(), self._current()
        marked = self._numbers() or (() if self._words() else (current,))
        start = max(0, min((offered.index(current) if current is not None else 0) - most // 2, len(offered) - most))
        shown = _laid_out(self.menu, offered[start : start + most], columns)
        digits = len(str(len(self.menu.options)))
        drawn: StyleAndTextTuples = [("bold", printable(self.menu.title))]
        for number, lines in shown.items():
            is_marked = self.is_armed and number in marked
            style = "class:accent bold" if is_marked else "" if self.is_armed else "dim"
            box = ("[x] " if number in self._ticked else "[ ] ") if self.menu.takes_several else ""
            # In a window that is too short for the menu, the cursor's line is the one that stays in view.
            drawn += [("", "\n"), ("[SetCursorPosition]" if number == current else "", "")]
            margin = f"{'▸' if is_marked else ' '} {number + 1:>{digits}}. {box}"
            for label, hint in lines:
                drawn += [(style, margin + label), ("dim", hint)]
                margin = "\n" + " " * _indent(self.menu)
        if len(offered) != len(shown) or (self.menu.options and not offered):
            drawn.append(("dim", f"\n  and {len(offered) - len(shown):,} more" if offered else "\n  Nothing fits."))
        return drawn

    @property
    def help(self) -> str:
        if not self.is_armed:
            return "Stop typing for a moment to answer"
        if not self.menu.options:
            return "Enter confirms · Esc cancels"
        return f"↑↓ or a number · {'Space ticks · ' if self.menu.takes_several else ''}Enter confirms · Esc cancels"

    def _numbers(self) -> tuple[int, ...]:
        parts = re.split(r"[ ,]+", self._field.text.strip())
        known = {str(number + 1): number for number in range(len(self.menu.options))}
        fits = all(part in known for part in parts) and (len(parts) == 1 or self.menu.takes_several)
        return tuple(dict.fromkeys(known[part] for part in parts)) if fits else ()

    def _words(self) -> str:
        return self._field.text.strip() if self.menu.own_words else ""

    def _offered(self) -> list[int]:
        wanted = "" if self.menu.own_words or self._numbers() else self._field.text.strip().lower()
        return [n for n, each in enumerate(self.menu.options) if wanted in f"{each.label} {each.hint}".lower()]

    def _current(self) -> int | None:
        if numbers := self._numbers():
            return numbers[-1]
        offered = self._offered()
        if self._highlighted is None or self._highlighted in offered:
            return self._highlighted
        return offered[0] if offered else None
