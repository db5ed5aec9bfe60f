"""`apply` in a clone on another machine."""

from tests.support.repos import commit, git
from tests.support.sizes import only_in_full


@only_in_full
def test_the_merge_is_checked_there(user, cluster):
    first, second = cluster.machine("first"), cluster.machine("second")
    check = "test ! -e a.txt -o ! -e clash"
    first("run", "--plan", user.plan(["a"]), "--remote", "origin", "--verify", check, code=0)
    commit(second.repo, {"clash": ""})

    assert "It passes on your branch alone" in " ".join(second("apply", code=1).err.split())

    git(second.repo, "mv", "clash", "harmless")
    commit(second.repo, {})
    assert second("apply", "--json", code=0).json["checked"] == [check]
    assert (second.repo / "a.txt").exists()
