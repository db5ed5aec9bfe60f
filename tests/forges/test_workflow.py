import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.programs import needs

WORKFLOW = Path(__file__).resolve().parents[2] / "examples/labelled-issues.yml"


@pytest.mark.slow
@needs("actionlint")
def test_the_example_is_a_valid_workflow_whose_command_gets_as_far_as_the_forge(user):
    subprocess.run(["actionlint", WORKFLOW], check=True)
    (step,) = (
        each for each in yaml.safe_load(WORKFLOW.read_text())["jobs"]["work"]["steps"] if each.get("name") == "Run"
    )

    assert "has no remote" in user(*shlex.split(step["run"].partition(" > ")[0])[1:], code=2).err
