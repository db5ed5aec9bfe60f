"""The sizes that follow from a context window. Below 200,000 tokens they shrink with it."""

import re
from dataclasses import dataclass

from orchestrate.models.catalogue import DEFAULT_MAX_TOKENS

_FULL_SIZE = 200_000
_RAISED_MAX_TOKENS = 64_000
# The service's wording, and llama.cpp's.
_OVERFLOW = re.compile(r"(\d+) tokens(?: > |\) exceeds the available context size \()([1-9]\d*)")


@dataclass(frozen=True)
class Window:
    tokens: int
    max_output: int

    def scaled(self, size: int) -> int:
        return size * min(self.tokens, _FULL_SIZE) // _FULL_SIZE

    @property
    def reserve(self) -> int:
        """Kept free for the reply."""
        return max(1, min(self.max_output, 20_000, self.tokens // 8))

    @property
    def threshold(self) -> int:
        """A conversation that is larger is compacted. The margin is for the request for its summary."""
        return self.tokens - self.reserve - self.scaled(13_000)

    @property
    def max_tokens(self) -> int:
        return min(DEFAULT_MAX_TOKENS, self.reserve)

    def raised_max_tokens(self, used: int) -> int:
        return min(_RAISED_MAX_TOKENS, self.max_output, self.tokens - used)

    @property
    def message_characters(self) -> int:
        """Of the results and mail that one model call takes in."""
        return self.scaled(200_000)

    def result_characters(self, taken: int) -> int:
        """For a result that follows `taken` characters of others. There is always room to say where the rest is."""
        return max(600, min(self.scaled(50_000), self.message_characters - taken))


def sizes_in(error: str) -> tuple[int, int] | None:
    """The tokens of a prompt that was too long and of the window, if the error names them."""
    match = _OVERFLOW.search(error)
    return (int(match[1]), int(match[2])) if match else None
