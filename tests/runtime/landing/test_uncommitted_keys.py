"""A snapshot of the user's uncommitted files is screened as a submission is."""

import subprocess

import pytest

from tests.support.repos import commit, git, write_files
from tests.support.scripts import bash, call, create, reacts, spawn, team, write

TOKEN = "ghp_" + "s3cret" * 6
KEYS = {".env": "PASSWORD=s3cret\n", "keys/id_rsa": "s3cret\n", "config.py": f"TOKEN = '{TOKEN}'\n\n\n\nDEBUG = 0\n"}


@pytest.fixture(autouse=True)
def project(user):
    commit(user.repo, {"config.py": "TOKEN = None\n\n\n\nDEBUG = 0\n"})
    write_files(user.repo, {**KEYS, "draft.txt": "draft\n"})


def check_no_repository_has_keys(user):
    for git_dir in (user.repo / ".git", *user.home.glob("runs/*/repo.git")):
        everything = subprocess.check_output(
            ["git", "--git-dir", git_dir, "cat-file", "--batch-all-objects", "--batch"]
        )
        assert b"draft" in everything
        assert b"s3cret" not in everything


def test_include_dirty_leaves_keys_and_huge_files_out_and_says_so(user):
    write_files(user.repo, {"dump.bin": bytes(11 * 2**20)})

    ran = user.run(["a"], "--include-dirty", script=team())

    assert user.landed(ran) == {"README.md", "config.py", "draft.txt", "a.txt"}
    assert all(name in ran.err for name in (*KEYS, "dump.bin"))
    check_no_repository_has_keys(user)
    user("apply", code=0)
    assert {name: (user.repo / name).read_text() for name in KEYS} == KEYS


@pytest.mark.slow
def test_a_teams_work_merges_back_around_what_was_left_out(user):
    edit = bash("sed -i.old 's/DEBUG = 0/DEBUG = 1/' config.py && rm config.py.old")
    start = [call("TeamCreate", team_name="crew"), create("a"), spawn("ann")]
    main = reacts(start, "Waiting.", drained=call("Merge", agent="crew"))

    user.execute(team(main=main, a=reacts(Your_task=edit), ann=[]))

    assert "look like keys" in user.requests(agent="main")[1].results[0].text
    merged = {**KEYS, "config.py": KEYS["config.py"].replace("= 0", "= 1")}
    assert {name: (user.repo / name).read_text() for name in KEYS} == merged
    check_no_repository_has_keys(user)


@pytest.mark.slow
def test_a_subagent_that_writes_a_file_of_the_same_name_does_not_replace_the_users(user):
    main = [spawn("helper", isolation="worktree")]

    user.execute(team(main=main, helper=[write("keys/id_rsa", "made up\n")]))

    assert (user.repo / "keys/id_rsa").read_text() == KEYS["keys/id_rsa"]
    assert "helper" in git(user.repo, "branch")
    check_no_repository_has_keys(user)
