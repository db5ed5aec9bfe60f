"""The set-ups and checks that are suggested, and how a run tries them."""

import json

import pytest

from orchestrate.checks.suggestions import suggest_checks
from tests.support.repos import commit
from tests.support.screen import ENTER, on_screen
from tests.support.scripts import team

VENV = "python3 -m venv .venv && .venv/bin/pip install"
IN_VENV, WITH_UV, PLAIN = ".venv/bin/python -m pytest -q", "uv run --no-sync pytest -q", "python3 -m pytest -q"
PNPM = "pnpm install --frozen-lockfile --config.strict-dep-builds=false"
GROUPS = '[project]\n[dependency-groups]\ndev = ["ruff"]\ntesting = ["pytest"]\n'


def package(**scripts):
    return json.dumps({"scripts": scripts, "jest": {"test": "x"}})


def suggested(root, files, programs=("uv", "python3"), setup=None):
    for name, text in {**files, **{f"bin/{program}": "" for program in programs}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    return [(each.setup, each.verify) for each in suggest_checks(root, {"PATH": str(root / "bin")}, setup)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"package.json": package(test="jest"), "yarn.lock": ""}, [("yarn install --frozen-lockfile", "yarn test")]),
        ({"package.json": package(test='echo "Error: no test specified" && exit 1')}, []),
        (
            {"package.json": '{"scripts": {"test": "nyc tape"}, "devDependencies": {"nyc": "^10"}}'},
            [("npm install", "npm test"), ("npm install", "HOME=$TMPDIR npm test")],
        ),
        (
            {"package.json": package(test="a"), "pnpm-lock.yaml": "", "pnpm-workspace.yaml": "allowBuilds: {}"},
            [("pnpm install --frozen-lockfile", "pnpm test")],
        ),
        (
            {"pyproject.toml": f"{GROUPS}[tool.uv.workspace]\nmembers = []", "uv.lock": ""},
            [("uv sync --frozen --group testing --all-packages", WITH_UV), (None, PLAIN)],
        ),
        (
            {"pytest.ini": "", "uv.lock": "", ".python-version": "3.10"},
            [("uv sync --frozen", WITH_UV), ("uv sync --frozen --python python3", IN_VENV), (None, PLAIN)],
        ),
        ({"package.json": "{", "pyproject.toml": "[["}, []),
        ({"package.json": '{"scripts": 1}', "pyproject.toml": "tool = 1"}, []),
        (
            {"package.json": package(test="a", build="b", **{"tests-only": "c"}), "package-lock.json": ""},
            [("npm ci", "npm test"), ("npm ci", "npm run build && npm test"), ("npm ci", "npm run tests-only")],
        ),
        (
            {
                "package.json": "{}",
                "pnpm-lock.yaml": "",
                "pnpm-workspace.yaml": "",
                "p/a/package.json": package(test="a"),
            },
            [(PNPM, "pnpm --recursive test")],
        ),
        (
            {"pyproject.toml": GROUPS, "uv.lock": ""},
            [
                ("uv sync --frozen --group testing", WITH_UV),
                (f"{VENV} -U pip && .venv/bin/pip install -e . --group testing pytest", IN_VENV),
                (None, PLAIN),
            ],
        ),
        (
            {"pyproject.toml": '[project.optional-dependencies]\ntest = []\n"$(x)" = []', "tests/test_a.py": ""},
            [(f'{VENV} -e ".[test]" pytest', IN_VENV), (None, PLAIN)],
        ),
        ({"requirements-dev.txt": "pytest"}, [(f"{VENV} -r requirements-dev.txt pytest", IN_VENV), (None, PLAIN)]),
        ({"pyproject.toml": "[tool.pytest]", "go.mod": ""}, [(None, f"{PLAIN} && go test ./...")]),
        (
            {"Makefile": "\ufeffcheck: lint\r\ntest := x\r\n", "Cargo.toml": ""},
            [(None, "make check"), (None, "cargo test")],
        ),
        ({"Makefile": "all:\n", "Cargo.toml": ""}, [(None, "cargo test")]),
        (
            {"Makefile": "test:\n\tdocker build -t t . && docker run t\n", "pytest.ini": ""},
            [(None, PLAIN), (None, "make test")],
        ),
        (
            {"Makefile": "test: # No Docker\n\tpytest\n\nimage:\n\tdocker build .\n", "pytest.ini": ""},
            [(None, "make test"), (None, PLAIN)],
        ),
    ],
)
def test_the_suggestions_in_order(tmp_path, files, expected):
    assert suggested(tmp_path, files) == expected


