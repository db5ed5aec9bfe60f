"""PostgreSQL beside the file store, with every write synced and fenced."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import TypeVar

import msgspec
import trio

from benchmarks.bench import Bench, Figure, require
from benchmarks.runners import OURS
from benchmarks.stores import Opener, Store, on_files, on_postgres, side_by_side
from orchestrate.budget import rules
from orchestrate.mailbox.mail import Mail, Message
from orchestrate.runs import roster
from orchestrate.tasks import claims, planning
from orchestrate.tasks.task import TaskSpec
from orchestrate.text import plural

T = TypeVar("T")

_FILES = "files"
_TEXT = Message("Hello. " * 30)


def throughput(bench: Bench) -> list[Figure]:
    number, figures = bench.size(1600, 16), []
    for what, measure in (("Claims with their completions", _claims_per_second), ("Messages", _messages_per_second)):
        for processes in bench.size((1, 4, 16), (1, 4)):
            title = f"PostgreSQL: {what}, {processes} {'process' if processes == 1 else 'processes'}"
            figures.append(_on_both(bench, title, "/s", partial(measure, processes, number)))
    waking = partial(_milliseconds_to_wake, bench.size(200, 3))
    return [*figures, _on_both(bench, "PostgreSQL: Mail to a sleeping process, from send to read", "ms", waking)]


def large_documents(bench: Bench) -> list[Figure]:
    """The two documents that grow with the number of agents, with one writer and no reader."""
    figures, updates = [], bench.size(40, 2)
    for agents in bench.size((100, 1000, 10_000), (3,)):
        members = {member.name: member for member in map(_member, range(agents))}
        for name, value, change in (
            ("roster", roster.Roster(members), _change_roster),
            ("account", rules.Account(open=tuple(map(_call, range(agents)))), _change_account),
        ):
            size = len(msgspec.json.encode(value)) / 1000
            title = f"PostgreSQL: One write of the {name} of {plural(agents, 'agent')} ({size:,.0f} KB)"
            figures.append(_on_both(bench, title, "ms", partial(_milliseconds_to_update, value, change, updates)))
    return figures


def _on_both(bench: Bench, title: str, unit: str, measure: Callable[[Opener], float]) -> Figure:
    assert bench.store_url
    with on_postgres(bench.store_url) as postgres, on_files(bench.folder) as files:
        return Figure(title, unit, {OURS: measure(postgres), _FILES: measure(files)}, _FILES)


def _claims_per_second(processes: int, number: int, open_store: Opener) -> float:
    async def work_off(agent: str, store: Store) -> list[str]:
        claimed = []
        while task := await store.board.claim_next(agent):
            claimed.append(task.id)
            await store.board.commit(claims.complete, task)
        return claimed

    ids = [f"t{each}" for each in range(number)]
    trio.run(open_store().board.commit, planning.add, [TaskSpec(id=each, subject="Do it") for each in ids])
    claimed, seconds = side_by_side(open_store, [partial(work_off, f"agent-{each}") for each in range(processes)])
    require(Counter(each for own in claimed for each in own) == Counter(ids), "Not every task was claimed once.")
    require(trio.run(open_store().board.read).counts["completed"] == number, "Not every task was completed.")
    return number / seconds


def _messages_per_second(processes: int, number: int, open_store: Opener) -> float:
    """Each process writes to every inbox in turn, while it reads and acknowledges its own."""
    agents, each_sends = [f"agent-{each}" for each in range(processes)], number // processes

    def mail_of(sender: int) -> list[tuple[str, str]]:
        return [(agents[(sender + index) % processes], f"{sender}/{index}") for index in range(each_sends)]

    async def send(me: int, store: Store) -> None:
        for recipient, mail_id in mail_of(me):
            await store.mailbox.send(recipient, Mail(id=mail_id, sender=agents[me], body=_TEXT))

    async def correspond(me: int, store: Store) -> list[tuple[str, str]]:
        received: list[str] = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send, me, store)
            while len(received) < each_sends:
                received += (mail.id for mail in await _take_mail(store, agents[me]))
        return [(agents[me], mail_id) for mail_id in received]

    received, seconds = side_by_side(open_store, [partial(correspond, me) for me in range(processes)])
    sent = Counter(each for sender in range(processes) for each in mail_of(sender))
    require(Counter(each for own in received for each in own) == sent, "Not every message was delivered once.")
    require(not any(trio.run(open_store().mailbox.unread, agent) for agent in agents), "Some mail was left over.")
    return sent.total() / seconds


def _milliseconds_to_wake(number: int, open_store: Opener) -> float:
    async def send(store: Store) -> list[float]:
        for index in range(number):
            await trio.sleep(0.02)  # So that the reader is asleep.
            await store.mailbox.send("reader", Mail(id=str(index), sender="writer", body=_TEXT))
        return []

    async def read(store: Store) -> list[float]:
        delays: list[float] = []
        while len(delays) < number:
            unread = await store.mailbox.wait("reader", lambda _: True)
            delays += (time.time() - mail.sent_at for mail in unread)
            await store.mailbox.acknowledge("reader", [mail.id for mail in unread])
        return delays

    (_, delays), _ = side_by_side(open_store, [send, read])
    return 1000 * median(delays)


def _milliseconds_to_update(value: T, change: Callable[[int, T], T], updates: int, open_store: Opener) -> float:
    async def update() -> float:
        document, times = open_store().namespace.document("large", type(value)()), []
        await document.update(lambda _: value)
        expected = value
        for number in range(updates):
            began = time.perf_counter()
            await document.update(partial(change, number))
            times.append(time.perf_counter() - began)
            expected = change(number, expected)
        require(await open_store().namespace.document("large", type(value)()).read() == expected, "A write was lost.")
        return 1000 * median(times)

    return trio.run(update)


async def _take_mail(store: Store, agent: str) -> list[Mail]:
    unread = list(await store.mailbox.wait(agent, lambda _: True))
    await store.mailbox.acknowledge(agent, [mail.id for mail in unread])
    return unread


def _member(number: int) -> roster.Member:
    name = f"worker-{number}"
    return roster.Member(
        name=name,
        kind="teammate",
        pooled=True,
        slot=number,
        state="working",
        phase="present",
        pid=10_000 + number,
        worktree=f"/home/swarm/workers/run/worktrees/{name}",
        task=f"task-{number}",
    )


def _call(number: int) -> rules.Call:
    return rules.Call(
        id=f"{number:016x}",
        run="run",
        agent=f"worker-{number}",
        input_usd=0.25,
        usd_per_token=0.000015,
        max_tokens=32_000,
        min_tokens=1000,
    )


def _change_roster(number: int, members: roster.Roster) -> roster.Roster:
    return roster.amend(members, "worker-0", task=f"next-{number}")


def _change_account(number: int, account: rules.Account) -> rules.Account:
    """A reservation and its settlement, in turn."""
    call = _call(-1)
    return rules.settle(account, call.id, 0.5, 0.0) if number % 2 else rules.reserve(account, call, None)
