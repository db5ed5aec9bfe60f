"""What it costs to begin: time to the first request, its size, and the commands that call no model."""

import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import msgspec

from benchmarks.bench import ORCHESTRATE, Bench, Figure, Program, require
from benchmarks.runners import FLOOR, OURS, Runner
from benchmarks.workloads.agents import PROMPT
from benchmarks.workloads.swarms import moments, worker
from orchestrate.testing import Reply, Request
from orchestrate.testing.script import Step


def first_request(bench: Bench) -> list[Figure]:
    project = bench.project()
    values = bench.each(lambda runner: median(_open(bench, runner, project)[0] for _ in range(bench.size(3, 1))))
    return [Figure("Start to first request", "s", values, FLOOR)]


def prompt_size(bench: Bench) -> list[Figure]:
    project = bench.project()

    def tokens(runner: Runner) -> float:
        body = _open(bench, runner, project)[1].body
        return len(msgspec.json.encode([body.get("system"), body.get("tools")])) / 4

    return [Figure("System prompt and tools, as JSON bytes / 4", "tokens", bench.each(tokens))]


def quick_commands(bench: Bench) -> list[Figure]:
    project, home = bench.project(), Path(tempfile.mkdtemp(dir=bench.folder))
    bench.run(bench.runner(OURS).command(PROMPT), project, lambda *_: "Done.", home=home)

    def seconds(argument: str) -> float:
        began = time.monotonic()
        subprocess.run(
            [*ORCHESTRATE, argument], cwd=project, env=bench.environment(home), capture_output=True, check=True
        )
        return time.monotonic() - began

    times = {each: median(seconds(each) for _ in range(bench.size(5, 1))) for each in ("status", "--help")}
    return [Figure(f"`orchestrate {argument}`", "s", {OURS: value}) for argument, value in times.items()]


def process_teammates(bench: Bench) -> list[Figure]:
    """From the start of the command until the first request of each teammate has arrived."""

    def until_ready(number: int) -> float:
        arrivals, work = [], worker(0)

        def script(request: Request, program: Program) -> Step:
            if request.turn:  # So slow that no teammate is free for a second task while another is still starting.
                return Reply("Done.", delay=bench.size(8, 0))
            arrivals.append(time.time() - program.started)
            return work(request, program)

        tasks = [{"id": f"t{index}"} for index in range(number)]
        program = bench.swarm(bench.project(), tasks, script, f"--agents={number}", "--backend=process")
        callers = {event["agent"] for event in program.events if event.get("type") == "model_called"}
        require(len(moments(program, "task_landed")) == number, "not every task landed")
        require(bench.is_tiny or len(callers) == number, "a teammate took two tasks")
        return max(arrivals)

    number = bench.size(16, 2)
    values = {OURS: until_ready(number), "one": until_ready(1)}
    return [Figure(f"{number} subprocess teammates: start until all are ready", "s", values, "one")]


def _open(bench: Bench, runner: Runner, project: Path) -> tuple[float, Request]:
    arrivals = []

    def script(request: Request, program: Program) -> Step:
        if b'"tools"' in request.raw and PROMPT.encode() in request.raw:
            arrivals.append((time.time() - program.started, request))
        return "Done."

    bench.run(runner.command(PROMPT), project, script, environment=runner.environment)
    require(arrivals, "it made no request")
    return arrivals[0]
