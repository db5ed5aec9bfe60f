"""Which servers and which of their tools an agent may be offered. Rules can take more away."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrate.config.policy import Policy
from orchestrate.extensions.definitions import Definition
from orchestrate.policy.rules import covers_tool
from orchestrate.runs.roster import Kind
from orchestrate.tools.mcp.offers import PREFIX, prefix_of
from orchestrate.tools.mcp.server import Server
from orchestrate.tools.mcp.tools import LIST_RESOURCES, READ_RESOURCE


@dataclass(frozen=True)
class McpAccess:
    policy: Policy
    chosen: Sequence[str] | None
    """The patterns of `--tools`."""
    kind: Kind
    role: Definition | None
    """For a fork, its parent's."""

    def servers(self) -> list[Server]:
        """One of the role's own takes the place of another with its name."""
        if self.kind in ("lead", "coordinator"):  # They change nothing, and no server can be held to that.
            return []
        own = [each for each in self.policy.mcp_servers if self.role and each.agent == self.role.name]
        shared = [each for each in self.policy.mcp_servers if each.agent is None]
        by_prefix = {prefix_of(each.name): each for each in (*shared, *own)}
        return [each for prefix, each in by_prefix.items() if self._may_use(prefix)]

    def allows(self, tool: str) -> bool:
        role, chosen = self.role, self.chosen
        if chosen is not None and not any(covers_tool(pattern, tool) for pattern in chosen):
            return False
        is_named = any(map(tool.startswith, self._named_prefixes))
        return role is None or role.offers(tool) or (is_named and not role.withholds(tool))

    @property
    def _named_prefixes(self) -> list[str]:
        """Naming a server in `mcpServers` offers its tools, unless `tools` picks among them."""
        if self.role is None:
            return []
        prefixes = map(prefix_of, self.role.mcp_servers)
        return [prefix for prefix in prefixes if not _picks_from(self.role.tools or (), prefix)]

    def _may_use(self, prefix: str) -> bool:
        role, chosen, any_tool = self.role, self.chosen, f"{prefix}*"
        is_denied = any(rule.behaviour == "deny" and rule.matches_whole(any_tool) for rule in self.policy.rules)
        if is_denied or (role and role.withholds(any_tool)):
            return False
        lists = (chosen, None if role is None or prefix in self._named_prefixes else role.tools)
        return all(each is None or _picks_from(each, prefix) or _has_resource_tools(each) for each in lists)


def _picks_from(patterns: Sequence[str], prefix: str) -> bool:
    """Whether any could name a tool of the server."""
    starts = [each.lower() for each in patterns if each.startswith(PREFIX) or each == "*"]
    return any(
        each.startswith(prefix.lower()) or covers_tool(each, f"{prefix}*") or _is_open_before(each, prefix.lower())
        for each in starts
    )


def _is_open_before(pattern: str, prefix: str) -> bool:
    return "*" in pattern and prefix.startswith(pattern.partition("*")[0])


def _has_resource_tools(patterns: Sequence[str]) -> bool:
    return any(covers_tool(each, tool) for each in patterns for tool in (LIST_RESOURCES, READ_RESOURCE))
