"""The default limits hold for agents on other machines."""

from tests.runs.test_limits import breeds, set_price, spends
from tests.support.sizes import only_in_full


@only_in_full
def test_workers_stop_at_the_limit_on_spending(user, cluster):
    set_price(user, 10_000)
    cluster.worker("w")

    ran = user.run("a", *cluster.flags, script=spends(30, replies=3), code=3)

    assert (ran.json["cause"], len(user.server.requests)) == ("budget", 2)


@only_in_full
def test_workers_stop_at_the_limit_on_new_tasks(user, cluster):
    cluster.worker("w")

    ran = user.run("t", *cluster.flags, "--max-new-tasks", 3, script=breeds, code=3)

    assert (ran.json["cause"], len(ran.tasks)) == ("max_new_tasks", 1 + 3)
    assert len(user("resume", "--json", *cluster.store, code=3).tasks) == 1 + 3 + 3
