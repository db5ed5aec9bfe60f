"""The table in decisions.txt, judged as the gate judges a `Bash` call."""

import re
from pathlib import Path

import pytest

from orchestrate.policy.access import Attempt, RunsCommand
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.command_judgement import runs_in_sandbox
from orchestrate.policy.judgement import decide
from orchestrate.policy.path_patterns import Anchors
from orchestrate.policy.permissions import Permissions
from orchestrate.policy.rules import parse_rule, split_rules
from tests.support.repos import write_files

TABLE = Path(__file__).with_name("decisions.txt").read_text(encoding="utf-8")
FILES = """.git/HEAD .env README.md data.csv package.json src/app.py src/util.py docs/guide.md vendor/lib.js odd/-i
    planted/.git/HEAD bare/HEAD ../outside/notes.txt ../home/.ssh/id_ed25519""".split()  # noqa: SIM905


def read_rows():
    rows = []
    for number, line in enumerate(TABLE.split("\n"), start=1):
        if line.startswith("["):
            setting = line.strip("[]")
        elif line.startswith("     |"):
            rows[-1][-1] += "\n" + line[7:]
        elif line and not line.startswith("#"):
            rows.append([number, setting, *line.split(maxsplit=1)])
    return [pytest.param(*row, id=f"line-{number}") for number, *row in rows]


@pytest.fixture(scope="module")
def agent_paths(tmp_path_factory):
    top = tmp_path_factory.mktemp("table").resolve()
    project = top / "project"
    write_files(project, dict.fromkeys(FILES, "text\n"))
    (project / "settings").symlink_to(".env")
    (project / "docs/elsewhere").symlink_to(top / "outside")
    return AgentPaths(project, top / "state", top / "scratch", top / "outputs", top / "home", project)


@pytest.fixture(scope="module")
def rules(agent_paths):
    anchors = Anchors(agent_paths.project, agent_paths.project, agent_paths.project, agent_paths.home)
    lists = re.findall(r"^#   (allow|ask|deny) +(.+)$", TABLE, re.MULTILINE)
    return [parse_rule(text, behaviour, "table", anchors) for behaviour, line in lists for text in split_rules(line)]


@pytest.mark.parametrize(("setting", "expected", "command"), read_rows())
def test_decision(agent_paths, rules, setting, expected, command):
    mode, _, sandbox = setting.partition(", ")
    permissions = Permissions(mode, rules, agent_paths, is_sandboxed=bool(sandbox))

    decision = decide(permissions, Attempt("Bash", [RunsCommand(command, agent_paths.root)]))

    assert decision.behaviour == expected, f"{command}\n{decision.reason}"


def test_git_is_not_read_only_where_an_earlier_call_left_the_shell(agent_paths):
    attempt = Attempt("Bash", [RunsCommand("git status", agent_paths.root / "planted")])

    assert decide(Permissions("default", [], agent_paths), attempt).behaviour == "ask"


@pytest.mark.parametrize(
    ("command", "leaves"),
    [
        ("docker ps", True),
        ('CI=1 timeout 5 docker run -v "$PWD":/src image 2>&1 && docker rm *', True),
        ("docker ps | sh", False),
        ("docker ps $(touch x)", False),
        ("docker ps > out.txt", False),
        ("docker load < image.tar", False),
        ("PATH=. docker ps", False),
        ("./docker ps", False),
        ("timeout {5,touch} docker", False),
        ("for f in *; do docker ps; done", False),
        ("", False),
    ],
)
def test_only_a_plain_list_of_excluded_commands_leaves_the_sandbox(agent_paths, command, leaves):
    permissions = Permissions("default", [], agent_paths, is_sandboxed=True, excluded_commands=["docker"])

    assert runs_in_sandbox(permissions, RunsCommand(command, agent_paths.root)) is not leaves
