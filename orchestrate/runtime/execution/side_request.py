"""One question to a model, outside any conversation. It is metered like the calls of the agent that it serves."""

import html
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from orchestrate.agents.agent import Agent
from orchestrate.agents.history import encode
from orchestrate.models.messages import Message, Reply, Request, Text
from orchestrate.models.provider import Fault, ModelError
from orchestrate.models.retry import Model, do_nothing
from orchestrate.text import well_formed

_MAX_TOKENS = 4_000
_PATIENCE_SECONDS = 20.0

T = TypeVar("T")


def question(model_id: str, system: str, facts: Mapping[str, str], max_tokens: int = _MAX_TOKENS) -> Request:
    """Each of the `facts` goes in a tag of its name, which its text cannot close."""
    text = "\n".join(f"<{tag}>{html.escape(well_formed(value), quote=False)}</{tag}>" for tag, value in facts.items())
    return Request(model_id, [system], encode([]), [encode(Message("user", (Text(text),)))], max_tokens)


async def send_aside(model: Model, request: Request) -> Reply:
    """Raises `ModelError`."""
    return await model.ask(request, lambda _: None, do_nothing)


async def ask_aside(
    model: Model, model_id: str, system: str, facts: Mapping[str, str], max_tokens: int = _MAX_TOKENS
) -> Reply:
    return await send_aside(model, question(model_id, system, facts, max_tokens))


async def ask_cheaply(agent: Agent, system: str, facts: Mapping[str, str], max_tokens: int = _MAX_TOKENS) -> Reply:
    """For a help that the agent can do without."""

    async def ask(model: Model, model_id: str) -> Reply:
        return await send_aside(model, replace(question(model_id, system, facts, max_tokens), is_dispensable=True))

    return await on_small_model(agent, ask)


async def on_small_model(agent: Agent, ask: Callable[[Model, str], Awaitable[T]], preferred: str | None = None) -> T:
    """On the first that the service has of: the `preferred` model, the smallest of the agent's family, and its own."""
    model = replace(agent.model, patience=min(agent.model.patience, _PATIENCE_SECONDS), fallback=None)
    own = agent.conversation.opening.model
    for other in filter(None, (preferred, agent.catalogue.smaller_than(own))):
        try:
            return await ask(model, other)
        except ModelError as error:
            if error.fault not in (Fault.UNKNOWN_MODEL, Fault.CREDENTIALS):  # A gateway may offer only some models.
                raise
    return await ask(model, own)
