"""The mailbox and the board on their own, with every write synced to the disk."""

import multiprocessing
import time
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

import trio

from benchmarks.bench import Bench, Figure
from benchmarks.runners import OURS
from orchestrate.budget.rules import Account
from orchestrate.mailbox.mail import Mail, Message
from orchestrate.mailbox.mailbox import NamespaceMailbox
from orchestrate.store.document import FileDocument
from orchestrate.store.log import FileLog
from orchestrate.store.namespace import FileNamespace
from orchestrate.tasks import claims, planning
from orchestrate.tasks.board import FileBoard
from orchestrate.tasks.task import TaskSpec


def mail_latency(bench: Bench) -> list[Figure]:
    ours, theirs = multiprocessing.Pipe()
    number, delays = bench.size(200, 3), []
    reader = multiprocessing.get_context("fork").Process(target=trio.run, args=(_read, bench.folder, number, theirs))
    reader.start()
    theirs.close()

    async def send() -> None:
        mailbox = NamespaceMailbox(FileNamespace(bench.folder))
        for index in range(number):
            await trio.sleep(0.01)  # So that the reader is asleep.
            await mailbox.send("reader", Mail(id=str(index), sender="writer", body=Message("Hello. " * 30)))
            delays.append(await trio.to_thread.run_sync(ours.recv))

    trio.run(send)
    reader.join()
    return [Figure("Mail between processes, from send to read", "ms", {OURS: 1000 * median(delays)})]


def claims_on_large_board(bench: Bench) -> list[Figure]:
    large, small = bench.size((10_000, 100), (8, 4))
    costs = {size: trio.run(_claim_and_complete, bench.folder / str(size), size, small // 2) for size in (large, small)}
    values = {OURS: costs[large], f"a board of {small}": costs[small]}
    return [Figure(f"Claim and complete on a board of {large:,} tasks", "ms", values, f"a board of {small}")]


def writes_of_a_turn(bench: Bench) -> list[Figure]:
    """What being durable costs: a reservation, a charge, a settlement, the reply and the tool's result."""
    account, log = FileDocument(bench.folder / "account.json", Account()), FileLog(bench.folder / "log.jsonl", str)
    number = bench.size(200, 2)

    async def write() -> None:
        for _ in range(number):
            for size in (200, 500, 2500):
                await log.append("x" * size)
            for _ in ("reserve", "settle"):
                await account.update(lambda old: Account(calls=old.calls + 1))

    began = time.process_time()
    trio.run(write)
    return [
        Figure(
            "The five synced writes of a turn, alone: CPU", "ms", {OURS: 1000 * (time.process_time() - began) / number}
        )
    ]


async def _read(folder: Path, number: int, delays: Connection) -> None:
    mailbox = NamespaceMailbox(FileNamespace(folder))
    for _ in range(number):
        (mail,) = await mailbox.wait("reader", lambda _: True)
        delay = time.time() - mail.sent_at
        await mailbox.acknowledge("reader", [mail.id])
        delays.send(delay)


async def _claim_and_complete(folder: Path, size: int, number: int) -> float:
    """Each task of the second half waits for one of the first."""
    board, half, times = FileBoard(folder / "tasks"), size // 2, []
    specs = [TaskSpec(id=f"t{n}", subject="Do it", blocked_by=(f"t{n - half}",) * (n >= half)) for n in range(size)]
    await board.commit(planning.add, specs)
    for _ in range(number):
        began = time.perf_counter()
        task = await board.claim_next("worker")
        assert task
        await board.commit(claims.complete, task)
        times.append(time.perf_counter() - began)
    return 1000 * median(times)
