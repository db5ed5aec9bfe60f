"""The user's tags and branches on workers, which get none of the user's commits beyond the run's history."""

import pytest

from tests.support.repos import commit, git
from tests.support.scripts import bash, team


@pytest.mark.slow
def test_a_worker_has_the_users_tags_and_branches_and_the_remote_gets_no_private_commit(user, cluster):
    git(user.repo, "branch", "-M", "main")
    git(user.repo, "tag", "-am", "First", "v1.0")
    git(user.repo, "update-ref", "refs/remotes/origin/main", fork := git(user.repo, "rev-parse", "HEAD"))
    commit(user.repo, {"private": "not for the remote"})
    git(user.repo, "tag", "-am", "Private", "v2.0")
    git(user.repo, "switch", "-qc", "feature", fork)
    commit(user.repo, {"feature": "x"})
    cluster.worker("w", "--allow", "Bash")
    look = "(git describe --abbrev=0; git merge-base HEAD main; git rev-parse origin/main; git tag) > seen"

    ran = user.run(["a"], *cluster.flags, "--allow", "Bash", script=team({"a": [bash(look)]}))

    assert user.requests(task="a")[0].headers["machine"] == "w"
    assert user.show(ran.json["branch"], "seen").split() == ["v1.0", fork, fork, "v1.0"]
    assert git(user.repo, "rev-parse", "main") not in git(
        cluster.remote, "cat-file", "--batch-all-objects", "--batch-check"
    )
