"""Whole runs: how well the teammates, the merge queue and the prompt cache are used."""

import random
import re
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from benchmarks.bench import Bench, Figure, Program, require
from benchmarks.runners import OURS
from benchmarks.workloads.agents import PROMPT
from orchestrate.testing import Reply, Request, ToolCall
from orchestrate.testing.script import Step

_READ, _WRITTEN = "cache_read_input_tokens", "cache_creation_input_tokens"


def worker(seconds: float) -> Callable[[Request, Program], Step]:
    """A model that takes this long over a task, in two replies, and writes a file named after it."""

    def script(request: Request, _program: Program) -> Step:
        if request.turn:
            return Reply("Done.", delay=seconds / 2)
        return Reply("", _write(f"{_task_of(request)}.out", "good\n"), delay=seconds / 2)

    return script


def moments(program: Program, event: str) -> list[float]:
    return [each["at"] for each in program.events if each.get("type") == event]


def shared_prefix(bench: Bench) -> list[Figure]:
    """A first request that reads less from the cache than its siblings has written what they share."""
    agents, ours = bench.size(16, 2), bench.runner(OURS)

    def teammates(backend: str) -> list[Request]:
        tasks, flags = [{"id": f"t{number}"} for number in range(agents)], (f"--agents={agents}", "--backend", backend)
        program = bench.swarm(bench.project(), tasks, worker(1), *flags, is_strict=True)
        return [request for request in program.requests if not request.turn]

    def children(kind: str) -> list[Request]:
        runner = replace(ours, spawn_options={"subagent_type": kind})

        def fan_out(request: Request, _program: Program) -> Step:
            if PROMPT in request.prompt and not request.turn:
                return [runner.spawn(f"You are child {number}.") for number in range(agents)]
            return Reply("Done.", delay=0.5)

        first, *later = bench.run(ours.command(PROMPT), bench.project(), fan_out, is_strict=True).requests
        if kind == "fork":  # The prefix is their parent's first request.
            forks, written = [each for each in later if ", a fork of" in each.text], first.usage[_WRITTEN]
            require(all(fork.usage[_READ] >= written for fork in forks), "a fork missed its parent's conversation")
            return [first, *forks]
        return [request for request in later if PROMPT not in request.prompt]

    firsts = {
        f"{agents} teammates": (teammates("task"), agents),
        f"{agents} teammates in processes of their own": (teammates("process"), agents),
        f"{agents} subagents": (children("general-purpose"), agents),
        f"{agents} forks, counted with their parent,": (children("fork"), agents + 1),
    }
    figures = []
    for who, (requests, expected) in firsts.items():
        require(len(requests) == expected, f"{who} made {len(requests)} first requests")
        reads = [request.usage[_READ] for request in requests]
        writes = sum(read < max(*reads, 1) for read in reads)
        figures.append(Figure(f"{who} started together: writes of the shared prefix", "", {OURS: writes}))
    return figures


def random_graph(bench: Bench) -> list[Figure]:
    number, teammates, seconds = bench.size((200, 16, 3.0), (3, 2, 0.02))
    chance, depths, tasks = random.Random(1), [], []
    for index in range(number):
        blockers = chance.sample(range(index), min(index, chance.randint(0, 3)))
        depths.append(1 + max((depths[each] for each in blockers), default=0))
        tasks.append({"id": f"t{index}", "blockedBy": [f"t{each}" for each in blockers]})
    program = bench.swarm(bench.project(), tasks, worker(seconds), f"--agents={teammates}")
    values = {
        OURS: moments(program, "task_landed")[-1] - moments(program, "run_started")[0],
        "the ideal": seconds * max(max(depths), number / teammates),
    }
    title = f"{number} tasks of {seconds:g} s in a random graph, {teammates} teammates: wall time after start-up"
    return [Figure(title, "s", values, "the ideal")]


def batched_checks(bench: Bench) -> list[Figure]:
    number, teammates, seconds = bench.size((32, 16, 3), (2, 2, 0))
    tasks, good = [{"id": f"t{index}"} for index in range(number)], worker(seconds)

    def one_fails_once(request: Request, program: Program) -> Step:
        if _task_of(request) != f"t{number // 4}" or request.turn not in (0, 2):
            return good(request, program)
        return Reply("", _write("verdict.out", "good\n" if request.turn else "bad\n"), delay=seconds / 2)

    figures = []
    for case, script in {"": good, ", and one task that fails once": one_fails_once}.items():
        check = f"sleep {seconds}; ! grep -qs bad verdict.out"
        program = bench.swarm(bench.project(), tasks, script, f"--agents={teammates}", "--verify", check)
        require(len(moments(program, "task_returned")) == bool(case), "the wrong number of tasks came back")
        title = f"{number} tasks, {teammates} teammates, a {seconds} s check{case}: runs of it, the base's included"
        figures.append(Figure(title, "", {OURS: len(moments(program, "command_started"))}))
    return figures


def next_task(bench: Bench) -> list[Figure]:
    """From a teammate's claim to its first request, for the tasks of a chain that find a worktree ready."""
    files = bench.size(20_000, 10)
    project = bench.project(f"src/{number // 100}/{number}.txt" for number in range(files))
    bench.git(project, "gc", "-q")
    tasks = [{"id": f"t{index}", "blockedBy": [f"t{index - 1}"] * bool(index)} for index in range(bench.size(8, 4))]
    program = bench.swarm(project, tasks, worker(bench.size(2, 0)), "--agents=1")
    calls, experienced, waits = moments(program, "model_called"), set(), []
    for start in (event for event in program.events if event.get("type") == "task_started"):
        if start["agent"] in experienced:
            waits.append(min(at for at in calls if at > start["at"]) - start["at"])
        experienced.add(start["agent"])
    began = time.monotonic()
    bench.git(project, "worktree", "add", "-q", "--detach", str(bench.folder / "fresh"))
    values = {OURS: median(waits), "`git worktree add`": time.monotonic() - began}
    return [Figure(f"Next task in a repository of {files:,} files", "s", values, "`git worktree add`")]


def _task_of(request: Request) -> str:
    return re.findall(r"Your task \(id (\w+)\)", request.prompt)[-1]


def _write(path: str, content: str) -> ToolCall:
    return ToolCall("Write", {"file_path": path, "content": content})
