"""One question to a model, outside any conversation. It is metered like the calls of the agent that it serves."""

import html
from collections.abc import Mapping
from dataclasses import replace

from orchestrate.agents.agent import Agent
from orchestrate.agents.history import encode
from orchestrate.models.messages import Message, Reply, Request, Text
from orchestrate.models.provider import Fault, ModelError
from orchestrate.models.retry import Model
from orchestrate.text import well_formed

_MAX_TOKENS = 4_000
_PATIENCE_SECONDS = 20.0


async def ask_aside(
    model: Model, model_id: str, system: str, facts: Mapping[str, str], max_tokens: int = _MAX_TOKENS
) -> Reply:
    """Each of the `facts` goes in a tag of its name, which its text cannot close. Raises `ModelError`."""
    text = "\n".join(f"<{tag}>{html.escape(well_formed(value), quote=False)}</{tag}>" for tag, value in facts.items())
    request = Request(model_id, [system], encode([]), [encode(Message("user", (Text(text),)))], max_tokens)
    return await model.ask(request, lambda _: None, _keep_waiting)


async def ask_cheaply(agent: Agent, system: str, facts: Mapping[str, str], max_tokens: int = _MAX_TOKENS) -> Reply:
    """On the smallest model of the agent's family if the service has it, and else on the agent's own."""
    model = replace(agent.model, patience=min(agent.model.patience, _PATIENCE_SECONDS), fallback=None)
    own = agent.conversation.opening.model
    if smallest := agent.catalogue.smaller_than(own):
        try:
            return await ask_aside(model, smallest, system, facts, max_tokens)
        except ModelError as error:
            if error.fault not in (Fault.UNKNOWN_MODEL, Fault.CREDENTIALS):  # A gateway may offer only some models.
                raise
    return await ask_aside(model, own, system, facts, max_tokens)


async def _keep_waiting(_error: ModelError, _seconds: float) -> None:
    pass
