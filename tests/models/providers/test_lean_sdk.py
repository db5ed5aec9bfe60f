"""The command loads a small part of the installed SDK. If a new release of it breaks that, this is where it shows."""

import os
import subprocess
import sys

import pytest

from orchestrate.testing import Failure
from tests.support.repos import write_files
from tests.support.sizes import only_in_full

COUNTED = """
import atexit, sys
atexit.register(lambda: print(sum(name.startswith("anthropic.") for name in sys.modules)))
from orchestrate.__main__ import main
main()
"""
EVERY_NAME = """
import sys
from orchestrate.models.providers import lean_sdk
lean_sdk.turn_on()
import orchestrate.models.providers.clouds
packages = [module for name, module in list(sys.modules.items()) if name.startswith("anthropic")]
packages = [each for each in packages if isinstance(each.__loader__, lean_sdk._OnDemand)]
fetched = {
    (package, name): getattr(package, name)
    for package in packages
    for name in lean_sdk._homes(package.__loader__.get_source(package.__name__))
    if hasattr(package, "__path__") and name[0] != "_" and name not in lean_sdk._LOADED_WHEN_CALLED.values()
}
for package in packages:
    lean_sdk.load_whole(package)
assert len(fetched) > 1000 and all(vars(package)[name] is value for (package, name), value in fetched.items())
"""


def python(program, *arguments, cwd, **variables):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True)


@pytest.mark.slow
def test_a_job_gets_through_an_error_with_most_of_the_sdk_unloaded(user):
    replies = iter([Failure(500), "Lean."])
    user.server.script = lambda _: next(replies)

    ran = python(COUNTED, "exec", "Go", cwd=user.repo)

    answer, modules = ran.stdout.split()
    assert answer == "Lean.", ran.stderr
    assert int(modules) < 1000  # Of about 3,800.


def test_a_release_that_was_not_tested_is_imported_in_the_ordinary_way(tmp_path):
    sdk = {"anthropic/_version.py": '__version__ = "2.999.0"', "anthropic/__init__.py": "print('Run whole.')"}
    write_files(tmp_path, sdk)

    ran = python(
        "from orchestrate.models.providers import lean_sdk; lean_sdk.turn_on(); import anthropic", cwd=tmp_path
    )

    assert (ran.stdout, ran.stderr) == ("Run whole.\n", "")


@only_in_full
def test_the_sdks_log_can_still_be_turned_on(user):
    assert "HTTP Request: POST" in python(COUNTED, "exec", "Go", cwd=user.repo, ANTHROPIC_LOG="info").stderr


@only_in_full
def test_every_name_that_is_fetched_is_what_an_ordinary_import_gives(tmp_path):
    ran = python(EVERY_NAME, cwd=tmp_path)

    assert ran.returncode == 0, ran.stderr
