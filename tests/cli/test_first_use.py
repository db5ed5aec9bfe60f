"""What a new user meets first: help, completion, mistakes, and how quickly a command starts."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from orchestrate.cli.app import app, load
from orchestrate.cli.arguments import help_pages
from orchestrate.cli.arguments.parsing import Group
from tests.support.screen import on_screen
from tests.support.scripts import team


def every_command(command=app, path=()):
    yield path, command
    for each in command.listing() if isinstance(command, Group) else ():
        yield from every_command(command.commands[each.name] if path else load(each.name), (*path, each.name))


def parse(words):
    command, parent = app, None
    while isinstance(command, Group) and words:
        parent = command.make_context("orchestrate", list(words), parent)
        _, command, words = command.resolve_command(parent, words)
    if not isinstance(command, Group):
        command.make_context(command.name, words, parent)


def test_every_command_has_help_that_fits_and_examples_that_parse(user, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    without_examples = []
    for path, command in every_command():
        page = user(*path, "--help", code=0).out
        assert [line for line in page.splitlines() if len(line) > 80] == []
        assert all(name in page for each in command.params for name in each.opts if name.startswith("-"))
        lines = [
            re.search(r"\borchestrate\b(.*?)(\)\"| [|<>] |  #|$)", line)[1]
            for line in help_pages.examples(command.help)
        ]
        for line in lines:
            parse(shlex.split(line))
        if not any(line.split()[: len(path)] == list(path) for line in lines):
            without_examples.append(path)
    assert without_examples == []


MISTAKES = {
    "stauts --json": "orchestrate status --json",
    "ls": "orchestrate runs",
    "task ad x": "orchestrate task add x",
    "xyzzy": "orchestrate --help",
    "'fix the bug' -j 2": "orchestrate run 'fix the bug' -j 2",
    "fix the bug": "orchestrate exec 'fix the bug'",
    "-p 'say hi' --json": "orchestrate exec 'say hi' --json",
    "--json status": "orchestrate status --json",
    "run add a flag -j 2": "orchestrate run 'add a flag' -j 2",
    "run Go --verify npm test": "orchestrate run Go --verify 'npm test'",
    "send lead use blue": "orchestrate send lead 'use blue'",
    "run Go --verfy x": "Did you mean --verify?",
    "exec Go --allowedTools Bash": "Did you mean --allow?",
    "run tasks.yaml": "orchestrate run --plan tasks.yaml",
    "run Go --effort hi": "--effort: 'hi' is not one of 'low'",
    "run Go --budget": "--budget DOLLARS",
    "send lead": "For example: orchestrate send lead",
    "task list 3ad8": "--run 3ad8",
    "status --run 3ad8": "orchestrate status RUN",
    "status": "orchestrate run",
    "'\x1b[2J x'": r"\x1b[2J",
}


def test_a_mistake_is_answered_with_what_to_type(user, monkeypatch):
    for typed, advice in MISTAKES.items():
        said = user(*shlex.split(typed), code=2).err
        assert advice in said
        assert "\x1b" not in said
    assert "Examples:" in user(code=2).out
    assert user("help", "run", code=0).out == user("run", "-h").out
    monkeypatch.setenv("ORCHESTRATE_BUDGET", "lots")
    assert "ORCHESTRATE_BUDGET" in user("run", "Go", code=2).err


def test_with_no_command_a_terminal_gets_a_chat(user):
    with on_screen(user, "--model", "haiku") as screen:
        screen.expect("/help", "haiku")


def test_what_is_completed(user):
    def offered(line):
        return [each.split("\t")[0] for each in user("complete", "--", *line.split(" "), code=0).out.splitlines()]

    assert offered("task show ") == []
    run_id = user.run(["api", {"id": "docs", "blockedBy": ["api"]}], script=team()).json["run_id"]

    expected = {
        "sta": ["status"],
        "ho": [],
        "task re": ["retry", "redo"],
        "run --verify-": ["--verify-timeout"],
        "run --backend ": ["task", "process", "tmux", "remote"],
        "run --output-format s": ["stream-json"],
        "run --model=op": ["--model=opus"],
        "run --model = op": ["opus"],
        "status ": [run_id],
        "exec --resume ": [run_id],
        "task retry ": ["api", "docs"],
        f"task add x --run {run_id} --blocked-by d": ["docs"],
        "send worker-1": ["worker-1"],
        "logs --agent worker-1": ["worker-1"],
        "exec --agent Ex": ["Explore"],
    }
    assert {line: offered(line) for line in expected} == expected
    user("complete", "--", "run", "--plan", "", code=3)


@pytest.mark.parametrize(
    ("shell", "commands"),
    [
        ("bash", 'COMP_WORDS=(orchestrate sta); COMP_CWORD=1; _orchestrate; echo "${COMPREPLY[@]}"'),
        ("fish", "complete -C 'orchestrate sta'"),
    ],
)
def test_a_shell_completes_with_its_script(user, tmp_path, shell, commands):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (program := tmp_path / "orchestrate").write_text(
        f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m orchestrate "$@"'
    )
    program.chmod(0o755)
    script = f"{user('completion', shell, code=0).out}\n{commands}"
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}

    assert subprocess.check_output([shell, "-c", script], env=environment, text=True).split()[0] == "status"


HEAVY = {"anthropic", "jinja2", "jsonschema", "prompt_toolkit", "pydantic", "tree_sitter", "yaml"}


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("main('--help')", {*HEAVY, "git", "msgspec", "rich", "trio"}),
        *(
            (f"main({name!r})", {*HEAVY, "regex", "wcmatch", "orchestrate.runtime", "orchestrate.policy.commands"})
            for name in ("status", "diff")
        ),
        ("main('report')", {*HEAVY, "orchestrate.runtime"} - {"jinja2"}),
        ("import orchestrate.runtime.lifecycle.launch", {*HEAVY, "rich", "typer"}),
    ],
)
def test_a_command_loads_only_what_it_needs(tmp_path, code, unwanted):
    program = f"""
import atexit, runpy, sys
atexit.register(lambda: print(*sys.modules))
def main(*arguments):
    sys.argv[1:] = arguments
    runpy.run_module("orchestrate", run_name="__main__")
{code}"""
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)

    assert "Traceback" not in ran.stderr
    assert "orchestrate.errors" in (loaded := set(ran.stdout.splitlines()[-1].split()))
    assert loaded & unwanted == set()
