"""An MCP server as the user describes it and as it is stored with a run, and the lists that allow or deny one."""

import hashlib
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.formats.fields import fold_key
from orchestrate.policy.domains import url_fits
from orchestrate.text import printable

Transport = Literal["stdio", "http", "sse"]

_VARIABLE = re.compile(r"\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}", re.ASCII)
_HERE = re.compile(r"((?:--?[\w-]+=)?)\./?")
_EXAMPLES = '{"serverName": "git"}, {"serverCommand": ["uvx", "mcp-server-git"]} or {"serverUrl": "https://a.com/*"}'


class McpError(OrchestrateError):
    """A failure of a server. The message completes a sentence that starts with "The server"."""


class OAuth(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    client_id: str = ""
    """For a server that does not let clients register themselves."""
    callback_port: int = 0
    scopes: tuple[str, ...] = ()


class Endpoint(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    transport: Transport
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    call_seconds: float | None = None
    oauth: OAuth | None = None

    @property
    def has_credentials(self) -> bool:
        return "authorization" in map(str.lower, self.headers) or bool(re.match(r"[^/]*//[^/?#]*@", self.url))

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="deterministic")).hexdigest()

    def expanded(self, variables: Mapping[str, str]) -> tuple[Self, list[str]]:
        """With `${VAR}` and `${VAR:-default}` filled in. Also returns the names that are unset, and stay as written."""
        unset: set[str] = set()

        def value_of(match: re.Match[str]) -> str:
            value, default = variables.get(match["name"]), match["default"]
            if value is None and default is None:
                unset.add(match["name"])
                return match[0]
            return value or default or ""

        def fill(text: str) -> str:
            return _VARIABLE.sub(value_of, text)

        filled = replace(
            self,
            command=tuple(map(fill, self.command)),
            env={name: fill(value) for name, value in self.env.items()},
            url=fill(self.url),
            headers={name: fill(value).strip() for name, value in self.headers.items()},
            oauth=self.oauth and replace(self.oauth, client_id=fill(self.oauth.client_id)),
        )
        return filled, sorted(unset)

    def naming(self, project: Path) -> Self:
        """For a program that starts elsewhere: an argument that is just `.` still means the project."""
        arguments = (f"{m[1]}{project}" if (m := _HERE.fullmatch(word)) else word for word in self.command[1:])
        return replace(self, command=(*self.command[:1], *arguments))

    def describe(self) -> str:
        """On one line. Nothing is cut, since the user decides by it whom to trust."""
        if self.transport == "stdio":
            line = f"runs {shlex.join([*map('='.join, self.env.items()), *self.command])}"
        else:
            line = f"connects to {self.url}" + "".join(f", with the header {n}: {v}" for n, v in self.headers.items())
        return printable(line).replace("\n", "\\n")


class Server(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    source: str
    """The file that it came from, or a flag."""
    transport: Transport
    digest: str
    endpoint: Endpoint | None = None
    """Left out of the store if `source` is a file, where tokens are often written out. Each process then reads
    it from there, and knows it by the digest."""
    agent: str | None = None
    """The agent definition that it came from, and to whose agents it is confined."""
    variables: dict[str, str] = {}
    """The variables that name its plugin's folders."""
    is_repository: bool = False
    is_stored: bool = False
    """Whether the store may hold its endpoint."""
    starts_outside: bool = False
    """Whether it starts outside the project, where `python -m` or `npx` would load an untrusted repository's code."""

    def for_store(self) -> Self:
        return self if self.is_stored else replace(self, endpoint=None)

    @property
    def key(self) -> str:
        """Unique in a run."""
        return f"{self.name} ({self.agent})" if self.agent else self.name


@dataclass
class ServerList:
    """`allowedMcpServers` or `deniedMcpServers`, in Claude Code's format."""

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
