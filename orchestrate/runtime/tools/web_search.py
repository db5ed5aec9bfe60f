"""The WebSearch tool. The service searches in a side request, so its bulky results stay out of the conversation."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import from_web
from orchestrate.agents.history import encode
from orchestrate.config.options import Options
from orchestrate.models.messages import Reply, Text
from orchestrate.models.provider import Fault, ModelError
from orchestrate.models.retry import Model
from orchestrate.runs.store import RunStore
from orchestrate.runtime.execution.side_request import on_small_model, question, send_aside
from orchestrate.text import one_line, packaged_text
from orchestrate.tools.contract import WORKING_AGENTS, AnyTool, Arguments, Call, Tool, ToolError, touches_nothing

_MOST_SEARCHES = 3
_MOST_PAUSES = 3
_MOST_SOURCES = 30
_MODEL_UNDER_BUDGET = "claude-haiku-4-5"
"""A search reserves whole windows, and this model's is the cheapest to fill."""


class WebSearchArguments(Arguments, kw_only=True):
    query: Annotated[str, Meta(min_length=2, max_length=2_000)]
    allowed_domains: Annotated[list[str] | None, Meta(description="Only these, like docs.python.org")] = None
    blocked_domains: Annotated[list[str] | None, Meta(description="Or all but these")] = None


def search_tools(agent: Agent, store: RunStore, options: Options, model: str) -> list[AnyTool]:
    tool = Tool(
        name="WebSearch",
        offered_to=(*WORKING_AGENTS, "lead"),
        description=packaged_text(__package__, "web_search.md"),
        arguments=WebSearchArguments,
        run=partial(_run, agent, store, options),
        access=touches_nothing,  # The gate knows it by its name.
        summary=lambda arguments: arguments.query,
        read_only=True,
        deferred=True,
    )
    return [tool] if agent.catalogue.abilities(model).web_search else []


async def _run(agent: Agent, store: RunStore, options: Options, arguments: WebSearchArguments, _call: Call) -> str:
    search = partial(_search, arguments.query, _server_tool(arguments))
    try:
        replies = await on_small_model(agent, search, _cheapest_model(agent) if options.hard_budget else None)
    except ModelError as error:
        if error.fault is Fault.BUDGET:
            await store.warn_once("A web search was refused: --budget has no room for the most that one can cost.")
            raise ToolError(f"No search was made. {error} Go on without searching.") from error
        raise ToolError(f"The search failed. {error}") from error
    results = [each.get("content") for each in _server_blocks(replies) if each["type"] == "web_search_tool_result"]
    if not (lists := [result for result in results if isinstance(result, list)]):
        # Whatever the model said then came from its memory, and would pass for what the web says.
        codes = {one_line(str(result.get("error_code"))) for result in results if isinstance(result, dict)}
        raise ToolError(f"The search failed: {', '.join(sorted(codes)) or 'the service made none'}.")
    hits = (hit for found in lists for hit in found if isinstance(hit, dict) and hit.get("url"))
    sources = {one_line(str(hit["url"]), 2_000): one_line(str(hit.get("title") or ""), 200) for hit in hits}
    if not sources:
        return "The search found nothing. Try other words, or other domains."
    # The service parts its text at each citation, also within a sentence.
    pieces = (block.text if isinstance(block, Text) else "\n" for reply in replies for block in reply.whole)
    listed = "\n".join(f"- {title}: {url}" for url, title in list(sources.items())[:_MOST_SOURCES])
    cut = "" if replies[-1].stop_reason == "end_turn" else " It was cut short."
    return from_web(f"A model's account of a web search.{cut}", f"{''.join(pieces).strip()}\n\nSources:\n{listed}")


def _cheapest_model(agent: Agent) -> str:
    own = agent.conversation.opening.model
    prefix = own.removesuffix(agent.catalogue.split(own)[1])
    return prefix + _MODEL_UNDER_BUDGET


def _server_tool(arguments: WebSearchArguments) -> dict[str, object]:
    if arguments.allowed_domains and arguments.blocked_domains:
        raise ToolError("Give allowed_domains or blocked_domains, not both.")
    tool: dict[str, object] = {"type": "web_search_20250305", "name": "web_search", "max_uses": _MOST_SEARCHES}
    if domains := arguments.allowed_domains or arguments.blocked_domains:
        key = "allowed_domains" if arguments.allowed_domains else "blocked_domains"
        tool[key] = [domain.strip().rpartition("://")[2].rstrip("/") for domain in domains]
    return tool


async def _search(query: str, tool: dict[str, object], model: Model, model_id: str) -> list[Reply]:
    request = question(model_id, packaged_text(__package__, "web_searcher.md"), {"query": query})
    request = replace(request, tools=encode([tool]), most_searches=_MOST_SEARCHES, is_dispensable=True)
    replies = [await send_aside(model, request)]
    with suppress(ModelError):  # What has been found is paid for, and worth having.
        while replies[-1].stop_reason == "pause_turn" and len(replies) <= _MOST_PAUSES:
            so_far = encode({"role": "assistant", "content": [block for reply in replies for block in reply.whole]})
            replies.append(await send_aside(model, replace(request, messages=[*request.messages, so_far])))
    return replies


def _server_blocks(replies: Sequence[Reply]) -> Iterator[dict[str, Any]]:
    return (block for reply in replies for block in reply.whole if isinstance(block, dict))
