"""The NotebookEdit tool."""

import hashlib
import re
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta

from orchestrate.text import packaged_text, well_formed
from orchestrate.tools.contract import Arguments, Call, Tool, ToolError
from orchestrate.tools.diffs import Diff
from orchestrate.tools.files.notebook import Cell, NotANotebookError, Notebook, is_notebook, joined
from orchestrate.tools.files.paths import as_judged, label, locate, writing
from orchestrate.tools.files.revision import edit_existing, foresee
from orchestrate.tools.workspace import Workspace

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class NotebookEditArguments(Arguments, kw_only=True):
    notebook_path: str
    cell_id: Annotated[str | None, Meta(description="As Read shows it")] = None
    new_source: Annotated[str | None, Meta(description="The cell's whole text")] = None
    cell_type: Annotated[
        Literal["code", "markdown", "raw"] | None, Meta(description="A new cell is code by default")
    ] = None
    edit_mode: Literal["replace", "insert", "delete"] = "replace"


async def _run(arguments: NotebookEditArguments, call: Call) -> str:
    path = as_judged(locate(arguments.notebook_path, call.workspace), call)
    name = label(path, call.workspace)
    if not is_notebook(path):
        raise ToolError(f"{name} is not an .ipynb file. Use Edit.")
    try:
        done = await edit_existing(path, call, partial(_edited, arguments))
    except NotANotebookError as error:
        raise ToolError(f"{name} has no cells to change. {error} Repair it with Edit or Write.") from error
    return f"Edited {name}: {done}"


def _preview(arguments: NotebookEditArguments, workspace: Workspace) -> Diff:
    given = ("", arguments.new_source or "")
    return foresee(arguments.notebook_path, workspace, lambda text: _edited(arguments, text)[0], given)


def _edited(arguments: NotebookEditArguments, text: str) -> tuple[str, str]:
    """The new text, and what was done, in words."""
    notebook, mode, name = Notebook.parse(text), arguments.edit_mode, arguments.cell_id
    if not name and mode != "insert":
        raise ToolError(f"Give the cell_id of the cell to {mode}.")
    if arguments.new_source is None and mode != "delete":
        raise ToolError("Give new_source, the whole text of the cell.")
    index = notebook.index_of(name) if name else -1
    source = well_formed(arguments.new_source or "").replace("\r\n", "\n")
    if mode == "replace":
        cell = _revised(notebook.cells[index], arguments.cell_type, source)
        cleared = " Its outputs are cleared." if notebook.cells[index].get("outputs") else ""
        return notebook.with_replaced(index, cell), f"replaced cell {name}.{cleared}"
    moved = "" if notebook.has_ids else " Its cells are named by position, so the later ones have new names."
    if mode == "delete":
        return notebook.without(index), f"deleted cell {name}.{moved}"
    # The id follows from the change, so the diff that the user approves is the one that is made.
    new_id = hashlib.sha256(f"{index}{source}{text}".encode(errors="replace")).hexdigest()[:8]
    cell = _revised({"id": new_id} if notebook.has_ids else {}, arguments.cell_type or "code", source)
    name = cell.get("id", f"cell-{index + 1}")
    return notebook.with_inserted(index + 1, cell), f"inserted cell {name}.{moved}"


def _revised(old: Cell, kind: str | None, source: str) -> Cell:
    """Outputs go, since they came from the old source. So do the fields that the format forbids for its kind."""
    kind = kind or old.get("cell_type", "code")
    if (kind, source) == (old.get("cell_type"), joined(old.get("source"))):
        raise ToolError("That would change nothing.")
    lines = source if isinstance(old.get("source"), str) else _LINE.findall(source)
    cell = old | {"cell_type": kind, "metadata": old.get("metadata", {}), "source": lines}
    if kind == "code":
        cell |= {"execution_count": None, "outputs": []}
    unwanted = ("attachments",) if kind == "code" else ("execution_count", "outputs")
    keys = sorted(cell) if list(old) == sorted(old) else cell
    return {key: cell[key] for key in keys if key not in unwanted}


NOTEBOOK_EDIT = Tool(
    name="NotebookEdit",
    description=packaged_text(__package__, "notebook_edit.md"),
    arguments=NotebookEditArguments,
    run=_run,
    access=lambda arguments, workspace: writing(arguments.notebook_path, workspace),
    summary=lambda arguments: arguments.notebook_path,
    preview=_preview,
    deferred=True,
)
