"""`make failover` runs these at full size. See docs/design/reliability.md."""

from concurrent.futures import Future
from dataclasses import dataclass
from threading import Event, Thread

import pytest
import trio

from tests.cluster.failover import Failover, Signals
from tests.cluster.spending import spend_the_budget
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy, proxy_to
from tests.support.scripts import PATIENCE
from tests.support.sizes import only_in_full


@pytest.fixture
def own_postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def store_url(own_postgres):
    return own_postgres.url


@pytest.fixture
def proxy(store_url):
    """It serves from a thread of its own."""
    started, is_over = Future(), Event()

    async def serve():
        async with proxy_to(store_url) as proxy:
            started.set_result(proxy)
            await trio.to_thread.run_sync(is_over.wait)

    (thread := Thread(target=trio.run, args=[serve])).start()
    yield started.result(PATIENCE)
    is_over.set()
    thread.join()


@dataclass
class SignalsWithNoWarning(Signals):
    """The woken worker does not hear that it has lost its leases. So it tries to write, and only fencing stops it."""

    proxy: Proxy

    def lose_worker(self, machine, process):
        super().lose_worker(machine, process)
        self.proxy.deafen()


@only_in_full
def test_a_run_outlives_its_workers_its_driver_and_its_database(cluster, own_postgres, proxy):
    cluster.machine("w2").environment["ORCHESTRATE_STORE"] = proxy.url

    Failover(cluster, own_postgres, SignalsWithNoWarning(proxy), tasks=100).play()


@only_in_full
def test_a_tight_budget_holds_across_workers_and_the_loss_of_one(cluster):
    spend_the_budget(cluster, Signals())