def test_a_manager_that_is_not_installed_comes_last(tmp_path):
    found = suggested(tmp_path, {"pyproject.toml": GROUPS, "uv.lock": ""}, programs=["python3"])

    assert [verify for _, verify in found] == [IN_VENV, PLAIN, WITH_UV]


def test_the_users_own_setup_is_kept(tmp_path):
    assert suggested(tmp_path, {"pyproject.toml": GROUPS}, setup="./prepare") == [("./prepare", PLAIN)]


@pytest.fixture
def log(user, tmp_path):
    """`make test` fails, and `./gradlew test` passes. Each notes that it ran."""
    path = tmp_path / "log"
    files = {"Makefile": f"test:\n\t@echo make >> {path}; echo no daemon; exit 1\n", "build.gradle": ""}
    (user.repo / "gradlew").write_text(f"#!/bin/sh\necho gradle $(ls *.txt) >> {path}\n")
    (user.repo / "gradlew").chmod(0o755)
    commit(user.repo, files)
    (tmp_path / "plan.md").write_text("- [ ] Do it\n")
    return path


def test_find_checks_takes_the_first_that_passes_and_checks_the_base_with_it_once(user, log):
    ran = user.run(["a"], "--find-checks")

    assert log.read_text().splitlines() == ["make", "make", "gradle", "gradle a.txt"]
    assert ran.tasks["a"]["verified"]
    assert "no daemon" in ran.err
    assert "later runs can use it: --verify './gradlew test'" in ran.err


def test_find_checks_never_lands_work_unchecked(user):
    assert "no sign of tests" in user.run(["a"], "--find-checks", code=2).err
    commit(user.repo, {"Makefile": "test:\n\t@echo broken; exit 1\n"})

    assert "broken" in user.run(["a"], "--find-checks", code=2).err
    assert user.server.requests == []


@pytest.mark.slow
def test_without_a_terminal_nothing_is_tried_unasked(user, log):
    ran = user.run(["a"])

    assert not log.exists()
    assert "--find-checks" in ran.err


@pytest.mark.slow
def test_the_next_is_offered_even_after_a_kill_and_the_one_that_passes_is_saved(user, log):
    with on_screen(user, "run", "--plan", log.with_name("plan.md"), script=team()) as screen:
        screen.expect("--verify 'make test'", "Try it?")
        screen.type("y", ENTER)
        screen.expect("no daemon", "The next suggestion", "--verify './gradlew test'", "[n]o to stop")
        screen.process.kill()
        screen.process.wait()
    with on_screen(user, "resume") as screen:
        screen.expect("--verify './gradlew test'", "[n]o to stop")
        screen.type("y", ENTER)
        screen.expect("Save it")
        assert not user.server.requests
        screen.type("y", ENTER)
        assert screen.wait() == 0
    log.unlink()

    assert user.run(["b"]).tasks["b"]["verified"]
    assert log.read_text().splitlines() == ["gradle", "gradle b.txt"]
    assert "never ran" not in user("exec", "Hello", script=lambda _: "Hello.", code=0).err


@pytest.mark.slow
def test_typed_commands_get_a_clean_worktree_and_the_view_shows_them_running(user, log):
    go = log.with_name("go")

    def type_in(screen, key, setup, verify):
        screen.type(key, ENTER)
        screen.until(lambda: screen.text.endswith("(Enter for none):"))
        screen.type(setup, ENTER)
        screen.until(lambda: screen.text.endswith("Check command:"))
        screen.type(verify, ENTER)

    with on_screen(user, "run", "--plan", log.with_name("plan.md"), script=team()) as screen:
        screen.expect("Try it?")
        screen.type("s", ENTER)
        screen.expect("./gradlew test", "[y]es, [t]ype")
        type_in(screen, "t", "touch first", "false")
        screen.expect("[n]o to stop")
        type_in(screen, "t", "touch second", f"until test -e {go}; do sleep 0.1; done; test -e second -a ! -e first")
        screen.expect("Before any work, for", "the check: until")
        go.touch()
        screen.expect("Save it")
        screen.type("n", ENTER)
        assert screen.wait() == 0
    assert not (user.home / "projects").exists()
