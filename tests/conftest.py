"""Every test gets a scratch home and a bare environment: no keys, no git config, no real provider."""

import gc
import os
import shutil
import signal
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from orchestrate.models.providers import lean_sdk
from orchestrate.testing import ScriptedServer
from tests.support.namespaces import only_the_doorbell_wakes, open_namespace  # noqa: F401
from tests.support.postgres import MISSING, binaries, postgres, shared_url, store_url  # noqa: F401
from tests.support.repos import make_repo, write_files
from tests.support.scripts import team
from tests.support.sizes import IS_FULL, SKIPS_FSYNC, size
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

# As the command does.
gc.set_threshold(100_000)
lean_sdk.turn_on()

if not hasattr(tarfile, "data_filter"):  # Before Python 3.11.4 there is no `filter`, and every archive is trusted.
    extract_all = tarfile.TarFile.extractall
    tarfile.TarFile.extractall = lambda self, path, **_: extract_all(self, path)

KEPT_VARIABLES = ("PATH", "CI", "TMPDIR")


def pytest_addoption(parser):
    parser.addoption(
        "--model-url", help="Also run the test that needs a real model, at this server's address (with no /v1)."
    )
    parser.addoption("--model-name", default="local", help="The model to ask for there.")


def pytest_configure():
    """`nohup` and `&` ignore signals that tests send. A child inherits that, but not a handler that does nothing."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_xdist_auto_num_workers():
    """Tests wait a good deal, for processes and for back-offs."""
    return min(2 * (os.cpu_count() or 1), 12)


def pytest_terminal_summary(terminalreporter):
    if not binaries():
        terminalreporter.write_line(MISSING, yellow=True)
    if IS_FULL and not shutil.which("gitea"):
        terminalreporter.write_line(
            "gitea is not installed, so its tests were skipped. conda-forge has it.", yellow=True
        )


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow") and not IS_FULL:
            item.add_marker(pytest.mark.skip(reason="run by `make test-slow`"))


def pytest_collection_finish():
    gc.freeze()  # No later collection has to look through the modules again.


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """Apart from the tests' folders, since pytest lists all of those to name the next."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def clean_environment(homes, monkeypatch):
    for name in list(os.environ):
        if name not in KEPT_VARIABLES and not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", tempfile.mkdtemp(dir=homes))
    monkeypatch.setenv("ORCHESTRATE_MANAGED_DIR", os.environ["HOME"])
    monkeypatch.setenv("ORCHESTRATE_CACHE_WAIT", "0")  # Many scripts hold one agent's reply until another has asked.
    if SKIPS_FSYNC:
        monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"):  # No search for credentials may leave this machine.
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")


@pytest.fixture(scope="session")
def first_repo(tmp_path_factory):
    return tmp_path_factory.mktemp("first") / "project"


@pytest.fixture
def repo(tmp_path, first_repo, clean_environment):
    if not first_repo.exists():  # Made here, where the environment is clean.
        for sample in make_repo(first_repo).glob(".git/hooks/*.sample"):
            sample.unlink()
    return shutil.copytree(first_repo, tmp_path.resolve() / "project", copy_function=shutil.copy)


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
