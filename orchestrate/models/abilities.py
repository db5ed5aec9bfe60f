"""What a request may hold beyond text and tool calls. It depends on the provider, so each needs a fallback."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Abilities:
    deferred_tools: bool = True
    """`defer_loading` on a tool, and `tool_reference` blocks in a result."""
    web_search: bool = True
    """The search tool that the service runs itself."""
    images: bool = True
    documents: bool = True
    """PDFs as they are, and not only their text."""
