"""Which calls a handler's `if` lets it see, and which of those it may allow."""

from pathlib import Path

import pytest

from orchestrate.policy.access import Attempt, RunsCommand, StartsAgent, WritesPath
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.hooks.matcher import Fit, fit_of

TREE = Path("/state/tree")
TERRITORY = AgentPaths(
    root=TREE,
    state=TREE.parent,
    scratch=Path("/state/tmp"),
    outputs=Path("/state/outputs"),
    home=Path("/home/someone"),
    project=Path("/project"),
    worktree=TREE,
)


def running(command, tool="Bash"):
    return Attempt(tool, [RunsCommand(command, TREE)], {"command": command})


def writing(path):
    return Attempt("Write", [WritesPath(TREE / path)])


@pytest.mark.parametrize(
    ("condition", "attempt", "fit"),
    [
        ("Bash", running("ls"), Fit.WHOLE),
        ("Bash(git push *)", running("git push origin"), Fit.WHOLE),
        ("Bash(git push *)", running("git push && rm x"), Fit.PERHAPS),
        ("Bash(git push *)", running("git push > x"), Fit.PERHAPS),
        ("Bash(git push *)", running("echo $(A=b git push)"), Fit.PERHAPS),
        ("Bash(git push:*)", running("git $WHAT"), Fit.PERHAPS),
        ("Bash(git push *)", running("echo 'unclosed"), Fit.PERHAPS),
        ("Bash(git push *)", running("git status; echo git push"), Fit.NONE),
        ("Bash(git push *)", running("git push", "TaskCreate"), Fit.WHOLE),
        ("Bash(git push *)", writing("a"), Fit.NONE),
        ("Edit(/src/**)", writing("src/a.py"), Fit.WHOLE),
        ("Edit(*.ts)", writing("src/a.py"), Fit.NONE),
        ("Read(*.py)", writing("src/a.py"), Fit.NONE),
        ("Agent(Explore)", Attempt("Agent", [StartsAgent("Explore")]), Fit.WHOLE),
    ],
)
def test_fit(condition, attempt, fit):
    assert fit_of(condition, attempt, TERRITORY) is fit
