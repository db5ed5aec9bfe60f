"""The MCP servers that the editor names. Their entries hold keys, so they stay out of the run's store."""

import fcntl
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrate.acp import schema
from orchestrate.config.home import orchestrate_home, prepare_home
from orchestrate.config.mcp_servers import logins_folder

_PREFIX = "editor."


@contextmanager
def written_out(servers: Sequence[schema.McpServer], environment: Mapping[str, str]) -> Iterator[Path | None]:
    """As a file like `.mcp.json`, which agents cannot read. It is locked while in use."""
    folder = logins_folder(environment)
    _remove_what_a_kill_left(folder)
    if not servers:
        yield None
        return
    prepare_home(orchestrate_home(environment))
    folder.mkdir(mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", prefix=_PREFIX, suffix=".json", dir=folder) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump({"mcpServers": {server.name: _entry(server) for server in servers}}, file)
        file.flush()
        yield Path(file.name)


def _entry(server: schema.McpServer) -> dict[str, object]:
    if server.command is not None:
        return {"command": server.command, "args": server.args, "env": _table(server.env)}
    return {"type": server.type, "url": server.url, "headers": _table(server.headers)}


def _table(values: Sequence[schema.NamedValue] | None) -> dict[str, str]:
    return {each.name: each.value for each in values or ()}


def _remove_what_a_kill_left(folder: Path) -> None:
    for path in folder.glob(f"{_PREFIX}*"):
        with suppress(OSError), path.open("rb") as file:
            if file.read(1):  # An empty one may be about to be locked.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
