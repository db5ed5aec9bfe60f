"""Plays the failover test with each machine in a network namespace, and with real partitions. The model is scripted.

All of it happens in user, network and process namespaces of its own, so it needs no root, leaves this machine's
network alone, and ends whole. See docs/design/reliability.md.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

from orchestrate.testing import ScriptedServer, in_order
from tests.cluster.failover import LEAST_TASKS, Failover
from tests.cluster.network import GIT_HOST, MODEL_HOST, STORE_HOST, Network, NetworkedCluster
from tests.cluster.spending import spend_the_budget
from tests.support.postgres import Postgres, binaries
from tests.support.repos import make_repo

# Inside, we may make networks, and yet are not root, as whom PostgreSQL would not run.
_UNSHARE = ("unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "--net")
_ENDING_WHOLE = ("--pid", "--kill-child", "--mount-proc")
_PACKAGES = {"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.tasks < LEAST_TASKS:
        parser.error(f"it takes at least {LEAST_TASKS} tasks to have some left for every fault")
    if given.inside:
        play(given.inside, given.tasks)
    else:
        sys.exit(go_inside(given.tasks))


def go_inside(tasks):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    missing = {package for program, package in _PACKAGES.items() if not shutil.which(program, path=path)}
    if missing := missing | (set() if binaries() else {"postgresql"}):
        return f"This needs Linux, with these packages: {', '.join(sorted(missing))}."
    if (trial := subprocess.run([*_UNSHARE, *_ENDING_WHOLE, "true"], capture_output=True, text=True)).returncode:
        return f"{trial.stderr}This needs user namespaces. If only root may make them here, run it with sudo."

    folder, began = Path(tempfile.mkdtemp(prefix="orchestrate-partition-")).resolve(), time.monotonic()
    print(f"The model is scripted. If a check fails, the machines' files are kept in {folder}", flush=True)
    environment = {"PATH": path, "HOME": str(folder), "LANG": "C.UTF-8", "GIT_CONFIG_NOSYSTEM": "1"}
    command = [sys.executable, "-u", "-m", __spec__.name, "--tasks", str(tasks), "--inside", folder]
    if code := subprocess.run([*_UNSHARE, *_ENDING_WHOLE, *command], env=environment).returncode:
        return code
    shutil.rmtree(folder)
    print(f"\nEvery check held, in {time.monotonic() - began:.0f} s.")
    return 0


def play(folder, tasks):
    network = Network()
    with Postgres(STORE_HOST) as postgres:
        print(f"PostgreSQL is at {STORE_HOST}, git at {GIT_HOST}, and the model at {MODEL_HOST}.\n")
        with _cluster(network, folder / "failover", postgres.new_database()) as cluster:
            Failover(cluster, postgres, network, tasks).play()
        print()
        with _cluster(network, folder / "spending", postgres.new_database()) as cluster:
            spend_the_budget(cluster, network)
    print(f"\nThe partitions dropped {network.dropped:,} packets from the machines that were cut off.")


@contextmanager
def _cluster(network, folder, store_url):
    with patch("orchestrate.testing.server._HOST", MODEL_HOST), ScriptedServer(in_order()) as server:
        cluster = NetworkedCluster(network, folder, make_repo(folder / "project"), server, store_url)
        with cluster.serving_git(), closing(cluster):
            yield cluster


if __name__ == "__main__":
    main()
