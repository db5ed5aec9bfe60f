"""The Write tool."""

import trio

from orchestrate.text import packaged_text, well_formed
from orchestrate.tools.contract import Arguments, Call, Tool, ToolError
from orchestrate.tools.files.paths import as_judged, label, locate, writing
from orchestrate.tools.files.revision import revise
from orchestrate.tools.files.splice import as_shown, splice


class WriteArguments(Arguments, kw_only=True):
    file_path: str
    content: str


async def _run(arguments: WriteArguments, call: Call) -> str:
    if arguments.file_path.endswith("/"):
        raise ToolError("file_path names a directory. Name a file; its folders are created with it.")
    path = as_judged(locate(arguments.file_path, call.workspace), call)
    content = well_formed(arguments.content)

    def change(text: str) -> str:
        if "\r\n" in content:  # The model is never shown CRLF, so it means these endings.
            return content
        return splice(text, [(0, len(as_shown(text)), content)])

    before = call.workspace.seen.get(path)
    is_new = await trio.to_thread.run_sync(revise, path, call.workspace, change)
    if not is_new and before and before.digest == call.workspace.seen[path].digest:
        return f"Nothing changed: {label(path, call.workspace)} is already complete, with exactly this content."
    return f"{'Created' if is_new else 'Rewrote'} {label(path, call.workspace)}."


WRITE = Tool(
    name="Write",
    description=packaged_text(__package__, "write.md"),
    arguments=WriteArguments,
    run=_run,
    access=lambda arguments, workspace: writing(arguments.file_path, workspace),
    summary=lambda arguments: arguments.file_path,
)
