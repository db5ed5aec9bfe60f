"""The web search that the service runs itself."""

import hashlib
from urllib.parse import urlsplit

from orchestrate.testing.schema import SearchError, SearchHit, SearchResult, Tool
from orchestrate.testing.script import Search

TOKENS_PER_HIT = 1_000
"""The text of the page, which the model reads and the client does not get."""


def result_of(search: Search, call_id: str, number: int, tools: list[Tool]) -> SearchResult:
    """`number` counts the reply's searches from 1."""
    tool = next((tool for tool in tools if tool.is_search), None)
    if tool is None:
        raise ValueError("the reply searches the web, but the request has no such tool")
    if error := "max_uses_exceeded" if number > (tool.max_uses or number) else search.error:
        return SearchResult(call_id, SearchError(error))
    hits = [SearchHit(url, title, seal(url)) for url, title in search.results.items() if _is_let_through(url, tool)]
    return SearchResult(call_id, hits)


def seal(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()


def _is_let_through(url: str, tool: Tool) -> bool:
    listed = tool.allowed_domains or tool.blocked_domains or ()
    return any(f".{urlsplit(url).hostname}".endswith(f".{domain}") for domain in listed) == bool(tool.allowed_domains)
