"""Resuming a run after its user has changed something: the branch, the disk or the schema."""

import json

import pytest

from orchestrate.errors import OrchestrateError
from orchestrate.runtime.landing import queue
from orchestrate.worktrees.merge.queue import MergeQueue
from tests.support.repos import commit, files_on, git
from tests.support.scripts import call, steps


def commit_to(user, branch, files):
    git(user.repo, "switch", "-q", branch)
    commit(user.repo, files)
    git(user.repo, "switch", "-q", "-")


def schema(key):
    return json.dumps({"type": "object", "properties": {key: {"type": "integer"}}, "required": [key]})


def test_a_run_whose_commits_are_gone_is_refused(user):
    branch = user.run(["a"]).json["branch"]
    user("clean", code=0)
    git(user.repo, "branch", "-D", branch)
    git(user.repo, "gc", "-q", "--prune=now")

    assert "are gone" in user("resume", code=2).err
    assert user("status", "--json").json["state"] == "completed"


@pytest.mark.slow
def test_commits_on_the_branch_are_taken_up_once_they_pass_and_have_all_that_landed(user):
    branch = user.run(["a"], "--verify", "test ! -e bad.txt").json["branch"]
    user("task", "add", "Do b", "--id", "b", code=0)
    calls = len(user.server.requests)

    commit_to(user, branch, {"bad.txt": ""})
    assert "--verify fails" in user("resume", code=2).err
    assert len(user.server.requests) == calls

    git(user.repo, "branch", "-f", branch, f"{branch}^")
    commit_to(user, branch, {"fix.txt": ""})
    assert "1 of 2 tasks landed" in user("resume", code=0).err
    assert set(files_on(user.repo, branch)) == {"README.md", "a.txt", "b.txt", "fix.txt"}


@pytest.mark.parametrize(
    ("owner", "step", "starts"), [(MergeQueue, "land", 2), (queue._Landing, "_record", 1)], ids=["waiting", "landed"]
)
def test_a_submission_that_clean_deleted_costs_no_attempt(user, monkeypatch, owner, step, starts):
    async def cut_off(*_):
        raise OrchestrateError("Cut off.")

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, cut_off)
        assert user.run(["a"], "--attempts", 1, code=1).tasks["a"]["status"] == "landing"
    user("clean", "--force", code=0)

    ran = user("resume", "--json", code=0)

    assert "under way: a" in ran.err
    assert (ran.tasks["a"]["attempts"], "a.txt" in user.landed(ran)) == (1, True)
    assert sum(request.turn == 0 for request in user.server.requests) == starts


def test_a_structured_result_stands_until_the_schema_changes(user):
    user.execute(steps(call("StructuredOutput", a=1), call("StructuredOutput", b=2)), "--json-schema", schema("a"))

    assert user("resume", "--json", code=0).json["structured_output"] == {"a": 1}
    assert len(user.server.requests) == 1
    assert user("exec", "--resume", "--json-schema", schema("b"), code=0).json == {"b": 2}
