"""Decides when to ask for a whole reply, because streams keep breaking, as they do behind some gateways."""

import math

import trio

from orchestrate.models.messages import Usage
from orchestrate.models.provider import Fault, ModelError, Progress

_BREAKS_BEFORE_SWITCH = 2
_UNSTREAMED_SECONDS = 900.0


class StreamSwitch:
    """One for each agent, so that an outage, which breaks one stream of every agent, switches nobody."""

    def __init__(self) -> None:
        self._breaks = 0
        self._off_until = -math.inf

    @property
    def is_on(self) -> bool:
        return trio.current_time() >= self._off_until

    def note_answer(self) -> None:
        self._breaks = 0

    def note_failure(self, error: ModelError, progress: Progress, *, was_streamed: bool) -> None:
        """A whole reply is a long silence, which other gateways cut. So if that fails too, streams get another turn."""
        if not was_streamed:
            if error.fault in (Fault.TRANSIENT, Fault.INVALID):
                self._off_until = -math.inf
        elif error.fault is Fault.TRANSIENT and (error.status is None or progress.usage != Usage()):
            self._breaks += 1
            if self._breaks == _BREAKS_BEFORE_SWITCH:
                self._breaks, self._off_until = 0, trio.current_time() + _UNSTREAMED_SECONDS
