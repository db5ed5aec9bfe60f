"""A short spell of chaos. `make chaos` is the long one."""

import sys

import pytest

from tests.chaos.driver import SCENARIOS, storm, sweep
from tests.support.sizes import size

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it finds processes through /proc")


@pytest.mark.slow
def test_a_swarm_survives_a_storm_of_kills_and_faults(tmp_path):
    figures = storm(tmp_path.resolve(), kills=size(quick=6, full=40), seed=1, tasks=size(quick=4, full=20))

    assert figures["runs"] >= 1


@pytest.mark.parametrize("scenario", size(quick=["job"], full=["job", "coordinator", "team"]))
def test_every_kind_of_run_survives_a_kill_at_a_write(tmp_path, scenario):
    assert sweep(tmp_path.resolve(), SCENARIOS[scenario], [70])["kills: at a write"] == 1
