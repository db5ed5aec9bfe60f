"""Stands in for a user who answers questions from another terminal."""

import threading
from contextlib import contextmanager

import trio

from orchestrate.runs import approvals
from orchestrate.runs.home import Home
from tests.support.user import eventually


@contextmanager
def answering(user, *answers):
    """Answers the run's questions in order from another thread, and yields them."""
    asked = []

    async def answer_next(given):
        if not list(user.home.glob("runs/*/run.json")):
            return False
        store = await Home(user.home).find(None, user.cwd)
        for question in (await approvals.pending(store))[:1]:
            asked.append(question)
            await approvals.answer(store, question, given)
            return True
        return False

    thread = threading.Thread(target=lambda: [eventually(lambda a=a: trio.run(answer_next, a)) for a in answers])
    thread.start()
    yield asked
    thread.join()
