"""The Glob tool."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated

import trio
from msgspec import Meta

from orchestrate.policy.access import ReadsPath
from orchestrate.text import packaged_text
from orchestrate.tools.contract import WORKING_AGENTS, Arguments, Call, Tool, ToolError
from orchestrate.tools.files.finder import find_files
from orchestrate.tools.files.paths import as_judged, label, locate, require_existing
from orchestrate.tools.files.patterns import compile_globs
from orchestrate.tools.workspace import Workspace

MAX_FILES = 100
_WILDCARD = re.compile(r"[*?\[{\\]")
_LEAVES_FOLDER = re.compile(r"^~?/|(^|[/{,])\.\.($|[/},])")


class GlobArguments(Arguments, kw_only=True):
    pattern: Annotated[str, Meta(min_length=1, max_length=2000)]
    path: Annotated[str, Meta(description="Folder to search")] = "."


def _folder_and_pattern(arguments: GlobArguments, workspace: Workspace) -> tuple[Path, str]:
    """A pattern that leads out of `path` hands its leading folders over, so that the gate judges the real place."""
    folder = PurePosixPath(arguments.path)
    parts = list(PurePosixPath(arguments.pattern).parts)
    if _LEAVES_FOLDER.search(arguments.pattern):
        if parts[0] == "~":
            folder = PurePosixPath(parts.pop(0))
        while len(parts) > 1 and not _WILDCARD.search(parts[0]):
            folder /= parts.pop(0)
        if _LEAVES_FOLDER.search("/".join(parts)):
            raise ToolError("Put the folder in path, and give a pattern for the files below it, without '..'.")
    return locate(str(folder), workspace), "/".join(parts)


def _glob(arguments: GlobArguments, call: Call) -> str:
    workspace = call.workspace
    folder, pattern = _folder_and_pattern(arguments, workspace)
    require_existing(as_judged(folder, call), workspace)
    if not folder.is_dir():
        raise ToolError(f"{label(folder, workspace)} is not a directory. Give a folder as path.")
    found = find_files(folder, compile_globs([pattern]).matches, workspace.helper_environment)
    files = list(filter(workspace.may_list, found))
    if not files:
        return "No files match." + ("" if "**" in pattern else " Only **/ reaches into folders at any depth.")
    rows = [label(file, workspace) for file in files[:MAX_FILES]]
    if len(files) > MAX_FILES:
        rows.append(f"\n[The {MAX_FILES} most recent of {len(files):,} files. Narrow the pattern or the path.]")
    return "\n".join(rows)


async def _run(arguments: GlobArguments, call: Call) -> str:
    return await trio.to_thread.run_sync(_glob, arguments, call, abandon_on_cancel=True)


GLOB = Tool(
    name="Glob",
    description=packaged_text(__package__, "glob.md"),
    arguments=GlobArguments,
    run=_run,
    access=lambda arguments, workspace: [ReadsPath(_folder_and_pattern(arguments, workspace)[0])],
    summary=lambda arguments: arguments.pattern,
    read_only=True,
    offered_to=(*WORKING_AGENTS, "lead"),
)
