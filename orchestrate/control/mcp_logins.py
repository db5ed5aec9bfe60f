"""Logs in to an MCP server that applies in a directory, and out of it."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TypeVar

from orchestrate.config.configuration import Configurator
from orchestrate.config.home import orchestrate_home, prepare_home
from orchestrate.config.mcp_servers import environments_of, logins_folder
from orchestrate.config.options import Chosen
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.extensions.definitions import server_tables_in
from orchestrate.text import did_you_mean, listing
from orchestrate.tools.mcp.reading import endpoint_of, tables_in_json
from orchestrate.tools.mcp.server import Endpoint, McpError

T = TypeVar("T")


async def change_login(
    change: Callable[[Endpoint, Path], Awaitable[T]],
    name: str,
    directory: Path,
    environment: Mapping[str, str],
    chosen: Chosen,
) -> T:
    """`change` is `log_in` or `log_out`."""
    try:
        endpoint = await _find(name, Configurator(directory, environment), chosen)
        prepare_home(orchestrate_home(environment))
        return await change(endpoint, logins_folder(environment))
    except McpError as error:
        raise OrchestrateError(f"The MCP server {name} {error}") from error


async def _find(name: str, configurator: Configurator, chosen: Chosen) -> Endpoint:
    """The server that a run would use, so trust and the lists of allowed servers hold here too."""
    configuration = await configurator.configure(chosen, {})
    policy = configuration.policy
    named = [each for each in policy.mcp_servers if name in (each.name, each.key)]
    if not (server := next((each for each in named if each.key == name), next(iter(named), None))):
        names = [each.name for each in policy.mcp_servers]
        hint = did_you_mean(name, names) or (f" There are: {listing(names, 20)}." if names else "")
        missing = f"There is no MCP server {name!r} here.{hint} If a run gets it from --mcp-config, add that."
        raise UsageError("\n".join([missing, *configuration.warnings]))
    if server.transport == "stdio":
        raise UsageError(f"The MCP server {name} is a program, so it has no login. Give it a token in `env`.")
    _, variables = environments_of(server, Path(policy.project), configurator.environment, configuration.options)
    endpoint, unset = endpoint_of(server, server_tables_in if server.agent else tables_in_json).expanded(variables)
    if missing_variables := [each for each in unset if f"${{{each}}}" in endpoint.url]:
        raise UsageError(f"The address of the MCP server {name} needs {listing(missing_variables)}. Set that first.")
    return endpoint
