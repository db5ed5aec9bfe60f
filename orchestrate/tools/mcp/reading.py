"""Reads `mcpServers`, in Claude Code's format. One broken entry is named, and blocks no other."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from orchestrate.errors import UsageError
from orchestrate.formats import parse_json
from orchestrate.formats.fields import describe_value, fold_key
from orchestrate.text import MB, check_regular, did_you_mean, one_line, read_user_file
from orchestrate.tools.mcp.server import Endpoint, McpError, OAuth, Server, Transport

STATE_FILE = ".claude.json"
"""Claude Code keeps the user's own servers in this file, among much else."""

_TRANSPORTS: dict[str, Transport] = {"stdio": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}
_KEYS = {"stdio": ("command", "args", "env"), **dict.fromkeys(("http", "sse"), ("url", "headers", "oauth"))}
_OAUTH_KEYS = ("clientid", "callbackport", "scopes")
_COMMON_KEYS = ("type", "timeout", "disabled", "description")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_LIKE_A_SECRET = re.compile(r"(token|secret|password|key|authorization)$", re.IGNORECASE)
_EXAMPLE = '{"mcpServers": {"NAME": {"command": "…", "args": […]}}}'

ReadTables = Callable[[Path], Sequence[object]]


@dataclass
class Found:
    servers: list[Server] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Each is about a server that was left out."""
    doubts: list[str] = field(default_factory=list)


def load_json(path: Path) -> dict[str, Any]:
    check_regular(path)
    return parse_object(read_user_file(path, max_bytes=32 * MB if path.name == STATE_FILE else MB), str(path))


def parse_object(text: str, source: str) -> dict[str, Any]:
    data = parse_json(text, source) if text.strip() else {}
    if not isinstance(data, dict):
        raise UsageError(f"{source}: expected an object such as {_EXAMPLE}, found {describe_value(data)}.")
    return data


def value_in(data: object, key: str) -> Any:
    """Keys are found in any letter case."""
    entries = data.items() if isinstance(data, dict) else ()
    return next((value for written, value in entries if fold_key(written) == fold_key(key)), None)


def table_in(data: dict[str, Any]) -> object:
    """Plugins leave out the `mcpServers` around their servers, and VS Code calls it `servers`."""
    tables = (value_in(data, key) for key in ("mcpServers", "servers"))
    return next((table for table in tables if table is not None), {k: v for k, v in data.items() if k != "$schema"})


def read_servers(table: object, source: str, *, is_stored: bool = False) -> Found:
    """With `is_stored`, the entries go into the run's store as they are written, so they may hold no secret."""
    found = Found()
    if not isinstance(table, dict | None):
        found.problems.append(f"{source}: expected an object such as {_EXAMPLE}, found {describe_value(table)}.")
        return found
    for name, data in (table or {}).items():
        label = f"{source}: the MCP server {one_line(name)!r}"
        try:
            entry = _Entry(data)
            if entry.get("disabled", bool, "true or false"):
                continue
            if not (re.search("[A-Za-z0-9]", name) and name.isprintable() and len(name) <= 64):
                raise UsageError("Give it a name of up to 64 letters, digits and dashes.")
            endpoint = entry.endpoint()
            if is_stored:
                _refuse_secrets(endpoint)
        except UsageError as error:
            found.problems.append(f"{label} is left out. {error}")
        else:
            facts: dict[str, Any] = {"transport": endpoint.transport, "digest": endpoint.digest, "endpoint": endpoint}
            found.servers.append(Server(name=name, source=source, is_stored=is_stored, **facts))
            found.doubts += (f"{label}: {doubt}" for doubt in entry.doubts(endpoint.transport))
    return found


def tables_in_json(path: Path) -> list[object]:
    """Wherever a JSON file may hold servers."""
    data = load_json(path)
    table, projects = table_in(data), value_in(data, "projects")
    holders = (table, *(projects.values() if isinstance(projects, dict) else ()))
    return [table, *(table_in(each) for each in holders if isinstance(each, dict))]


def endpoint_of(server: Server, tables_in: ReadTables = tables_in_json) -> Endpoint:
    """It may read a file, and so block."""
    if server.endpoint:
        return server.endpoint
    try:
        tables = tables_in(Path(server.source))
    except UsageError as error:
        raise McpError(f"cannot be started. {error}") from error
    for table in tables:
        for each in read_servers(table, server.source).servers:
            if each.endpoint and each.digest == server.digest:
                return each.endpoint
    raise McpError(f"has been changed in {server.source} since the run began. Resume the run to use it as it now is.")


