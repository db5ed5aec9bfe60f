"""What the user is told while a run waits for its database, its git remote, or both."""

import trio

from orchestrate.store.outages import OutageError, OutageRetry


class Service:
    def __init__(self, name, patience):
        self.is_up = False
        self._name, self._patience = name, patience

    async def use(self):
        await self._patience.wait_out(self._name, self._attempt)

    async def _attempt(self):
        if not self.is_up:
            raise OutageError(f"No {self._name}.")


async def test_outages_that_overlap_are_each_announced_and_so_is_each_end(autojump_clock):
    said = []
    patience = OutageRetry(announce=said.append)
    remote, database = Service("git remote", patience), Service("database", patience)

    async with trio.open_nursery() as nursery:
        for service in (remote, remote, database, database):
            nursery.start_soon(service.use)
            await trio.sleep(10)
        database.is_up = True
        await trio.sleep(10)
        remote.is_up = True

    assert said == [
        "No git remote. Waiting for it.",
        "No database. Waiting for it.",
        "The database is back. Still waiting for the git remote.",
        "The git remote is back.",
    ]


async def test_nothing_is_called_back_while_a_task_still_waits_for_it(autojump_clock):
    said = []
    patience = OutageRetry(announce=said.append)
    push, fetch = Service("git remote", patience), Service("git remote", patience)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(push.use)
        nursery.start_soon(fetch.use)
        await trio.sleep(10)
        fetch.is_up = True
        await trio.sleep(10)
        assert said == ["No git remote. Waiting for it."]
        push.is_up = True

    assert said[1:] == ["The git remote is back."]


async def test_an_outage_whose_waiter_was_cancelled_ends_with_the_next_answer(autojump_clock):
    said = []
    database = Service("database", OutageRetry(announce=said.append))

    for is_up in (False, True, False):
        database.is_up = is_up
        with trio.move_on_after(10):
            await database.use()

    assert said == ["No database. Waiting for it.", "The database is back.", "No database. Waiting for it."]
