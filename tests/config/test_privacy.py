"""No other user can read what is stored, whatever the umask and the mode of the home."""

import json
import os
import stat
from pathlib import Path

import pytest

from tests.support.repos import write_files
from tests.support.scripts import call, steps


@pytest.fixture(params=[".orchestrate", "shared"])
def home(request, user, monkeypatch):
    user.home = Path.home() / request.param
    user.home.mkdir(exist_ok=True)
    user.home.chmod(0o755)
    monkeypatch.setenv("ORCHESTRATE_HOME", str(user.home))
    before = os.umask(0)
    yield user.home
    os.umask(before)


def open_to_others(path):
    if not path.stat().st_mode & 0o077:
        return []
    if path.is_dir():
        return [found for child in path.iterdir() for found in open_to_others(child)]
    return [] if path.name == ".gitignore" else [path]


def store_one_of_each(user):
    jobs = Path.home() / "jobs.jsonl"
    jobs.write_text(json.dumps({"id": "a", "prompt": "Go"}))
    note = call("Memory", name="fact", description="A fact", content="Secret")
    user("batch", jobs, "--permission-mode", "bypassPermissions", script=steps(note), code=0)
    user("report", code=0)
    write_files(user.repo, {".claude/settings.json": json.dumps({"permissions": {"allow": ["Bash(ls)"]}})})
    user("trust", code=0)
    assert {"runs", "batches", "reports", "memory", "trust.json"} <= {each.name for each in user.home.iterdir()}


def test_all_that_is_stored_is_private_and_so_is_what_was_left_open_before(user, home):
    store_one_of_each(user)
    assert open_to_others(home) == []

    for path in (home, *home.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    user("status", code=0)
    assert open_to_others(home) == []


@pytest.mark.slow
@pytest.mark.parametrize("home", ["shared"], indirect=True)
def test_what_else_is_in_a_chosen_folder_stays_as_it_is(user, home):
    theirs = {f"{folder}/theirs.txt": "" for folder in ("runs", "reports", "batches", "memory")}
    write_files(home, theirs)

    store_one_of_each(user)

    assert stat.S_IMODE(home.stat().st_mode) == 0o755
    assert set(open_to_others(home)) == {home / name for name in theirs}
