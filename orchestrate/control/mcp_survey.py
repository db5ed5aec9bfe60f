"""Tries every server that applies in a directory, outside any run."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from orchestrate.analysis.mcp_status import status_of
from orchestrate.concurrency import in_background
from orchestrate.config.configuration import Configurator
from orchestrate.config.mcp_servers import setting_for
from orchestrate.models.retry import do_nothing
from orchestrate.tools.mcp.connection import Connection, Pool
from orchestrate.tools.mcp.server import Server


class ServerReport(msgspec.Struct, frozen=True):
    """It holds no command, address or header, since any may hold a secret."""

    name: str
    transport: str
    source: str
    agent: str | None
    status: str
    """`connected`, `failed` or `untrusted`."""
    error: str | None = None
    tools: tuple[str, ...] = ()
    prompts: tuple[str, ...] = ()
    has_resources: bool = False


async def survey(
    directory: Path, environment: Mapping[str, str], chosen: Mapping[str, Any]
) -> tuple[list[ServerReport], list[str]]:
    """Also returns warnings. A server of a repository that is not trusted is listed, and not started."""
    configurator = Configurator(directory, environment)
    configuration = await configurator.configure(chosen, {})
    policy, warnings = configuration.policy, list(configuration.warnings)
    untrusted: Sequence[Server] = ()
    if not policy.is_trusted:
        settings, _ = await configurator.settings(chosen.get("plugin_dir", ()))
        untrusted = settings.mcp.of_repository

    async def warn(text: str) -> None:
        warnings.append(text)

    with TemporaryDirectory() as logs:
        async with in_background() as nursery:
            facts = (Path(policy.project), environment, configuration.options, Path(logs))
            pool = Pool(nursery, partial(setting_for, *facts, warn, do_nothing))
            connections = list(map(pool.start, policy.mcp_servers))
            for each in connections:
                await each.settled()
            reports = list(map(_report, connections))
    reports += (ServerReport(each.name, each.transport, each.source, each.agent, "untrusted") for each in untrusted)
    failures = {f"The MCP server {each.server.name} {each.problem}" for each in connections}
    return reports, [warning for warning in warnings if warning not in failures]


def _report(connection: Connection) -> ServerReport:
    server, offer = connection.server, connection.offer
    facts = (connection.state, status_of(connection).problem or None, tuple(offer.tools), tuple(offer.prompts))
    return ServerReport(server.name, server.transport, server.source, server.agent, *facts, offer.has_resources)
