"""Where extensions come from in a directory, and the agent definitions among them."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath

import trio

from orchestrate.config.home import claude_folder, orchestrate_home
from orchestrate.config.validation import TOOL_NAMES
from orchestrate.extensions.definitions import Library, load_definitions
from orchestrate.extensions.origins import Origin, find_origins
from orchestrate.tools.contract import AnyTool
from orchestrate.worktrees.checkout import Checkout

_MOST_FOLDERS = 2000
"""Outside a repository, the project may be a home folder or a whole disk."""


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


async def subfolders_of(project: Path, checkout: Checkout | None) -> set[str]:
    """Where nested `.claude` folders may be. What git ignores, such as installed packages, is not the project's."""
    if checkout is None:
        return await trio.to_thread.run_sync(lambda: set(islice(_folders_by_depth(project), _MOST_FOLDERS)))
    listed = await checkout.git.run("ls-files", "-z", "--cached", "--others", "--exclude-standard", ok=(0, 128))
    holders = {path.rpartition("/")[0] for path in listed.fields}
    return {str(each) for folder in map(PurePath, holders) for each in (folder, *folder.parents)} - {"."}


def _folders_by_depth(top: Path) -> Iterator[str]:
    waiting = deque([top])
    while waiting:
        with suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in sorted(entries, key=lambda each: each.name):
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith((".", "node_modules")):
                    waiting.append(Path(entry))
                    yield str(waiting[-1].relative_to(top))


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
