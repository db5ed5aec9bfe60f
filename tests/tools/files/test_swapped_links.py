"""A command in the background can turn a folder into a link at any moment of a file tool's work."""

import msgspec
import pytest

from orchestrate.tools.contract import Call, ToolError
from orchestrate.tools.files import FILE_TOOLS
from orchestrate.tools.workspace import Workspace

CALLS = {
    "Read": {"file_path": "folder/file"},
    "Write": {"file_path": "folder/deep/new", "content": "x"},
    "Edit": {"file_path": "folder/file", "old_string": "secret", "new_string": "x"},
    "Grep": {"pattern": "secret", "path": "folder/file", "output_mode": "content"},
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("moment", ["after the gate's look", "after the tool's own"])
async def test_a_tool_acts_on_the_path_that_was_judged_or_not_at_all(agent, monkeypatch, name, moment):
    agent.put({"../outside/file": "secret"})
    await agent("Read", file_path="../outside/file")
    await agent.put_and_read("folder/file", "secret")
    tool, resolve = next(tool for tool in FILE_TOOLS if tool.name == name), Workspace.resolve
    call = Call("id", agent.workspace, lambda _: False, agent.access(name, **CALLS[name]))

    def swap():
        (agent.root / "folder").rename(agent.root / "moved")
        (agent.root / "folder").symlink_to("../outside")

    if moment == "after the gate's look":
        swap()
    else:
        monkeypatch.setattr(Workspace, "resolve", lambda *given: (resolve(*given), swap())[0])

    with pytest.raises((ToolError, OSError), match=r"has just changed|Not a directory|symbolic links"):
        await tool.run(msgspec.convert(CALLS[name], tool.arguments), call)
    assert {path.name: path.read_text() for path in (agent.root.parent / "outside").iterdir()} == {"file": "secret"}
