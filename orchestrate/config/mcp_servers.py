"""Finds the MCP servers that apply in a directory."""

import os
import re
import shlex
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from orchestrate import __version__
from orchestrate.config.home import orchestrate_home, prepare_home, user_home
from orchestrate.config.options import Options
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition, server_tables_in
from orchestrate.extensions.origins import Origin
from orchestrate.extensions.plugins import MANIFEST
from orchestrate.models.endpoints import without_credentials
from orchestrate.policy.agent_paths import LOGINS_FOLDER
from orchestrate.text import listing, safe_name
from orchestrate.tools.mcp.connection import Connection, Setting
from orchestrate.tools.mcp.offers import prefix_of
from orchestrate.tools.mcp.reading import (
    STATE_FILE,
    Found,
    load_json,
    parse_object,
    read_servers,
    table_in,
    tables_in_json,
    value_in,
)
from orchestrate.tools.mcp.server import Server
from orchestrate.worktrees.git import REPOSITORY_VARIABLES

FLAG = "--mcp-config"
_OUR_OWN = re.compile(r"(?<![\w-])orchestrate'? mcp serve\b")


@dataclass
class Sources:
    servers: list[Server] = field(default_factory=list)
    """Highest precedence first."""
    warnings: list[str] = field(default_factory=list)
    wanted: dict[str, str] = field(default_factory=dict)
    """The names that agent definitions refer to, each with one such file."""
    fixed_by: Path | None = None
    """A `managed-mcp.json`. Where there is one, no other server counts."""

    @property
    def of_repository(self) -> list[Server]:
        return [server for server in self.servers if server.is_repository]

    def chosen(
        self, by_flag: Iterable[str], directory: Path, barred_by: Callable[[Server], str | None], *, is_trusted: bool
    ) -> "Sources":
        """One server for each name: entries are never merged. It may read files, and so block."""
        given, by_name = _given_by_flag(by_flag, directory), dict[tuple[str, str | None], Server]()
        for server in (*given.servers, *self.servers):
            is_outsider = self.fixed_by and server.source != str(self.fixed_by)
            if barrier := self.fixed_by if is_outsider else barred_by(server):
                given.warnings.append(f"{barrier} does not allow the MCP server {server.name!r}, so it is left out.")
            elif is_trusted or not server.is_repository:
                first = by_name.setdefault((prefix_of(server.name).lower(), server.agent), server)
                if first.name != server.name:
                    clash = f"the MCP server {server.name!r} is left out, since {first.name!r} is too like it."
                    given.warnings.append(f"{server.source}: {clash} Rename one.")
        unknown = self.wanted.keys() - {server.name for server in (*given.servers, *self.servers)}
        given.warnings += (f"{self.wanted[name]}: there is no MCP server {name!r} here." for name in sorted(unknown))
        return Sources(list(by_name.values()), [*given.warnings, *self.warnings])

    def with_editors(self, path: Path, barring: Path | None) -> "Sources":
        """Those that an editor has named come first. It reads the file, and so blocks."""
        given = Sources()
        if barring:
            given.warnings.append(f"disableSideloadFlags in {barring} leaves out the editor's MCP servers.")
        else:
            given.add(read_servers(table_in(load_json(path)), str(path)))
            _leave_out(given, _is_our_own)
        warnings = [each.replace(str(path), "The editor") for each in given.warnings]
        return Sources([*given.servers, *self.servers], [*warnings, *self.warnings], self.wanted, self.fixed_by)

    def kept_out_of(self, project: Path) -> "Sources":
        """For a repository that the user has not trusted in so many words. It looks at the disk, and so blocks."""
        servers = [replace(each, starts_outside=each.transport == "stdio") for each in self.servers]
        warnings = [
            f"The MCP server {server.name} starts outside this repository, which is not trusted, so it will not find "
            f"{listing(paths)}. Put ${{CLAUDE_PROJECT_DIR}}/ before that, or run: orchestrate trust"
            for server in servers
            if (paths := _relative_paths(server, project))
        ]
        return Sources(servers, [*self.warnings, *warnings])

    def add(self, found: Found, *, prefix: str = "", **facts: object) -> None:
        self.warnings += [*found.problems, *found.doubts]
        for server in found.servers:
            self.servers.append(replace(server, name=prefix + server.name, **facts))


def find_servers(
    project: Path,
    environment: Mapping[str, str],
    origins: Iterable[Origin],
    definitions: Iterable[Definition],
    turned_off: Collection[str],
    managed_folders: Iterable[Path],
) -> Sources:
    """A broken file is a warning. It reads files, so it blocks."""
    sources = Sources()

    def loaded(path: Path) -> dict[str, object]:
        try:
            return load_json(path) if os.path.lexists(path) else {}
        except UsageError as error:
            sources.warnings.append(f"{error} Until then its MCP servers are left out.")
            return {}

    def add_file(path: Path, *, prefix: str = "", **facts: object) -> None:
        sources.add(read_servers(table_in(loaded(path)), str(path)), prefix=prefix, **facts)

    sources.fixed_by = next(filter(os.path.lexists, (folder / "managed-mcp.json" for folder in managed_folders)), None)
    if sources.fixed_by:
        add_file(sources.fixed_by)
    state_file = Path(environment.get("CLAUDE_CONFIG_DIR") or user_home(environment), STATE_FILE)
    state = loaded(state_file)
    projects = value_in(state, "projects")
    local = projects.get(str(project)) if isinstance(projects, dict) else None
    sources.add(read_servers(value_in(local, "mcpServers"), str(state_file)))
    add_file(project / ".mcp.json", is_repository=True)
    add_file(orchestrate_home(environment) / "mcp.json")
    sources.add(read_servers(value_in(state, "mcpServers"), str(state_file)))
    for plugin in (origin.plugin for origin in origins if origin.plugin):
        prefix = f"plugin:{plugin.name}:"
        if inline := plugin.inline.get("mcpServers"):
            found = read_servers(table_in(inline), str(plugin.root / MANIFEST))
            sources.add(found, prefix=prefix, variables=plugin.variables)
        for path in plugin.places["mcpServers"]:
            add_file(path, prefix=prefix, variables=plugin.variables)
    _leave_out(sources, lambda server: server.name in _names(local, "disabledMcpServers"))
    _leave_out(sources, _is_our_own)
    off = {*turned_off, *_names(local, "disabledMcpjsonServers")}
    _leave_out(sources, lambda server: server.is_repository and server.name in off)
    for role in (role for role in definitions if role.mcp_servers):
        _add_those_of(role, sources)
    return sources


