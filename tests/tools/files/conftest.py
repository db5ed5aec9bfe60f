import itertools
import os
import shutil
import subprocess

import msgspec
import pytest

from orchestrate.tools.contract import Call
from orchestrate.tools.files import FILE_TOOLS
from orchestrate.tools.workspace import Workspace
from tests.support.programs import needs

TOOLS = {tool.name: tool for tool in FILE_TOOLS}


class Agent:
    """Calls the tools as a model would, in a folder of its own."""

    def __init__(self, root):
        root.mkdir(exist_ok=True)
        self.root = root
        self.workspace = Workspace(root, root, {"PATH": ""}, root.parent / "outputs")
        self.context = set()
        self._ids = itertools.count()

    async def __call__(self, name, **arguments):
        tool = TOOLS[name]
        call = Call(f"call-{next(self._ids)}", self.workspace, self.context.__contains__)
        result = await tool.run(msgspec.convert(arguments, tool.arguments), call)
        msgspec.json.encode(result)  # Fails on a lone surrogate.
        self.context.add(call.id)
        return result

    def access(self, name, **arguments):
        return list(TOOLS[name].access(msgspec.convert(arguments, TOOLS[name].arguments), self.workspace))

    def colleague(self):
        return Agent(self.root)

    def put(self, files):
        """All get the same time, so that searches list them by name."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            os.utime(path, (1000, 1000))

    async def put_and_read(self, name, content):
        self.put({name: content})
        await self("Read", file_path=name)
        return self.root / name

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.run(["git", *identity, *arguments], cwd=self.root, check=True, capture_output=True).stdout

    def install_ripgrep(self, script):
        program = self.root.parent / "bin" / "rg"
        program.parent.mkdir()
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        self.workspace.environment = {"PATH": str(program.parent)}


@pytest.fixture
def agent(tmp_path):
    return Agent(tmp_path.resolve() / "project")


@pytest.fixture(params=[pytest.param("ripgrep", marks=needs("rg")), "built-in"])
def searcher(request, agent):
    """Runs a test with ripgrep and without."""
    if request.param == "ripgrep":
        agent.workspace.environment = {"PATH": os.path.dirname(shutil.which("rg"))}  # noqa: PTH120
    return agent
