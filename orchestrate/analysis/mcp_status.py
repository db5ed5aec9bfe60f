"""How a run's MCP servers fare, as events."""

from orchestrate.events import McpServerChanged
from orchestrate.runs.store import RunStore
from orchestrate.tools.mcp.connection import Connection


def status_of(connection: Connection) -> McpServerChanged:
    offer, problem = connection.offer, connection.problem and f"It {connection.problem}"
    return McpServerChanged(connection.server.key, connection.state, len(offer.tools), len(offer.prompts), problem)


async def latest_statuses(store: RunStore) -> list[McpServerChanged]:
    """In this execution. A server that nobody has needed yet is `pending`, like one that is starting."""
    servers = (await store.policy.read()).mcp_servers
    events = (await store.events.read(store.earlier_events))[0] if servers else []
    latest = {each.server: each for each in events if isinstance(each, McpServerChanged)}
    return [latest.get(server.key) or McpServerChanged(server.key, "pending") for server in servers]
