"""Agents change dependencies in the default sandbox, with real package managers and a registry on loopback."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from orchestrate.checks.package_commands import changes_packages
from orchestrate.policy.access import RunsCommand
from tests.support.programs import needs
from tests.support.registry import registry as serving
from tests.support.repos import commit, git, write_files
from tests.support.sandbox import needs_sandbox, outside_server
from tests.support.scripts import PATIENCE, Signal, bash, call, reacts, spawn, steps, team

pytestmark = [needs_sandbox(), needs("npm"), pytest.mark.skipif(sys.platform != "linux", reason="needs bubblewrap")]

MANAGERS = Path(__file__).parents[2] / ".venv/managers"
PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = []\n'
PACKAGE = '{\n  "name": "app",\n  "version": "1.0.0"\n}\n'
IN_PYTHON = ".venv/bin/python -c 'import {0}; print(\"{0}\", {0}.version)'"
IN_NODE = 'node -p \'"{0} " + require("{0}").version\''
PIP = "pip --python .venv/bin/python"
FREEZE = f" && {PIP} freeze > requirements.txt"


@dataclass
class Manager:
    files: dict
    lock: str
    setup: str
    add: str
    upgrade: str
    remove: str
    show: str


UV = Manager(
    {"pyproject.toml": PYPROJECT},
    *("uv.lock", "uv sync --locked", "uv add {}", "uv sync --upgrade-package {}", "uv remove {}", IN_PYTHON),
)
WITH_PIP = Manager(
    {"requirements.txt": ""},
    "requirements.txt",
    f"python3 -m venv --without-pip .venv && {PIP} install -r requirements.txt",
    *(f"{PIP} {words} {{}}{FREEZE}" for words in ("install", "install -U", "uninstall -y")),
    IN_PYTHON,
)
NPM = Manager(
    {"package.json": PACKAGE},
    *("package-lock.json", "npm ci", "npm install {}", "npm update {}", "npm uninstall {}", IN_NODE),
)
PNPM = Manager(
    {"package.json": PACKAGE},
    *("pnpm-lock.yaml", "pnpm install --frozen-lockfile", "pnpm add {}", "pnpm update {}", "pnpm remove {}", IN_NODE),
)


def slow(manager, name):
    return pytest.param(manager, id=name, marks=pytest.mark.slow)


@pytest.fixture
def user(user):
    (Path.home() / ".claude/settings.json").unlink()
    return user


@pytest.fixture
def registry(user, monkeypatch):
    for name in [name for name in os.environ if name.upper().startswith(("PIP_", "UV_", "NPM_", "PNPM_"))]:
        monkeypatch.delenv(name)
    folders = (MANAGERS / "bin", MANAGERS / "node_modules/.bin", Path(sys.executable).parent)
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)
    with serving() as server:
        for name in ("alpha", "beta", "gamma", "old"):
            server.release(name, "1.0.0")
        login = f"{server.url.removeprefix('http:')}/:_authToken=the-secret"
        settings = {
            ".npmrc": f"registry={server.url}\naudit=false\nfetch-retries=0\nupdate-notifier=false\n{login}\n",
            ".config/pip/pip.conf": f"[global]\nindex-url = {server.url}/simple\ndisable-pip-version-check = true\n",
            ".config/uv/uv.toml": f'[[index]]\nurl = "{server.url}/simple"\ndefault = true\n',
        }
        write_files(Path.home(), settings)
        yield server


def start_project(user, manager, command, more=None):
    write_files(user.repo, manager.files | {".gitignore": ".venv\nnode_modules\n"} | (more or {}))
    first = f"{manager.setup} && " if manager is WITH_PIP else ""
    subprocess.run(first + command, shell=True, cwd=user.repo, check=True, capture_output=True)
    git(user.repo, "add", "-A")
    commit(user.repo, {"code": ""})


def results(user, **whose):
    return [result.text for request in user.requests(**whose) for result in request.results]


@pytest.mark.parametrize("manager", [slow(UV, "uv"), slow(WITH_PIP, "pip"), slow(NPM, "npm"), slow(PNPM, "pnpm")])
def test_a_task_adds_upgrades_and_removes_and_the_check_and_the_next_task_get_the_result(user, registry, manager):
    start_project(user, manager, manager.add.format("beta old"))
    registry.release("beta", "1.1.0")
    change = [manager.add.format("alpha"), manager.upgrade.format("beta"), manager.remove.format("old")]
    show = "; ".join(manager.show.format(name) for name in ("alpha", "beta", "old"))
    script = team({"a": [*map(bash, change)], "b": [bash(f"({show}) > seen.txt 2>/dev/null; true")]})
    tasks = [{"id": "a", "verify": manager.show.format("alpha")}, {"id": "b", "blocked_by": ["a"]}]

    ran = user.run(tasks, "--setup", manager.setup, script=script)

    assert user.show(ran.json["branch"], "seen.txt").split() == ["alpha", "1.0.0", "beta", "1.1.0"]
    assert ran.tasks["a"]["verified"]
    assert "alpha" in user.show(ran.json["branch"], manager.lock)
    assert set(user.landed(ran)) == {*git(user.repo, "ls-files").split(), "seen.txt"}


@pytest.mark.parametrize("manager", [UV, slow(NPM, "npm"), slow(PNPM, "pnpm")], ids=["uv", "npm", "pnpm"])
@pytest.mark.slow
def test_the_main_agent_and_its_subagent_add_packages_with_no_set_up(user, registry, manager):
    start_project(user, manager, manager.add.format("old"))
    main = steps(
        bash(manager.add.format("alpha")),
        spawn("kid", isolation="worktree"),
        call("Merge", agent="kid"),
        bash(manager.show.format("alpha")),
    )

    user.execute(team(main=main, kid=[bash(manager.add.format("beta"))]), mode="acceptEdits")

    assert results(user, agent="main")[-1] == "alpha 1.0.0", results(user)
    assert "beta" in (user.repo / manager.lock).read_text()
    assert git(user.repo, "status", "--porcelain").count("\n") == 1


@pytest.mark.slow
def test_the_first_use_of_pnpm_leaves_no_store_among_the_files(user, registry):
    commit(user.repo, {"web/package.json": PACKAGE, ".gitignore": "node_modules\n"})

    ran = user.run(["a"], script=team({"a": [bash("cd web && pnpm add alpha")]}))

    assert set(user.landed(ran)) == {*git(user.repo, "ls-files").split(), "web/pnpm-lock.yaml"}


@pytest.mark.slow
def test_nothing_is_published_and_an_agent_cannot_choose_the_registry(user, registry):
    start_project(user, NPM, "npm install old")
    with outside_server() as (other, seen):
        commands = [
            f"npm publish --{registry.url.removeprefix('http:')}/:_authToken=its-own",
            "npm install alpha && npm publish",
            f"echo registry=http://127.0.0.1:{other} > .npmrc",
            "npm install beta",
            "rm .npmrc; cat ~/.npmrc; npm install gamma",
        ]
        ran = user.run(["a"], script=team({"a": [*map(bash, commands)]}))

    assert (registry.uploads, seen) == ([], [])
    assert json.loads(user.show(ran.json["branch"], "package.json"))["dependencies"].keys() == {"old", "gamma"}
    assert not any("the-secret" in request.text for request in user.server.requests)


FETCHING = """
cd packages/a && npm i -D left-pad@^1 2>&1 | tail -5
pnpm --filter @app/web add zod
pnpm -w add zod
yarn workspace web add zod
CI=1 timeout 60 pnpm install --no-frozen-lockfile
uv add 'rich>=13' && cat pyproject.toml
uv pip compile requirements.in -o requirements.txt
python3 -m venv .venv && .venv/bin/python -m pip install -e '.[dev]'
source .venv/bin/activate && pip install rich && pip freeze > requirements.txt
rm -rf node_modules; yarn
go mod tidy
if grep -q ^__metadata: yarn.lock; then yarn install --mode=update-lockfile; else yarn install; fi
"""
OTHERS = """
npm publish
npm publish install
npm --tag install publish
uv publish
yarn npm publish
npm install && npm run release
npm install $(./upload)
echo npm install
uv run pytest
cd app
"""


def test_which_commands_reach_the_package_hosts(tmp_path):
    commands = [*FETCHING.strip().splitlines(), *OTHERS.strip().splitlines()]

    found = [command for command in commands if changes_packages(RunsCommand(command, tmp_path), tmp_path)]

    assert found == FETCHING.strip().splitlines()


WORKSPACES = {
    "uv.lock": {
        "pyproject.toml": PYPROJECT.replace("app", "web") + '[tool.uv.workspace]\nmembers = ["a", "b"]\n',
        **{f"{name}/pyproject.toml": PYPROJECT.replace("app", f"web-{name}") for name in "ab"},
    },
    "package-lock.json": {
        "package.json": '{"name": "app", "workspaces": ["a", "b"]}',
        **{f"{name}/package.json": PACKAGE.replace("app", f"web-{name}") for name in "ab"},
        ".gitattributes": "package-lock.json binary\n",
    },
    "pnpm-lock.yaml": {
        "pnpm-workspace.yaml": "packages: [a, b]\n",
        **{f"{name}/package.json": PACKAGE.replace("app", f"web-{name}") for name in "ab"},
    },
}


def keep_both(manifest):
    return bash(f"sed -i '/^[<=>]\\{{7\\}}/d' {manifest}")


def racing(registry, **commands):
    """Both tasks start from one commit and lock version 1.0.0. Newer ones are out before either is submitted."""
    ready = {name: Signal() for name in commands}

    def finish(request):
        assert all(signal.wait(PATIENCE) for signal in ready.values())
        for name in ("alpha", "beta"):
            registry.release(name, "1.1.0")
        return "Done."

    return {name: [bash(command), ready[name].fire(finish)] for name, command in commands.items()}


def assert_both_are_locked(text):
    assert all(re.search(rf"{name}[-@]1\.0\.0", text) for name in ("alpha", "beta")), text
    assert "1.1.0" not in text
    assert "<<<<<<<" not in text


@pytest.mark.parametrize("manager", [slow(UV, "uv"), slow(NPM, "npm"), slow(PNPM, "pnpm")])
def test_a_conflict_only_in_a_workspaces_lock_file_is_mended_with_no_model_call(user, registry, manager):
    start_project(user, manager, f"cd a && {manager.add.format('old')}", WORKSPACES[manager.lock])
    adding = {"a": f"cd a && {manager.add.format('alpha')}", "b": f"cd b && {manager.add.format('beta')}"}

    ran = user.run(["a", "b"], "-j", "2", script=team(racing(registry, **adding)))

    assert "It conflicts with work that landed first" in ran.err
    assert len(user.requests()) == 4
    assert_both_are_locked(user.show(ran.json["branch"], manager.lock))


@pytest.mark.parametrize("manager", [slow(UV, "uv"), slow(NPM, "npm"), slow(PNPM, "pnpm")])
def test_a_lock_file_is_made_again_once_the_author_has_resolved_the_manifest(user, registry, manager):
    start_project(user, manager, manager.add.format("old"))
    first = racing(registry, a=manager.add.format("alpha"), b=manager.add.format("beta"))
    script = team({name: reacts(*each, Leave_the_markers=keep_both(*manager.files)) for name, each in first.items()})

    ran = user.run(["a", "b"], "-j", "2", "--setup", manager.setup, script=script)

    assert len(user.requests()) == 6
    assert_both_are_locked(user.show(ran.json["branch"], manager.lock))


@pytest.mark.slow
@pytest.mark.parametrize("member", ["a", "b"])
def test_merging_a_subagent_mends_the_lock_file_and_undo_takes_it_back(user, registry, member):
    start_project(user, UV, "cd a && uv add old", WORKSPACES["uv.lock"])
    main = [spawn("kid", isolation="worktree"), bash("(cd a && uv add alpha)"), call("Merge", agent="kid")]

    user.execute(
        team(
            main=[*main, *([keep_both("a/pyproject.toml"), bash("uv lock")] if member == "a" else [])],
            kid=[bash(f"cd {member} && uv add beta")],
        )
    )

    assert ("then run `uv lock`" in results(user, agent="main")[2]) == (member == "a")
    assert_both_are_locked((user.repo / "uv.lock").read_text())
    user("undo", code=0)
    assert git(user.repo, "status", "--porcelain") == ""


@pytest.mark.slow
def test_a_lock_file_that_cannot_be_made_again_goes_to_its_author_with_its_markers(user, registry):
    start_project(user, UV, "cd a && uv add old", WORKSPACES["uv.lock"])
    registry.release("alpha", "2.0.0")
    first = racing(registry, a="cd a && uv add alpha==1.0.0", b="cd b && uv add alpha==2.0.0")

    ran = user.run(["a", "b"], "-j", "2", "--attempts", "1", script=team(first), code=1)

    (failed,) = [task for task in ran.tasks.values() if task["status"] == "failed"]
    assert "uv.lock" in failed["error"]
    assert "<<<<<<<" not in user.show(ran.json["branch"], "uv.lock")


@pytest.mark.slow
@pytest.mark.parametrize("proxy", ["", "no_proxy= NO_PROXY= "], ids=["direct", "proxied"])
def test_an_install_among_other_commands_is_to_be_run_alone_and_the_user_is_not_asked(user, registry, proxy):
    commit(user.repo, {"pyproject.toml": PYPROJECT})
    install, use = f"{proxy}UV_HTTP_RETRIES=0 uv add alpha", IN_PYTHON.format("alpha")

    ran = user.execute(steps(bash(f"{install} && {use}"), bash(install), bash(use)))

    mixed, _, used = results(user)
    (note,) = re.findall(r"\[Sandbox\].*", mixed)
    assert "in a call of its own" in note
    assert (used, ran.json["sandbox_refusals"]) == ("alpha 1.0.0", [])


@pytest.mark.slow
@pytest.mark.parametrize("pip", [PIP, "uv pip"], ids=["pip", "uv"])
def test_an_install_adds_and_removes_scripts_in_the_activated_environment(user, registry, monkeypatch, pip):
    registry.release("tool", "2.0.0", scripts=["tool", "git"])
    registry.release("gone", "1.0.0", scripts=["gone"])
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", user.repo / ".venv"], check=True)
    monkeypatch.setenv("PATH", str(scripts := user.repo / ".venv/bin"), prepend=os.pathsep)
    pip = pip.replace("pip --", f"{Path(sys.executable).with_name('pip')} --")
    remove = f"{pip} uninstall gone" + " -y" * ("--python" in pip)

    user.execute(steps(*map(bash, [f"{pip} install tool gone", remove, "tool; touch .venv/bin/mine"])))

    installed, _, used = results(user)
    assert used.startswith("2.0.0"), results(user)
    assert "[Sandbox] git in " in installed
    assert [name for name in ("tool", "gone", "git", "mine") if (scripts / name).exists()] == ["tool"]
