"""How many tokens an agent asks for while its streams keep breaking.

A broken reply counts against the budget at up to its `max_tokens`, so asking for few is what makes breaks cheap.
"""

from dataclasses import dataclass

_AFTER_A_BREAK = 2_000
_GROWTH = 4
_REPLIES_TO_RECOVER = 3


@dataclass
class ReplyRoom:
    _tokens: int = _AFTER_A_BREAK
    _replies_to_go: int = 0

    def within(self, wanted: int) -> int:
        return min(wanted, self._tokens) if self._replies_to_go else wanted

    def note_break(self) -> None:
        self._replies_to_go = _REPLIES_TO_RECOVER

    def note_too_small(self) -> None:
        self._tokens *= _GROWTH

    def note_reply(self, tokens: int) -> None:
        """The next may well be as long."""
        self._tokens = max(_AFTER_A_BREAK, 2 * tokens)
        self._replies_to_go = max(0, self._replies_to_go - 1)
