"""The Write tool."""

from functools import partial

import trio

from orchestrate.text import packaged_text, well_formed
from orchestrate.tools.contract import Arguments, Call, Tool, ToolError
from orchestrate.tools.diffs import Diff
from orchestrate.tools.files.paths import as_judged, label, locate, writing
from orchestrate.tools.files.revision import foresee, revise
from orchestrate.tools.files.splice import as_shown, splice
from orchestrate.tools.workspace import Workspace


class WriteArguments(Arguments, kw_only=True):
    file_path: str
    content: str


async def _run(arguments: WriteArguments, call: Call) -> str:
    if arguments.file_path.endswith("/"):
        raise ToolError("file_path names a directory. Name a file; its folders are created with it.")
    path = as_judged(locate(arguments.file_path, call.workspace), call)
    before = call.workspace.seen.get(path)
    encoding = await trio.to_thread.run_sync(revise, path, call, partial(_rewritten, arguments))
    if encoding and before and before.digest == call.workspace.seen[path].digest:
        return f"Nothing changed: {label(path, call.workspace)} is already complete, with exactly this content."
    name = label(path, call.workspace)
    return f"Rewrote {name}.{encoding.remark}" if encoding else f"Created {name}."


def _rewritten(arguments: WriteArguments, text: str) -> str:
    content = well_formed(arguments.content)
    if "\r\n" in content:  # The model is never shown CRLF, so it means these endings.
        return content
    return splice(text, [(0, len(as_shown(text)), content)])


def _preview(arguments: WriteArguments, workspace: Workspace) -> Diff:
    return foresee(arguments.file_path, workspace, partial(_rewritten, arguments), ("", arguments.content))


WRITE = Tool(
    name="Write",
    description=packaged_text(__package__, "write.md"),
    arguments=WriteArguments,
    run=_run,
    access=lambda arguments, workspace: writing(arguments.file_path, workspace),
    summary=lambda arguments: arguments.file_path,
    preview=_preview,
)
