"""The connections of one process. None is made until an agent or a hook needs it."""

from collections.abc import Callable, Iterable

import trio

from orchestrate.tools.mcp.connection import Connection, Setting
from orchestrate.tools.mcp.server import Server


class Pool:
    def __init__(self, nursery: trio.Nursery, setting_for: Callable[[Server], Setting]) -> None:
        self._nursery = nursery
        self._setting_for = setting_for
        self._connections: dict[str, Connection] = {}
        """By the keys of their servers."""

    def start(self, server: Server) -> Connection:
        if server.key not in self._connections:
            self._connections[server.key] = connection = Connection(server, self._setting_for(server))
            self._nursery.start_soon(connection.keep)
        return self._connections[server.key]

    async def ready(self, servers: Iterable[Server]) -> list[Connection]:
        """They connect side by side. Some may have failed, or be slow and still pending."""
        connections = list(map(self.start, servers))
        for each in connections:
            await each.wait_a_while()
        return connections