def _add_those_of(role: Definition, sources: Sources) -> None:
    try:
        tables = server_tables_in(Path(role.source))
    except UsageError as error:
        sources.warnings.append(f"{error} Until then its MCP servers are left out.")
        return
    for table in tables:
        sources.add(read_servers(table, role.source), agent=role.name, is_repository=role.is_repository)
    for name in set(role.mcp_servers).difference(*tables):
        sources.wanted.setdefault(name, role.source)


def environments_of(
    server: Server, project: Path, environment: Mapping[str, str], options: Options
) -> tuple[dict[str, str], dict[str, str]]:
    """What its process inherits, and what `${VAR}` may stand for. Only the user's own can ask for a provider's key."""
    places = {"CLAUDE_PROJECT_DIR": str(project), **server.variables}
    without_keys = without_credentials(environment, options.providers.values())
    inherited = {name: value for name, value in without_keys.items() if name not in REPOSITORY_VARIABLES}
    is_users_own = not (server.is_repository or server.variables)
    return inherited | places, {**(environment if is_users_own else inherited), **places}


def _given_by_flag(values: Iterable[str], directory: Path) -> Sources:
    """Each is a file or JSON, and the last has precedence. The user has just named these, so a fault is an error."""
    sources = Sources()
    for value in reversed(list(values)):
        is_json = value.lstrip().startswith("{")
        source = FLAG if is_json else str(directory / value)
        data = parse_object(value, FLAG) if is_json else load_json(directory / value)
        found = read_servers(table_in(data), source, is_stored=is_json)
        if found.problems:
            raise UsageError(found.problems[0].replace(" is left out.", " cannot be used."))
        sources.add(found)
    return sources


def commands_of(servers: Iterable[Server]) -> list[str]:
    """Like a hook's, they run outside the sandbox."""
    return [shlex.join(server.endpoint.command) for server in servers if server.endpoint and server.endpoint.command]


def _relative_paths(server: Server, project: Path) -> list[str]:
    """A bare word is more likely a module's or a package's name, whatever the project holds."""
    words = (word.rpartition("=")[2] for word in (server.endpoint.command if server.endpoint else ()))
    paths = (word for word in words if word.strip(".") not in ("", "/") and word[0] != "/" and {".", "/"} & set(word))
    return [path for path in paths if os.path.lexists(project / path)]


def _is_our_own(server: Server) -> bool:
    """It is there for another client that reads these files. Our agents would start runs outside their budget."""
    return any(_OUR_OWN.search(command) for command in commands_of([server]))


def _names(data: object, key: str) -> list[str]:
    names = value_in(data, key)
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _leave_out(sources: Sources, is_off: Callable[[Server], bool]) -> None:
    sources.servers = [server for server in sources.servers if not is_off(server)]


def setting_for(
    project: Path,
    environment: Mapping[str, str],
    options: Options,
    logs: Path,
    warn: Callable[[str], Awaitable[None]],
    on_change: Callable[[Connection], Awaitable[None]],
    server: Server,
) -> Setting:
    inherited, variables = environments_of(server, project, environment, options)
    return Setting(
        directory=_own_folder(environment) if server.starts_outside else project,
        project=project if server.starts_outside else None,
        environment=inherited,
        variables=variables,
        log=logs / f"{safe_name(server.key)}-{os.getpid()}.log",
        version=__version__,
        start_seconds=_seconds(environment, "MCP_TIMEOUT") or _START_SECONDS,
        call_seconds=_seconds(environment, "MCP_TOOL_TIMEOUT") or _CALL_SECONDS,
        warn=warn,
        on_change=on_change,
        tables_in=server_tables_in if server.agent else tables_in_json,
        logins=logins_folder(environment),
    )


def logins_folder(environment: Mapping[str, str]) -> Path:
    return orchestrate_home(environment) / LOGINS_FOLDER


def _own_folder(environment: Mapping[str, str]) -> Path:
    """Not a temporary one: `npx` also looks in the folders above, and anyone can write to /tmp."""
    prepare_home(home := orchestrate_home(environment))
    with suppress(OSError):  # The server's start will say what is wrong.
        (home / "mcp").mkdir(mode=0o700, exist_ok=True)
    return home / "mcp"


def _seconds(environment: Mapping[str, str], variable: str) -> float | None:
    """The variable is in milliseconds, as it is for Claude Code."""
    with suppress(KeyError, ValueError, OverflowError):
        return max(int(environment[variable]), 0) / 1000
    return None


_START_SECONDS = 30


_CALL_SECONDS = 600
