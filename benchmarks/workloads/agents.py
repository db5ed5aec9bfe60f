"""One process with one long conversation, or with many agents."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import Bench, Figure, Program, require
from benchmarks.runners import FLOOR, OURS, Runner
from orchestrate.testing import Reply, Request, ToolCall
from orchestrate.testing.script import Step

PROMPT = "You are the first agent of a benchmark."
_MEASURED_TURNS = 200


class _Cost(NamedTuple):
    cpu: float
    megabytes: float
    seconds: float


def turns(bench: Bench) -> list[Figure]:
    number = bench.size(200, 3)
    project = bench.project(f"{turn}.txt" for turn in range(number))
    values = bench.each(lambda runner: _cpu_per_turn(bench, runner, project, number))
    return [Figure(f"{number} turns, each reading 2 KB: CPU per turn", "ms", values, "peers")]


def long_conversation(bench: Bench) -> list[Figure]:
    """The floor's growth is what the bytes cost."""
    number, short = bench.size((2000, 200), (4, 2))
    project = bench.project(f"{turn}.txt" for turn in range(number))
    late, early = (
        {name: _cpu_per_turn(bench, bench.runner(name), project, length) for name in (OURS, FLOOR)}
        for length in (number, short)
    )
    growth = {name: late[name] - early[name] for name in late}
    return [
        Figure(f"Growth in CPU per turn, from the first {short} turns to the last of {number:,}", "ms", growth, FLOOR)
    ]


def subagents(bench: Bench) -> list[Figure]:
    agents, replies = bench.size((200, 10), (3, 2))
    project = bench.project(f"{turn}.txt" for turn in range(replies))
    costs = bench.each(lambda runner: _fan_out(bench, runner, project, agents, replies))
    title = f"{agents} subagents, {replies} turns each, 200 ms per reply"
    return [
        Figure(f"{title}: CPU", "s", _field(costs, "cpu"), "peers"),
        Figure(f"{title}: peak memory", "MB", _field(costs, "megabytes"), "peers"),
        Figure(f"{title}: wall time", "s", _field(costs, "seconds"), "peers"),
    ]


def thousand_agents(bench: Bench) -> list[Figure]:
    agents = bench.size(1000, 3)
    cost = _fan_out(bench, bench.runner(OURS), bench.project(("0.txt", "1.txt")), agents, 3, all_at_once=True)
    title = f"{agents:,} agents at once in one process, 3 turns each"
    return [
        Figure(f"{title}: peak memory", "MB", {OURS: cost.megabytes}),
        Figure(f"{title}: CPU", "s", {OURS: cost.cpu}),
    ]


def idle_teammates(bench: Bench) -> list[Figure]:
    teammates, settling, seconds = bench.size((100, 5, 10), (2, 0, 0.1))
    greeted, shares = [], []

    def script(request: Request, program: Program) -> Step:
        if not _is_first_agent(request):
            greeted.append(True)
            return "Ready."
        if (results := _results_in(request)) == 0:
            return ToolCall("TeamCreate", {"team_name": "idlers"})
        if results == 1:
            return [ToolCall("Agent", {"name": f"idler-{n}", "prompt": "Wait."}) for n in range(teammates)]
        if not shares:
            _wait_until_there_are(teammates, greeted)
            time.sleep(settling)
            before = program.cpu_seconds()
            time.sleep(seconds)
            shares.append(100 * (program.cpu_seconds() - before) / seconds)
        return "Done."

    bench.run([*bench.runner(OURS).command(PROMPT), "--idle-timeout=900"], bench.project(), script)
    require(len(greeted) == teammates, f"{len(greeted)} of {teammates} teammates started")
    return [Figure(f"{teammates} idle teammates", "% of a core", {OURS: shares[0]})]


def _cpu_per_turn(bench: Bench, runner: Runner, project: Path, number: int) -> float:
    """In milliseconds, over the last turns. It is sampled between requests, so starting and ending are left out."""
    first, samples = max(0, number - _MEASURED_TURNS), {}

    def script(request: Request, program: Program) -> Step:
        turn = _results_in(request)
        require(not turn or f"A line of {turn - 1}.txt".encode() in request.raw, "a file was not read")
        if turn in (first, number):
            samples.setdefault(turn, program.cpu_seconds())
        return runner.read(project / f"{turn}.txt") if turn < number else "Done."

    bench.run(runner.command(PROMPT), project, script, environment=runner.environment)
    require(number in samples, "it stopped before the last turn")
    return 1000 * (samples[number] - samples[first]) / (number - first)


def _fan_out(
    bench: Bench, runner: Runner, project: Path, agents: int, replies: int, *, all_at_once: bool = False
) -> _Cost:
    """With `all_at_once`, no subagent gets its last reply until every one has asked for it."""
    finished, peaks = [], []

    def script(request: Request, program: Program) -> Step:
        if _is_first_agent(request):
            if not _results_in(request):
                return [runner.spawn(f"You are subagent {number}. Read the files.") for number in range(agents)]
            peaks.append(program.peak_megabytes())
            return "Done."
        if (turn := _results_in(request)) < replies - 1:
            return Reply("", runner.read(project / f"{turn}.txt"), delay=0.2)
        if f"A line of {turn - 1}.txt".encode() in request.raw:
            finished.append(True)
        if all_at_once:
            _wait_until_there_are(agents, finished)
        return Reply("Read them.", delay=0.2)

    patient = ["--idle-timeout=900"] if all_at_once else []
    program = bench.run([*runner.command(PROMPT), *patient], project, script, environment=runner.environment)
    require(len(finished) == agents, f"{len(finished)} of {agents} subagents finished")
    return _Cost(program.total_cpu, max(peaks), program.ended - program.started)


def _wait_until_there_are(number: int, items: list[bool]) -> None:
    deadline = time.monotonic() + 600
    while len(items) < number:
        require(time.monotonic() < deadline, f"only {len(items)} of {number} agents were there at once")
        time.sleep(0.5 if number > 10 else 0.01)


def _field(costs: Mapping[str, _Cost | str], name: str) -> dict[str, float | str]:
    return {runner: cost if isinstance(cost, str) else getattr(cost, name) for runner, cost in costs.items()}


def _is_first_agent(request: Request) -> bool:
    return PROMPT.encode() in request.raw


def _results_in(request: Request) -> int:
    """Without decoding it, which would take the server longer than a turn takes the client."""
    return request.raw.count(b'"tool_use_id"')
