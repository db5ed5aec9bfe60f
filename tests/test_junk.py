"""Sound settings and batch files with one value spoilt. Plans and agent files have such tests beside their others."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrate.batch.file import read_batch
from orchestrate.config.settings_file import load_catalogue, read_settings_file
from orchestrate.config.validation import TOOL_NAMES
from orchestrate.errors import UsageError
from orchestrate.policy.path_patterns import Anchors
from tests.support.sizes import size

HOOKS = [
    {"type": "command", "command": "true", "timeout": 5, "if": "Bash(git *)"},
    {"type": "http", "url": "http://127.0.0.1:9/", "headers": {"a": "b"}},
    {"type": "prompt", "prompt": "Is it safe?", "model": "haiku"},
]
SETTINGS = {
    "model": "opus",
    "budget": 2.5,
    "models": {"mine": {"input": 1, "output": 2}},
    "permissions": {
        "allow": ["Bash(git *)"],
        "deny": ["Read(.env)"],
        "additionalDirectories": ["~/notes"],
        "defaultMode": "plan",
    },
    "hooks": {"PreToolUse": [{"matcher": "Bash|Edit", "hooks": HOOKS}]},
    "sandbox": {
        "enabled": True,
        "excludedCommands": ["docker"],
        "network": {"allowedDomains": ["example.com"]},
        "filesystem": {"denyRead": ["~/private"], "allowWrite": ["out"]},
    },
}
JOB = {"id": "a", "prompt": "Go", "cwd": "src", "model": "opus", "agent": "Explore", "isolation": "worktree"}

OPENINGS = ["", "Bash(", "Read(", "Edit(", "WebFetch(domain:", "Agent(", "mcp__", "http://", "~"]
PIECES = [*"()[]{}*?\\/.,:|$'\" \n\0~!é", "**", "a", "{1..9}", "a" * 300, "\ud800"]
TEXTS = st.builds(
    lambda opening, pieces: opening + "".join(pieces) + ")" * ("(" in opening),
    st.sampled_from(OPENINGS),
    st.lists(st.sampled_from(PIECES), max_size=6),
)
JUNK = TEXTS | st.sampled_from([None, True, 0, -1, 10**30, 1e308, float("nan"), [], {}, [[]], [None], {"": {}}])


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[step], (*path, step))


def spoilt(sound):
    def spoil(path, junk):
        holder = whole = {"file": copy.deepcopy(sound)}
        *steps, last = "file", *path
        for step in steps:
            holder = holder[step]
        holder[last] = junk
        return json.dumps(whole["file"])

    return st.builds(spoil, st.sampled_from(list(places(sound))), JUNK)


def read_settings(path):
    for is_ours in (False, True):
        read_settings_file(path, Anchors(*[path.parent] * 4), TOOL_NAMES, is_ours=is_ours)
    load_catalogue(path.parent)


def read_jobs(path):
    read_batch(path, path.parent)


@pytest.mark.parametrize(("read", "sound"), [(read_settings, SETTINGS), (read_jobs, JOB)])
def test_junk_is_read_or_refused_by_the_name_of_the_file(tmp_path, read, sound):
    (path := tmp_path / "settings.json").write_text(json.dumps(sound))
    read(path)

    @settings(max_examples=size(quick=60, full=500))
    @given(spoilt(sound))
    def check(text):
        path.write_text(text)
        try:
            read(path)
        except UsageError as error:
            assert str(path) in str(error)  # noqa: PT017 (not every change is a fault)

    check()
