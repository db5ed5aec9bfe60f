import trio
import trio.testing

from orchestrate.models.messages import ToolResult, ToolUse
from orchestrate.tools.executor import open_executor
from orchestrate.tools.toolbox import Outcome, Scheduling


class Calls:
    """Each call takes the number of seconds in its input. Those named Read may run together."""

    def __init__(self):
        self.started, self.recorded = {}, []

    def open(self):
        return open_executor(self.run, lambda call: Scheduling.READ if call.name == "Read" else Scheduling.ALONE)

    async def run(self, call):
        self.started[call.id] = trio.current_time()
        await trio.sleep(call.input["seconds"])
        return Outcome(ToolResult(call.id, "ok"))

    async def record(self, call, _outcome):
        self.recorded.append(call.id)


def use(name, call_id, seconds=1):
    return ToolUse(call_id, name, {"seconds": seconds})


async def test_reads_run_together_and_other_calls_alone_with_results_in_order(autojump_clock):
    calls = Calls()
    reply = [use("Read", "slow", 3), use("Read", "fast"), use("Write", "w1"), use("Write", "w2"), use("Read", "last")]

    async with calls.open() as executor:
        await executor.run_all(reply, {}, calls.record)

    assert calls.started == {"slow": 0, "fast": 0, "w1": 3, "w2": 4, "last": 5}
    assert calls.recorded == ["slow", "fast", "w1", "w2", "last"]


async def test_ten_at_most_run_together(autojump_clock):
    calls = Calls()

    async with calls.open() as executor:
        await executor.run_all([use("Read", str(number)) for number in range(12)], {}, calls.record)

    assert sorted(calls.started.values()) == [0] * 10 + [1] * 2


async def test_only_reads_ahead_of_every_write_start_while_the_reply_streams(autojump_clock):
    calls = Calls()

    async with calls.open() as executor:
        for call in (use("Read", "early"), use("Write", "write"), use("Read", "late")):
            executor.call_streamed(call)
        await trio.testing.wait_all_tasks_blocked()

    assert list(calls.started) == ["early"]
