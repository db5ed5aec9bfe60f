"""Putting a model's text into a file's text.

The model sees LF for every line ending and U+FFFD for every stray byte. Whatever it leaves alone keeps its real form.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

from orchestrate.text import well_formed
from orchestrate.tools.diffs import shared_length

_ENDING = re.compile(r"\r\n|\r|\n")
_TOKEN = re.compile(r"\w+|\W")


def as_shown(text: str) -> str:
    return well_formed(text).replace("\r\n", "\n").replace("\r", "\n")


def splice(text: str, replacements: Iterable[tuple[int, int, str]]) -> str:
    """Apply (start, end, new text) in ascending order. The positions are those in `as_shown(text)`."""
    breaks = list(_ENDING.finditer(text)) if "\r" in text else []
    shown_crlfs = [found.start() - earlier for earlier, found in enumerate(b for b in breaks if b[0] == "\r\n")]
    pieces = []
    done = 0
    for shown_start, shown_end, new in replacements:
        start, end = (position + bisect_left(shown_crlfs, position) for position in (shown_start, shown_end))
        next_break = min(bisect_left(breaks, end, key=re.Match.start), len(breaks) - 1)
        pieces += [text[done:start], _in_form_of(text[start:end], new, breaks[next_break][0] if breaks else "\n")]
        done = end
    return "".join(pieces) + text[done:]


def keep_untouched(old: str, new: str, actual: str) -> str:
    """`new`, with what it shares with `old` taken from `actual`, which differs from `old` only in symbols."""
    if old == actual:
        return new
    old_tokens, new_tokens, actual_tokens = (_TOKEN.findall(text) for text in (old, new, actual))
    return "".join(
        actual_tokens[origin] if old_tokens[origin] == token else token
        for token, origin in zip(new_tokens, origins(old_tokens, new_tokens), strict=True)
    )


def _in_form_of(original: str, new: str, last_ending: str) -> str:
    endings = [*_ENDING.findall(original), last_ending]
    if len(set(endings)) == 1 and well_formed(original) == original:
        return new.replace("\n", last_ending)
    actual_lines, old_lines, new_lines = _ENDING.split(original), as_shown(original).split("\n"), new.split("\n")
    pieces = []
    for line, origin in zip(new_lines, origins(old_lines, new_lines), strict=True):
        pieces += [keep_untouched(old_lines[origin], line, actual_lines[origin]), endings[origin]]
    return "".join(pieces[:-1])


def origins(old: list[str], new: list[str]) -> Iterator[int]:
    """For each new item, the index of the old one that it repeats, replaces or follows."""
    # The shared ends are settled first: difflib is slow on them, and may pair their repeated items wrongly.
    head = shared_length(old, new)
    tail = shared_length(old[head:][::-1], new[head:][::-1])
    yield from range(head)
    changes = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail]).get_opcodes()
    for _, old_start, old_end, new_start, new_end in changes:
        for step in range(new_end - new_start):
            yield max(head + min(old_start + step, old_end - 1), 0)
    yield from range(len(old) - tail, len(old))
