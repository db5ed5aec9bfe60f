"""What the stateful tests share. Each handle on the files stands for a process, and replacing one for a crash."""

import shutil
import sys
import tempfile
from pathlib import Path

import trio
import trio.testing
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

PROCESSES = 3
a_process = st.integers(0, PROCESSES - 1)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp()).resolve()

    def teardown(self):
        if isinstance(failure := sys.exception(), AssertionError):
            self.failures.append(failure)
        shutil.rmtree(self.folder)

    @classmethod
    def check(cls, *, examples, steps):
        """A race need not show twice, so nothing is shrunk, and a failure counts even if its replay passes."""
        limits = settings(
            max_examples=examples, stateful_step_count=steps, phases=[Phase.generate], report_multiple_bugs=False
        )
        failures = []
        try:
            run_state_machine_as_test(type(cls.__name__, (cls,), {"failures": failures}), settings=limits)
        except Flaky:
            if failures:
                raise failures[0] from None
            raise


def at_once(*jobs):
    """Run async functions side by side, and return their results."""
    results = [None] * len(jobs)

    async def run(index):
        results[index] = await jobs[index]()

    async def run_all():
        async with trio.open_nursery() as nursery:
            for index in range(len(jobs)):
                nursery.start_soon(run, index)

    trio.run(run_all)
    return results


def break_the_file_lock(monkeypatch):
    """Every process gets the lock at once. Writes are held up a moment, so that the race which follows is certain."""
    run_sync = trio.to_thread.run_sync

    async def after_the_others_have_read(*arguments):
        await trio.testing.wait_all_tasks_blocked()
        return await run_sync(*arguments)

    monkeypatch.setattr("filelock.lock_descriptor", lambda *_, **__: True)
    monkeypatch.setattr(trio.to_thread, "run_sync", after_the_others_have_read)