def _refuse_secrets(endpoint: Endpoint) -> None:
    words = (*endpoint.command, endpoint.url)
    options = [pair for pair in pairwise(endpoint.command) if pair[0].startswith("-")]
    assigned = [pair for word in words for pair in re.findall(r"(?<![\w-])([\w-]++)=([^&\s]*)", word)]
    for name, value in (*endpoint.env.items(), *endpoint.headers.items(), *options, *assigned):
        if _LIKE_A_SECRET.search(name) and value and "${" not in value:
            raise UsageError(f"It would be stored with the run, so {name} cannot be written out. Use ${{VARIABLE}}.")
    if any(re.search(r"://[^/\s:@]*:[^/\s@$]+@", text) for text in words):
        raise UsageError("It would be stored with the run, so no address in it can hold a password. Use ${VARIABLE}.")


class _Entry:
    def __init__(self, data: object) -> None:
        if not isinstance(data, dict):
            raise UsageError(f'Expected an object such as {{"command": "…"}}, found {describe_value(data)}.')
        self._data = data

    def get(self, key: str, kind: type | tuple[type, ...], expected: str) -> Any:
        if (value := value_in(self._data, key)) is not None and not isinstance(value, kind):
            raise UsageError(f"{key!r} must be {expected}, not {describe_value(value)}.")
        return value

    def endpoint(self) -> Endpoint:
        transport, milliseconds = self._transport(), self.get("timeout", (int, float), "a number of milliseconds")
        if milliseconds is not None and not 1000 <= milliseconds <= 10**10:
            raise UsageError("'timeout' is in milliseconds. Give 1000 or more.")
        seconds = milliseconds and milliseconds / 1000
        if transport == "stdio":
            arguments = (_word("args", each) for each in self.get("args", list, "a list") or ())
            command, env = (self._required("command"), *arguments), self._words("env")
            if odd := [name for name in env if not name or "=" in name or "\0" in name]:
                raise UsageError(f"{one_line(odd[0])!r} cannot be the name of a variable.")
            return Endpoint(transport=transport, command=command, env=env, call_seconds=seconds)
        url, headers = self._required("url"), self._words("headers")
        if not url.lower().startswith(("http://", "https://", "${")):
            raise UsageError("'url' must start with http:// or https://.")
        if odd := [name for name in headers if not _HEADER_NAME.fullmatch(name)]:
            raise UsageError(f"{one_line(odd[0])!r} cannot be the name of a header.")
        return Endpoint(transport=transport, url=url, headers=headers, call_seconds=seconds, oauth=self._oauth())

    def doubts(self, transport: Transport) -> Iterator[str]:
        known = (*_COMMON_KEYS, *_KEYS[transport])
        for key, value in self._data.items():
            if fold_key(key) not in known and value:
                yield f"{one_line(key)!r} has no effect here.{did_you_mean(key, known)}"
        oauth = value_in(self._data, "oauth")
        for key in oauth if isinstance(oauth, dict) else ():
            if fold_key(key) not in _OAUTH_KEYS:
                yield f"{one_line(key)!r} in 'oauth' has no effect here."

    def _oauth(self) -> OAuth | None:
        if not (data := self.get("oauth", (dict, bool), "an object")) or data is True:
            return None
        entry = _Entry(data)
        port, scopes = entry.get("callbackPort", int, "a number") or 0, entry.get("scopes", (str, list), "text") or []
        if not 0 <= port <= 65535:
            raise UsageError("'callbackPort' must be a port, such as 8080.")
        words = scopes.split() if isinstance(scopes, str) else [_word("scopes", each) for each in scopes]
        return OAuth(client_id=entry.get("clientId", str, "text") or "", callback_port=port, scopes=tuple(words))

    def _transport(self) -> Transport:
        written = self.get("type", str, "text in quotes")
        if written is None and value_in(self._data, "url") and not value_in(self._data, "command"):
            raise UsageError('It has a URL and no type. Add "type": "http", or "sse" for an older server.')
        if transport := _TRANSPORTS.get(fold_key(written or "stdio")):
            return transport
        raise UsageError(f"Its type, {one_line(written)!r}, is not stdio, http or sse.")

    def _required(self, key: str) -> str:
        if text := _word(key, self.get(key, str, "text in quotes") or "").strip():
            return text
        raise UsageError(f"It has no {key!r}. Add one.")

    def _words(self, key: str) -> dict[str, str]:
        return {name: _word(key, value) for name, value in (self.get(key, dict, "an object") or {}).items()}


def _word(key: str, value: object) -> str:
    """A port or a switch is often written without quotes."""
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if not isinstance(value, str) or "\0" in value:
        raise UsageError(f"{key!r} must hold only text in quotes, with no NUL in it.")
    return value
