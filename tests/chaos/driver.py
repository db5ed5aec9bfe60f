"""Kills runs and resumes them, with a scripted model. See docs/design/reliability.md.

python -m tests.chaos.driver storm --kills 500 --seed 1
python -m tests.chaos.driver sweep swarm
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from itertools import count, cycle
from pathlib import Path

from tests.chaos.scenarios import Coordinator, Job, Swarm, Team
from tests.chaos.world import SIGNALS, World

SCENARIOS = {"swarm": Swarm(3), "job": Job(), "coordinator": Coordinator(), "team": Team()}

_FAULT_RATE = 0.1
_WRITES_PER_EXECUTION = 150


def storm(folder, kills, seed, tasks=40, backend="task", sandbox="off"):
    """Swarms, each killed again and again until it is done, for at least this many kills in all."""
    chance, figures = random.Random(seed), Counter()
    writes = cycle(chance.sample(range(1, _WRITES_PER_EXECUTION + 1), _WRITES_PER_EXECUTION))
    blows = ["driver", "all processes", "all processes", *SIGNALS, *([None] * 5)]
    start_up = 0.0
    if backend == "process":
        blows, start_up = [*blows, *["one host"] * 6], 2.0
    for number in count():
        swarm = Swarm(tasks, seed + number, backend)
        with World(folder / str(number), swarm, seed + number, _FAULT_RATE, sandbox) as world:
            while _kills(figures + world.figures) < kills:
                if chance.random() < 0.2:
                    world.write_to_leader()
                blow = chance.choice(blows)
                moment = {"after": start_up + chance.uniform(0.1, 2.5)} if blow else {"at_write": next(writes)}
                if not world.sit(blow, **moment):
                    break
            assert not world.sit()
            world.check()
        figures += world.figures
        if _kills(figures) >= kills:
            return figures
    return None


def sweep(folder, scenario, writes):
    """A fresh run for each of these durable writes, killed there and resumed. It ends when a run has fewer."""
    figures = Counter()
    for write in writes:
        with World(folder / str(write), scenario) as world:
            if was_killed := world.sit(at_write=write):
                assert not world.sit()
            world.check()
        figures += world.figures
        if not was_killed:
            break
    return figures


def _kills(figures):
    return sum(number for name, number in figures.items() if name.startswith("kills"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(dest="mode", required=True)
    stormy, sweeping = modes.add_parser("storm", help=storm.__doc__), modes.add_parser("sweep", help=sweep.__doc__)
    stormy.add_argument("--kills", type=int, default=500)
    stormy.add_argument("--seed", type=int, default=1)
    stormy.add_argument("--backend", choices=("task", "process"), default="task")
    stormy.add_argument("--sandbox", choices=("on", "off"), default="off")
    sweeping.add_argument("scenario", choices=SCENARIOS)
    sweeping.add_argument("--first", type=int, default=1)
    sweeping.add_argument("--step", type=int, default=1)
    given = parser.parse_args()

    folder, started = Path(tempfile.mkdtemp(prefix="orchestrate-chaos-")).resolve(), time.monotonic()
    print(f"The model is scripted. A run that fails a check is kept in {folder}", flush=True)
    if given.mode == "storm":
        figures = storm(folder, given.kills, given.seed, backend=given.backend, sandbox=given.sandbox)
    else:
        figures = sweep(folder, SCENARIOS[given.scenario], count(given.first, given.step))
    folder.rmdir()
    for name, number in sorted(figures.items()):
        print(f"{number:8,}  {name}")
    print(f"Every check held, after {_kills(figures):,} kills in {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
