"""`allowedMcpServers` and `deniedMcpServers`, in Claude Code's format."""

from dataclasses import dataclass, field

from orchestrate.errors import UsageError
from orchestrate.formats.fields import fold_key
from orchestrate.policy.urls import url_fits
from orchestrate.tools.mcp.server import Endpoint

_EXAMPLES = '{"serverName": "git"}, {"serverCommand": ["uvx", "mcp-server-git"]} or {"serverUrl": "https://a.com/*"}'


@dataclass
class ServerList:
    source: str
    allows: bool
    names: list[str] = field(default_factory=list)
    commands: list[tuple[str, ...]] = field(default_factory=list)
    addresses: list[str] = field(default_factory=list)

    def add(self, entry: object) -> None:
        match [(fold_key(key), value) for key, value in entry.items()] if isinstance(entry, dict) else None:
            case [("servername", str(name))]:
                self.names.append(name.lower())
            case [("servercommand", list(words))] if words and all(isinstance(word, str) for word in words):
                self.commands.append(tuple(words))
            case [("serverurl", str(address))]:
                self.addresses.append(address)
            case _:
                raise UsageError(f"expected one of {_EXAMPLES}.")

    def bars(self, name: str, written: Endpoint, filled: Endpoint) -> bool:
        """Anyone can choose a name, so it admits nothing where the list has commands or addresses to go by."""
        is_named = name.lower() in self.names
        if not self.allows:
            return is_named or self._holds(written) or self._holds(filled)
        has_more_than_names = self.commands if written.transport == "stdio" else self.addresses
        return not (self._holds(filled) if has_more_than_names else is_named)

    def _holds(self, endpoint: Endpoint) -> bool:
        if endpoint.transport == "stdio":
            return endpoint.command in self.commands
        return any(url_fits(endpoint.url, pattern) for pattern in self.addresses)
