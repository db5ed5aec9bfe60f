"""Every test gets a scratch home and a bare environment: no keys, no git config, no real provider."""

import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from orchestrate.testing import ScriptedServer
from tests.support.repos import make_repo, write_files
from tests.support.scripts import team
from tests.support.sizes import IS_FULL, size
from tests.support.user import User

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=size(quick=25, full=50),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

gc.set_threshold(100_000)  # As the command does.

KEPT_VARIABLES = ("PATH", "CI", "TMPDIR")


def pytest_addoption(parser):
    parser.addoption("--model-url", help="Also run the test that needs a real model, at this Messages API base URL.")
    parser.addoption("--model-name", default="local", help="The model to ask for there.")


def pytest_xdist_auto_num_workers():
    """Tests wait a good deal, for processes and for back-offs."""
    return min(2 * (os.cpu_count() or 1), 12)


@pytest.fixture(autouse=True)
def clean_environment(tmp_path_factory, monkeypatch):
    for name in list(os.environ):
        if name not in KEPT_VARIABLES and not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("ORCHESTRATE_MANAGED_DIR", os.environ["HOME"])
    if not IS_FULL:  # Only a power cut would show the difference.
        monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")


@pytest.fixture
def repo(tmp_path, clean_environment):
    return make_repo(tmp_path.resolve() / "project")


@pytest.fixture
def scripted():
    with ScriptedServer(team()) as server:
        yield server


@pytest.fixture
def user(repo, scripted, monkeypatch, capfd):
    for name, value in scripted.environment.items():
        monkeypatch.setenv(name, value)
    # Most tests reach out of their worktrees to order events, so they have no sandbox. The rule lets `run` start.
    write_files(
        Path.home(),
        {".claude/settings.json": '{"sandbox": {"enabled": false}, "permissions": {"allow": ["Bash(:)"]}}'},
    )
    user = User(repo, scripted, monkeypatch, capfd)
    yield user
    user.end_processes()
    assert scripted.rejections == [], "the service would have refused these requests"
