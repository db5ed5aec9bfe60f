"""The prompt cache: where breakpoints may go, and what a request reads and writes."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import msgspec

from orchestrate.testing.errors import InvalidRequestError
from orchestrate.testing.models import Model, Usage
from orchestrate.testing.prompt import Prompt, tokens_in, unnest
from orchestrate.testing.schema import Cacheable, CountBody, ToolResult, ToolUse, Ttl

_MAX_BREAKPOINTS = 4
_LOOKBACK = 20
_SECONDS: dict[Ttl, int] = {"5m": 300, "1h": 3600}


class Breakpoint(NamedTuple):
    part: int
    ttl: Ttl


class _Prefix(NamedTuple):
    key: bytes
    tokens: int
    position: int


class _Entry(NamedTuple):
    expires: float
    ttl: Ttl


@dataclass(frozen=True)
class Lookup:
    usage: Usage
    entries: dict[bytes, _Entry]
    """What to write or refresh once the response begins."""


class Cache:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._entries: dict[bytes, _Entry] = {}
        self._lock = threading.Lock()

    def look_up(self, body: CountBody, prompt: Prompt, model: Model) -> Lookup:
        now = self._clock()
        breakpoints = find_breakpoints(body, prompt)
        prefixes = list(_prefixes(body, prompt, model)) if breakpoints else []
        breakpoints = [point for point in breakpoints if prefixes[point.part].tokens >= model.cache_minimum]
        entries = {prefixes[part].key: _Entry(now + _SECONDS[ttl], ttl) for part, ttl in breakpoints}

        read = 0
        for point in breakpoints:
            if hit := self._nearest_hit(prefixes, point.part, now):
                prefix, ttl = hit
                read = max(read, prefix.tokens)
                entries[prefix.key] = _Entry(now + _SECONDS[ttl], ttl)

        cached = read
        written = dict.fromkeys(_SECONDS, 0)
        for part, ttl in breakpoints:
            added = max(prefixes[part].tokens - cached, 0)
            written[ttl] += added
            cached += added
        return Lookup(Usage(prompt.tokens - cached, read, written["5m"], written["1h"]), entries)

    def publish(self, lookup: Lookup) -> None:
        with self._lock:
            for key, entry in lookup.entries.items():
                # A slow request must not shorten the life that a later one gave the entry.
                self._entries[key] = max(entry, self._entries.get(key, entry))

    def _nearest_hit(self, prefixes: list[_Prefix], last: int, now: float) -> tuple[_Prefix, Ttl] | None:
        first = bisect_right(prefixes, prefixes[last].position - _LOOKBACK, key=lambda prefix: prefix.position)
        for prefix in reversed(prefixes[first : last + 1]):
            entry = self._entries.get(prefix.key)
            if entry and entry.expires > now:
                return prefix, entry.ttl
        return None


def find_breakpoints(body: CountBody, prompt: Prompt) -> list[Breakpoint]:
    """Return the breakpoints in order, or refuse them."""
    breakpoints = [
        Breakpoint(index, item.cache_control.ttl)
        for index, part in enumerate(prompt.parts)
        for item in unnest(part.item)
        if isinstance(item, Cacheable) and item.cache_control
    ]
    if body.cache_control:
        last = max(index for index, part in enumerate(prompt.parts) if isinstance(part.item, Cacheable))
        if any(part == last and ttl != body.cache_control.ttl for part, ttl in breakpoints):
            raise InvalidRequestError("cache_control: the ttl conflicts with that of the last block")
        breakpoints.append(Breakpoint(last, body.cache_control.ttl))
    if len(breakpoints) > _MAX_BREAKPOINTS:
        raise InvalidRequestError(
            f"A maximum of {_MAX_BREAKPOINTS} blocks with cache_control may be provided. Found {len(breakpoints)}."
        )
    for earlier, later in pairwise(breakpoints):
        if (earlier.ttl, later.ttl) == ("5m", "1h"):
            path = prompt.parts[later.part].path
            raise InvalidRequestError(f"{path}.cache_control.ttl: a '1h' breakpoint must not come after a '5m' one")
    return breakpoints


def _prefixes(body: CountBody, prompt: Prompt, model: Model) -> Iterator[_Prefix]:
    """Yield the prefix that ends with each part."""
    # Changing one of these loses the cached messages, but not the tools or the system prompt.
    settings = msgspec.json.encode(
        [body.tool_choice or None, body.thinking or None, body.output_config, prompt.image_count > 0]
    )
    digest, size, position = model.id.encode(), 0, 0
    previous_kind: type | None = None
    for part in prompt.parts:
        kind = type(part.item)
        if kind is not previous_kind or kind not in (ToolUse, ToolResult):
            position += 1
        previous_kind = kind
        digest = part.extend(digest)
        size += part.size
        yield _Prefix(digest + settings if part.in_messages else digest, tokens_in(size), position)
