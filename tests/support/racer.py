"""One of several processes that claim tasks, add some and mail each other at once. It sends back what it got."""

from pathlib import Path

import trio

from orchestrate.mailbox.mail import Mail, Message
from orchestrate.mailbox.mailbox import NamespaceMailbox
from orchestrate.store.namespace import FileNamespace
from orchestrate.store.outages import OutageRetry
from orchestrate.store.postgres.database import Database
from orchestrate.store.postgres.namespace import PostgresNamespace
from orchestrate.tasks import claims, planning
from orchestrate.tasks.board import FileBoard
from orchestrate.tasks.postgres_board import PostgresBoard
from orchestrate.tasks.task import TaskSpec

ADDED_EACH = 2


def open_store(where):
    """The board and the mailbox in a folder, or at a URL."""
    if isinstance(where, Path):
        return FileBoard(where / "tasks"), NamespaceMailbox(FileNamespace(where))
    namespace = PostgresNamespace(Database.at(where), "race", OutageRetry(0))
    return PostgresBoard(namespace), NamespaceMailbox(namespace)


def take_part(*arguments):
    trio.run(race, *arguments)


async def race(starter, where, me, racers, messages):
    board, mailbox = open_store(where)
    claimed, received = [], []

    async def work_off():
        while task := await board.claim_next(f"p{me}"):
            claimed.append(task.id)
            await board.commit(claims.complete, task)

    async def add():
        for _ in range(ADDED_EACH):
            await board.commit(planning.add, [TaskSpec(subject="Numbered by the board")])

    async def send():
        for number in range(messages):
            mail = Mail(id=f"{me}/{number}", sender=f"p{me}", body=Message("Hello"))
            await mailbox.send(f"p{(me + number) % racers}", mail)

    async def receive():
        while len(received) < messages:
            ids = [mail.id for mail in await mailbox.wait(f"p{me}", lambda _: True)]
            received.extend(ids)
            await mailbox.acknowledge(f"p{me}", ids)

    starter.send("ready")
    starter.recv()
    with trio.fail_after(200):
        async with trio.open_nursery() as nursery:
            for job in (work_off, add, send, receive):
                nursery.start_soon(job)
        await work_off()
    starter.send({"claimed": claimed, "received": received})
