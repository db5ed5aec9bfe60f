"""Where extensions come from in a directory, and the agent definitions among them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import trio

from orchestrate.config.home import claude_folder, orchestrate_home
from orchestrate.config.validation import TOOL_NAMES
from orchestrate.extensions.definitions import Library, load_definitions
from orchestrate.extensions.origins import Origin, find_origins
from orchestrate.tools.contract import AnyTool
from orchestrate.worktrees.checkout import Checkout


def origins_of(
    directory: Path, project: Path, environment: Mapping[str, str], plugin_folders: Sequence[Path] = ()
) -> list[Origin]:
    """It reads the manifests of plugins, so it blocks."""
    return find_origins(
        project=project,
        directory=directory,
        orchestrate_home=orchestrate_home(environment),
        claude_home=claude_folder(environment),
        plugin_folders=plugin_folders,
    )


def definitions_of(origins: Sequence[Origin], own_tools: Sequence[AnyTool] = ()) -> Library:
    return load_definitions(origins, [*TOOL_NAMES, *(tool.name for tool in own_tools)])


async def find_definitions(
    directory: Path, environment: Mapping[str, str], own_tools: Sequence[AnyTool] = (), plugin_dirs: Sequence[str] = ()
) -> Library:
    checkout = await Checkout.around(directory)

    def read() -> Library:
        start, plugins = directory.resolve(), [directory / each for each in plugin_dirs]
        return definitions_of(origins_of(start, checkout.root if checkout else start, environment, plugins), own_tools)

    return await trio.to_thread.run_sync(read)
