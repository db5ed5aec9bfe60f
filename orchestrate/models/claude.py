"""What differs between generations of Claude. It is read from the id, in any cloud's or gateway's spelling."""

import re
from typing import Any

_VERSION = re.compile(r"claude-[a-z]+-(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")
# It is fixed, since a change would lose the cached messages. It is below the least room that the budget gives a reply.
_THINKING_TOKENS = 2_048


def version_of(model: str) -> tuple[int, int] | None:
    match = _VERSION.search(model.lower())
    return (int(match[1]), int(match[2] or 0)) if match else None


def thinking_for(model: str, max_tokens: int) -> dict[str, Any] | None:
    """The `thinking` parameter. Without a summary, a long think would look like a stream that has stalled."""
    if not (version := version_of(model)):
        return None
    if version >= (4, 6):
        return {"type": "adaptive", "display": "summarized"}
    fits = max_tokens > _THINKING_TOKENS
    return {"type": "enabled", "budget_tokens": _THINKING_TOKENS, "display": "summarized"} if fits else None
