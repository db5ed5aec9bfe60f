"""The tools that reach the web. They are bound to an agent, since each may ask a model on its account."""

from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.tools.web_fetch import fetch_tool
from orchestrate.runtime.tools.web_search import search_tool
from orchestrate.tools.contract import AnyTool


def web_tools(actor: Actor, model: str) -> list[AnyTool]:
    can_search = actor.run.catalogue.abilities(model).web_search
    return [fetch_tool(actor), *([search_tool(actor)] if can_search else [])]
