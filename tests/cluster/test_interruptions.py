"""What is under way when the database goes, or when the run changes hands."""

import threading

from orchestrate.budget import account
from tests.support.scripts import team, write
from tests.support.sizes import only_in_full


def test_a_call_that_ends_in_a_long_outage_is_charged_and_not_written_off(user, postgres, store_url, monkeypatch):
    monkeypatch.setattr(account, "SETTLE_SECONDS", 0.05)
    database = store_url.rpartition("/")[2]
    comes_back = threading.Timer(0.5, postgres.sql, [f"ALTER DATABASE {database} CONNECTION LIMIT -1"])

    def script(_request):
        postgres.sql(
            f"ALTER DATABASE {database} CONNECTION LIMIT 0",
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{database}'",
        )
        comes_back.start()
        return "Done."

    ran = user("exec", "Go", "--store", store_url, script=script, code=0)

    assert "The database is back." in ran.err
    status = user("status", "--json", "--store", store_url).json
    assert status["total_cost_usd"] > 0
    assert not any(status["unconfirmed"].values())


@only_in_full
def test_an_agents_own_process_stops_with_the_execution_that_started_it(user, postgres, store_url):
    """One that is still starting at a takeover has no lease yet that could be revoked."""

    def end_only_the_drivers_lease(_request):
        postgres.sql("DELETE FROM orchestrate.leases WHERE name = 'runtime'", url=store_url)
        return write("stale.txt")

    script = team({"a": [end_only_the_drivers_lease]})
    ran = user("run", "--plan", user.plan(["a"]), "--store", store_url, "--backend", "process", script=script, code=3)

    assert "has taken over" in ran.err
    assert len(user.requests(task="a")) == 1
    assert not list(user.home.rglob("stale.txt"))
