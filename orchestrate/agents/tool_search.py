"""Which tools a conversation declares, and `ToolSearch`, which adds to them.

A deferred tool is not in any request until it is loaded. It is then declared with `defer_loading` and named by a
`tool_reference` in the result. The service puts it at that place, so the cache and the thinking before it still hold.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.history import encode
from orchestrate.agents.transcript import Loaded, Record
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.messages import Content, ToolReference, ToolSchema
from orchestrate.text import did_you_mean, listing
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing
from orchestrate.tools.mcp.offers import PREFIX
from orchestrate.tools.schema import schema_of
from orchestrate.tools.toolbox import Toolbox

TOOL_SEARCH = "ToolSearch"

# MCP tools are declared from the start only within all of these.
_SHARE_OF_WINDOW = 0.1
_MOST_TOKENS = 5_000
_MOST_TOOLS = 50
_BYTES_PER_TOKEN = 4


class SearchArguments(Arguments):
    query: Annotated[str, Meta(description='Keywords, or "select:A,B" for tools by name')]
    max_results: Annotated[int, Meta(ge=1, le=25)] = 5


@dataclass
class ToolLoader:
    conversation: Conversation
    toolbox: Toolbox
    catalogue: Catalogue
    record: Callable[[Record], Awaitable[None]]

    def search_tool(self, deferred: Iterable[str]) -> AnyTool:
        """It names only built-in tools. Those of servers come and go, and so are named in messages."""
        names = ", ".join(sorted(deferred))
        return Tool(
            name=TOOL_SEARCH,
            description="Load more tools, which you can then call." + (f" They include: {names}." if names else ""),
            arguments=SearchArguments,
            run=self._search,
            access=touches_nothing,
            summary=lambda arguments: arguments.query,
            replayable=True,  # Not `read_only`: it changes the conversation, so it must wait for the whole reply.
        )

    async def for_fresh_start(self, window: int) -> tuple[ToolSchema, ...]:
        await self.toolbox.refresh()
        schemas = [schema_of(tool) for tool in self.toolbox.offered() if not self._is_deferred(tool)]
        remote = [schema for schema in schemas if schema.name.startswith(PREFIX)]
        tokens = len(encode(remote)) / _BYTES_PER_TOKEN
        fit = tokens <= min(_MOST_TOKENS, _SHARE_OF_WINDOW * window) and len(remote) <= _MOST_TOOLS
        if not fit and self.toolbox.offers(TOOL_SEARCH):
            schemas = [schema for schema in schemas if not schema.name.startswith(PREFIX)]
        return _in_order(schemas)

    def for_going_on(self, declared: Sequence[ToolSchema]) -> tuple[ToolSchema, ...]:
        """The present built-in tools, and what is still allowed of `declared`. No server's news changes that."""
        toolbox, names = self.toolbox, {schema.name for schema in declared}
        own = {
            tool.name: schema_of(tool) for tool in toolbox.own() if tool.name in names or not self._is_deferred(tool)
        }
        remote = (each for each in declared if each.name not in own and toolbox.allows_remote(each.name))
        return _in_order([*own.values(), *(replace(each, defer_loading=False) for each in remote)])

    def _is_deferred(self, tool: AnyTool) -> bool:
        return tool.deferred and self.toolbox.offers(TOOL_SEARCH)

    async def _search(self, arguments: SearchArguments, _call: Call) -> Content:
        await self.toolbox.refresh()
        try:
            found = self._find(arguments)
        except ToolError:  # Its server may still be starting.
            await self.toolbox.refresh(PREFIX)
            found = self._find(arguments)
        can_refer = self.catalogue.abilities(self.conversation.opening.model).deferred_tools
        known = {schema.name for schema in self.conversation.tools}
        if new := [replace(schema_of(tool), defer_loading=can_refer) for tool in found if tool.name not in known]:
            await self.record(Loaded(tuple(new)))
        declared = {schema.name: schema for schema in self.conversation.tools}
        if references := tuple(ToolReference(tool.name) for tool in found if declared[tool.name].defer_loading):
            return references
        changed = (each for each in map(schema_of, found) if each != declared[each.name])
        news = (f"{each.name} has changed. It is now: {msgspec.json.encode(each).decode()}" for each in changed)
        return "\n".join([f"You can now call: {', '.join(tool.name for tool in found)}.", *news])

    def _find(self, arguments: SearchArguments) -> list[AnyTool]:
        tools, query = {tool.name.lower(): tool for tool in self.toolbox.offered()}, arguments.query.strip()
        if query.lower().startswith("select:") or query.lower() in tools:
            names = re.findall(r"[\w-]+", query.rpartition("select:")[2].lower().removeprefix("select:"))
            if not names or (unknown := [name for name in names if name not in tools]):
                hint = did_you_mean(unknown[0], (tool.name for tool in tools.values())) if names else ""
                raise ToolError(f"Nothing was loaded. There is no tool {listing(unknown) if names else 'named'}.{hint}")
            return [tools[name] for name in dict.fromkeys(names)]
        at_hand = {schema.name for schema in self.conversation.opening.tools}
        scores = {name: _score(tool, _words(query)) for name, tool in tools.items()}
        ranked = [tools[name] for name in sorted(scores, key=lambda name: -scores[name]) if scores[name]]
        if not (found := [tool for tool in ranked if tool.name not in at_hand] or ranked):
            raise ToolError(f"No tool fits {query!r}. Try other words, or the name of a server.")
        return found[: arguments.max_results]


def _in_order(schemas: Iterable[ToolSchema]) -> tuple[ToolSchema, ...]:
    return tuple(sorted(schemas, key=lambda schema: (schema.name.startswith(PREFIX), schema.name)))


def _words(text: str) -> set[str]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return {word.removesuffix("s") or word for word in re.findall(r"[^\W_]+", f"{text} {parted}".lower())} - {"mcp"}


def _score(tool: AnyTool, wanted: set[str]) -> int:
    """A word of the name counts for most, then a part of the name, and then a word of the description."""
    name, in_name, in_description = tool.name.lower(), _words(tool.name), _words(tool.description)
    return sum(
        4 * (word in in_name) + 2 * (len(word) > 2 and word in name) + (word in in_description) for word in wanted
    )
