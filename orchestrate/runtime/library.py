"""The agent definitions that apply in a directory."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import trio

from orchestrate.agents.definitions import Library, load_definitions
from orchestrate.runtime.home import Home, user_home
from orchestrate.runtime.validation import TOOL_NAMES
from orchestrate.tools.contract import AnyTool
from orchestrate.worktrees.checkout import Checkout


async def find_definitions(
    directory: Path, environment: Mapping[str, str], own_tools: Sequence[AnyTool] = ()
) -> Library:
    checkout = await Checkout.around(directory)
    return await definitions_of(checkout.root if checkout else directory, environment, own_tools)


async def definitions_of(project: Path, environment: Mapping[str, str], own_tools: Sequence[AnyTool] = ()) -> Library:
    load = partial(
        load_definitions,
        project=project,
        orchestrate_home=Home.locate(environment).path,
        user_home=user_home(environment),
        tool_names=[*TOOL_NAMES, *(tool.name for tool in own_tools)],
    )
    return await trio.to_thread.run_sync(load)
