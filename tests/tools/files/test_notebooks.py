import base64
import json

import pytest

from orchestrate.models.messages import ToolResult
from orchestrate.tools.contract import ToolError
from orchestrate.tools.files.notebook_edit import NOTEBOOK_EDIT, NotebookEditArguments
from tests.support.media import picture


def code(name, *source, outputs=(), count=None):
    cell = {"cell_type": "code", "execution_count": count, "id": name, "metadata": {}}
    return cell | {"outputs": list(outputs), "source": list(source)}


def prose(name, *source):
    return {"cell_type": "markdown", "id": name, "metadata": {}, "source": list(source)}


def notebook(*cells, minor=5):
    return {"metadata": {"cells": ["]", "é"]}, "cells": list(cells), "nbformat": 4, "nbformat_minor": minor}


def plot(data):
    return {"output_type": "display_data", "data": {"text/plain": ["<Figure>"], "image/png": data}}


STYLES = {
    "Jupyter": lambda whole: json.dumps(whole, indent=1, ensure_ascii=False).encode() + b"\n",
    "escaped": lambda whole: json.dumps(whole, indent=2).encode(),
    "one line": lambda whole: json.dumps(whole, separators=(",", ":"), ensure_ascii=False).encode(),
    "Windows": lambda whole: json.dumps(whole, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda whole: json.dumps(whole, indent=1, ensure_ascii=False).encode("utf-16"),
}


@pytest.mark.parametrize("style", STYLES)
async def test_each_change_leaves_the_file_as_its_own_editor_would_save_it(agent, style):
    save, ran = STYLES[style], code("b", "1", outputs=[{"output_type": "stream", "text": "1"}], count=3)
    path = await agent.put_and_read("n.IPYNB", save(notebook(prose("a", "# Ü"), ran)))

    async def edit(mode, cell, source=None, **more):
        given = {"notebook_path": "n.IPYNB", "edit_mode": mode, "cell_id": cell, "new_source": source, **more}
        return (await agent("NotebookEdit", **given)).split("cell ")[1].split(".")[0]

    def holds(*cells):
        return path.read_bytes() == save(notebook(*cells))

    await edit("replace", "b", "ß = 1\r\n\fß")
    assert holds(prose("a", "# Ü"), b := code("b", "ß = 1\n", "\fß"))
    first, middle = await edit("insert", None, "x"), await edit("insert", "a", "y", cell_type="markdown")
    await edit("replace", "a", "z", cell_type="code")
    assert holds(code(first, "x"), code("a", "z"), prose(middle, "y"), b)
    await edit("delete", first)
    await edit("delete", "b")
    assert holds(code("a", "z"), prose(middle, "y"))
    await edit("delete", "a")
    await edit("delete", middle)
    assert holds()
    assert holds(code(await edit("insert", None, "")))


async def test_cells_without_ids_go_by_position_and_get_none(agent):
    cells = [{"cell_type": "markdown", "metadata": {}, "source": text} for text in "ab"]
    path = await agent.put_and_read("n.ipynb", json.dumps(notebook(*cells, minor=2)))

    said = await agent("NotebookEdit", notebook_path="n.ipynb", edit_mode="insert", cell_id="cell-0", new_source="c")
    await agent("NotebookEdit", notebook_path="n.ipynb", cell_id="cell-2", new_source="d")

    assert "inserted cell cell-1" in said
    assert [(cell.get("id"), cell["source"]) for cell in json.loads(path.read_text())["cells"]] == [
        (None, "a"),
        (None, ["c"]),
        (None, "d"),
    ]


async def test_a_change_needs_a_fresh_read_and_a_sound_call_and_can_be_previewed(agent):
    text = STYLES["Jupyter"](notebook(code("a", "old")))
    given = {"notebook_path": "n.ipynb", "cell_id": "a", "new_source": "new"}

    async def refused(words, **changes):
        with pytest.raises(ToolError, match=words):
            await agent("NotebookEdit", **given | changes)

    agent.put({"n.ipynb": text, "a.py": ""})
    await refused("have not read it")
    await agent("Read", file_path="n.ipynb")
    await refused("The cells are: a", cell_id="z")
    await refused("Give the cell_id", cell_id=None)
    await refused("Give new_source", new_source=None)
    await refused("change nothing", new_source="old")
    await refused("Use Edit", notebook_path="a.py")
    diff = NOTEBOOK_EDIT.preview(NotebookEditArguments(**given), agent.workspace)
    assert [line.replace(" ", "") for line in diff.lines if line[0] in "+-"] == ['-"old"', '+"new"']
    assert (agent.root / "n.ipynb").read_bytes() == text
    agent.put({"n.ipynb": b"<<<<<<< ours\n" + text})
    await refused("has changed")
    assert "plain text. It is not valid JSON" in await agent("Read", file_path="n.ipynb")
    await refused("Repair it")


async def test_read_shows_cells_with_their_outputs_in_pages(agent):
    failure = {"output_type": "error", "ename": "KeyError", "evalue": "7", "traceback": ["\x1b[31mline 1\x1b[0m"]}
    flood = {"output_type": "stream", "text": ["x" * 99 + "\n"] * 500}
    chart = plot(base64.encodebytes(picture()).decode())
    cells = [prose("a", "# Hi"), code("b", "f()", outputs=[chart, plot("AAAA"), plot("é"), failure, flood, None])]
    agent.put({"n.ipynb": json.dumps(notebook(*cells, *(code("twin", outputs=[chart] * 5) for _ in range(3))))})

    first = ToolResult("", await agent("Read", file_path="n.ipynb")).shown
    second = ToolResult("", await agent("Read", file_path="n.ipynb", offset=4, limit=1)).shown

    assert first.startswith(
        '<cell id="a" type="markdown">\n# Hi\n</cell>\n<cell id="b" type="code">\nf()\n<output>\n[Im'
    )
    assert (first.count("[Image, 40x30]"), first.count("damaged")) == (6, 2)
    assert "KeyError: 7\nline 1\n" in first
    assert len(first) < 5_000
    assert first.endswith("[Cells 1-3 of 5 shown. For more, use offset=4.]")
    assert second.startswith('<cell id="cell-3"')
    assert second.endswith("offset=5.]")


async def test_an_output_of_json_is_shown_as_json(agent):
    output = {"data": {"text/plain": ["<JSON object>"], "application/json": [1, None]}}
    await agent.put_and_read("n.ipynb", json.dumps(notebook(code("a", "x", outputs=[output]))).encode())
    assert "[1, null]" in str(await agent("Read", file_path="n.ipynb"))
