"""python -m benchmarks: runs the workloads round by round, and prints their medians as a Markdown table."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.bench import Bench, Figure, UnfinishedError, Workload
from benchmarks.runners import OURS, find_runners
from benchmarks.table import table
from benchmarks.workloads import agents, start, store, swarms

WORKLOADS: dict[str, Workload] = {
    "turns": agents.turns,
    "writes": store.writes_of_a_turn,
    "long": agents.long_conversation,
    "subagents": agents.subagents,
    "thousand": agents.thousand_agents,
    "prompt": start.prompt_size,
    "cache": swarms.shared_prefix,
    "graph": swarms.random_graph,
    "verify": swarms.batched_checks,
    "mail": store.mail_latency,
    "idle": agents.idle_teammates,
    "board": store.claims_on_large_board,
    "worktree": swarms.next_task,
    "start": start.first_request,
    "commands": start.quick_commands,
    "processes": start.process_teammates,
}
_ISOLATED = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="at sizes that only show that it works")
    parser.add_argument("--no-peers", action="store_true", help="only orchestrate and the floor")
    parser.add_argument("--peers", type=Path, default=Path(sys.prefix, "bench"), help="where they are installed")
    parser.add_argument("--is-isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}. Choose from: {', '.join(WORKLOADS)}")
    if not (arguments.no_peers or arguments.is_isolated) and can_isolate():
        return subprocess.call([*_ISOLATED, sys.executable, "-m", "benchmarks", "--is-isolated", *sys.argv[1:]])

    runners, skipped = find_runners(None if arguments.no_peers else arguments.peers.absolute(), arguments.is_isolated)
    figures: list[Figure] = []
    for name in arguments.workloads or WORKLOADS:
        for number in range(1, arguments.rounds + 1):
            print(f"{name}, round {number}", file=sys.stderr)
            with tempfile.TemporaryDirectory(prefix="bench-") as folder:
                try:
                    figures += WORKLOADS[name](Bench(Path(folder).resolve(), runners, arguments.tiny))
                except UnfinishedError as error:
                    figures.append(Figure(name, "", {OURS: "failed"}))
                    print(error, file=sys.stderr)
    print(table(figures, [runner.name for runner in runners]), *skipped, sep="\n")
    print(
        f"Medians of {arguments.rounds}. {platform.machine()}, {os.cpu_count()} cores, Python {sys.version.split()[0]}."
    )
    return int(any(isinstance(figure.values[OURS], str) for figure in figures))


def can_isolate() -> bool:
    return bool(shutil.which("unshare")) and not subprocess.call([*_ISOLATED, "true"], stderr=subprocess.DEVNULL)


if __name__ == "__main__":
    sys.exit(main())
