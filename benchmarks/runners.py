"""The programs that are compared: how each is started, and what it calls its tools."""

import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrate.testing import ToolCall

OURS = "orchestrate"
FLOOR = "floor"
MODEL = "claude-sonnet-5-6"
_PEERS = Path(__file__).parent / "peers"


@dataclass(frozen=True)
class Runner:
    name: str
    command: Callable[[str], Sequence[str]]
    """From the prompt."""
    environment: Mapping[str, str] = field(default_factory=dict)
    read_tool: tuple[str, str] = ("Read", "file_path")
    spawn_options: Mapping[str, object] = field(default_factory=dict)

    def read(self, path: Path) -> ToolCall:
        tool, argument = self.read_tool
        return ToolCall(tool, {argument: str(path)})

    def spawn(self, prompt: str) -> ToolCall:
        return ToolCall("Agent", {"description": "Read files", "prompt": prompt, **self.spawn_options})


def find_runners(peers: Path | None, has_only_loopback: bool) -> tuple[list[Runner], list[str]]:
    """Also returns a line for each peer that is skipped."""
    no_limits = ("--agents=1000", "--max-subagents=1000", "--max-turns=5000", "--context-window=2000000")
    runners = [
        Runner(
            OURS, lambda prompt: [sys.executable, "-m", "orchestrate", "exec", prompt, "--model", MODEL, *no_limits]
        ),
        Runner(FLOOR, lambda prompt: [sys.executable, str(_PEERS / "floor.py"), MODEL, prompt]),
    ]
    skipped = []
    for runner, needs in _peers(peers) if peers else ():
        if not all(map(Path.exists, needs)):
            skipped.append(f"{runner.name} is skipped: it is not installed. `make bench` installs it.")
        elif not has_only_loopback:
            skipped.append(f"{runner.name} is skipped: it needs a network namespace, from `unshare` and `ip`.")
        else:
            runners.append(runner)
    return runners, skipped


def _peers(folder: Path) -> list[tuple[Runner, list[Path]]]:
    node = Path(shutil.which("node") or folder / "node")
    pi = folder / "node_modules/@mariozechner/pi-coding-agent/dist/index.js"
    claude, python = folder / "node_modules/.bin/claude", folder / "python/bin/python"
    return [
        (
            Runner(
                "pi",
                lambda prompt: [str(node), str(_PEERS / "pi.mjs"), str(pi), MODEL, prompt],
                {"PI_OFFLINE": "1"},
                read_tool=("read", "path"),
            ),
            [node, pi],
        ),
        (
            Runner(
                "Claude Code",
                lambda prompt: [str(claude), "-p", prompt, "--model", MODEL, "--allowedTools", "Read,Agent"],
                {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
                spawn_options={"subagent_type": "general-purpose", "run_in_background": False},
            ),
            [claude],
        ),
        (
            Runner("pydantic-ai", lambda prompt: [str(python), str(_PEERS / "with_pydantic_ai.py"), MODEL, prompt]),
            list(folder.glob("python/lib/*/site-packages/pydantic_ai")) or [folder / "pydantic_ai"],
        ),
    ]
