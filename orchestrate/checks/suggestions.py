"""The set-ups and checks that a project's files point to, likeliest first. No text of theirs gets into a command."""

import itertools
import os
import re
import shutil
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from orchestrate.runs.record import Checks

_MOST_SUGGESTIONS = 8
_MAX_CHARACTERS = 1_000_000
_VENV = "python3 -m venv .venv"
_TEST_GROUPS = ("test", "tests", "testing", "dev")
_TEST_REQUIREMENTS = tuple(
    form.format(group)
    for group in _TEST_GROUPS
    for form in ("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "requirements/{}.txt")
)
_SOURCE_KEYS = {"source", "sources", "workspace", "index", "index-url", "extra-index-url", "find-links", "pip"}
_LOCK_FILES = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_UNIT_TEST_SCRIPTS = ("test:unit", "tests-only", "unit")
_CONTAINERS = re.compile(r"\b(docker|podman)\b", re.IGNORECASE)


@dataclass(frozen=True)
class _Way:
    """To work on the part of a project that is in one language."""

    program: str
    setup: str | None
    verify: str | None


def suggest_checks(root: Path, environment: Mapping[str, str], setup: str | None = None) -> list[Checks]:
    """Each covers all of the project's languages. `setup` is the user's own, which is kept."""
    languages = _languages(root, environment)
    found = [
        Checks(verify, _joined(way.setup for way in ways))
        for ways in sorted(itertools.product(*languages), key=lambda ways: sum(map(list.index, languages, ways)))
        if (verify := _joined(way.verify for way in ways))
    ]
    if target := _make_target(root):
        # A Makefile would not know of a virtual environment that we make.
        installs = (ways[0].setup for ways in languages if not (ways[0].setup or "").startswith(_VENV))
        name, uses_containers = target
        # The sandbox keeps Docker out of reach, and a target that only starts a container would check nothing.
        found.insert(len(found) if uses_containers else 0, Checks(f"make {name}", _joined(installs)))
    if setup:
        found = [Checks(each.verify, setup) for each in found if ".venv/" not in each.verify or ".venv" in setup]
    return list(dict.fromkeys(found))[:_MOST_SUGGESTIONS]


def suggest_setup(root: Path, environment: Mapping[str, str]) -> str | None:
    return _joined(ways[0].setup for ways in _languages(root, environment))


def _languages(root: Path, environment: Mapping[str, str]) -> list[list[_Way]]:
    def is_missing(way: _Way) -> bool:
        return shutil.which(way.program, path=environment.get("PATH", os.defpath)) is None

    languages = [list(_python(root)), list(_javascript(root)), *([way] for way in _others(root))]
    return [sorted(ways, key=is_missing) for ways in languages if ways]


def _python(root: Path) -> Iterator[_Way]:
    project: dict[str, Any] = {}
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        project = tomllib.loads(_text(root / "pyproject.toml"))
    settings = "".join(_text(root / name) for name in ("pyproject.toml", "setup.cfg", "setup.py", "tox.ini"))
    requirements = [name for name in ("requirements.txt", *_TEST_REQUIREMENTS) if (root / name).is_file()]
    has_tests = re.search(r"\bpytest\b", settings + "".join(_text(root / name) for name in requirements)) or any(
        any(root.glob(pattern)) for pattern in ("pytest.ini", "conftest.py", "test*/conftest.py", "test*/test_*.py")
    )
    groups = _for_tests(_table(project, "dependency-groups"))
    extras = _for_tests(_table(project, "project", "optional-dependencies"))

    def way(program: str, setup: str | None, runner: str) -> _Way:
        return _Way(program, setup, f"{runner} -q" if has_tests else None)

    if (root / "uv.lock").exists():
        flags = [*(f"--group {name}" for name in groups if name != "dev"), *(f"--extra {name}" for name in extras)]
        flags += ["--all-packages"] if _table(project, "tool", "uv", "workspace") else []
        yield way("uv", " ".join(["uv sync --frozen", *flags]), "uv run --no-sync pytest")
        if (root / ".python-version").exists():  # In the sandbox, uv cannot install a Python that the user lacks.
            yield way("uv", " ".join(["uv sync --frozen --python python3", *flags]), ".venv/bin/python -m pytest")
        if _table(project, "project", "optional-dependencies").keys() - set(extras):
            flags = [flag for flag in flags if not flag.startswith("--extra")]
            yield way("uv", " ".join(["uv sync --frozen --all-extras", *flags]), "uv run --no-sync pytest")
    if (root / "poetry.lock").exists():
        yield way("poetry", "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install", "poetry run pytest")
    # Many a pyproject.toml only holds the settings of tools.
    is_package = project.keys() & {"project", "build-system"} or (root / "setup.py").exists()
    # pip would look for a private package in the public index, where anyone can have taken its name.
    tools = [_table(project, "tool", name) for name in ("uv", "poetry", "pdm")]
    has_own_sources = any(tool.keys() & _SOURCE_KEYS for tool in tools) or (root / "uv.toml").exists()
    if (is_package or requirements) and not has_own_sources:
        wanted = [f'-e ".[{extras[0]}]"' if extras else "-e ."] if is_package else []
        wanted += [*(f"-r {name}" for name in requirements), *(f"--group {name}" for name in groups)]
        wanted += ["pytest"] if has_tests else []
        newer_pip = ".venv/bin/pip install -U pip" if groups else None  # --group came with 25.1.
        setup = _joined([_VENV, newer_pip, " ".join([".venv/bin/pip install", *wanted])])
        yield way("python3", setup, ".venv/bin/python -m pytest")
    if has_tests:
        yield way("python3", None, "python3 -m pytest")


def _for_tests(groups: Mapping[str, object]) -> list[str]:
    """One at most, since `dev` often holds the others and much more."""
    return [name for name in _TEST_GROUPS if name in groups][:1]


def _javascript(root: Path) -> Iterator[_Way]:
    try:
        package = msgspec.json.decode(_text(root / "package.json"), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return
    manager, setup = _package_manager(root, package)
    scripts = {name for name, text in _table(package, "scripts").items() if text and not str(text).startswith("echo ")}
    checks = [f"{manager} {'run test' if manager == 'bun' else 'test'}"] if "test" in scripts else []
    if not checks and manager == "pnpm" and (root / "pnpm-workspace.yaml").exists():
        checks += ["pnpm --recursive test"] if _members_have_tests(root) else []
    elif not checks and manager == "npm" and "workspaces" in package:
        checks += ["npm test --workspaces --if-present"] if _members_have_tests(root) else []
    if checks and "build" in scripts:  # Tests may import what is built.
        checks.append(f"{manager} run build && {checks[0]}")
    # `test` often runs an audit too, which needs the network.
    checks += [f"{manager} run {name}" for name in _UNIT_TEST_SCRIPTS if name in scripts][:1]
    if checks and "nyc" in _table(package, "devDependencies"):  # Old versions write to the home folder.
        checks.append(f"HOME=$TMPDIR {checks[-1]}")
    yield from (_Way(manager, setup, check) for check in checks)
    if not checks:
        yield _Way(manager, setup, None)


def _package_manager(root: Path, package: Mapping[str, object]) -> tuple[str, str]:
    """Its name, and its command to install."""
    named = str(package.get("packageManager")).partition("@")[0]
    locked = next((manager for lock, manager in _LOCK_FILES.items() if (root / lock).exists()), None)
    by_workspace = "pnpm" if (root / "pnpm-workspace.yaml").exists() else None
    manager = locked or (named if named in _LOCK_FILES.values() else by_workspace) or "npm"
    if manager == "npm":
        return manager, "npm ci" if locked else "npm install"
    install = f"{manager} install --frozen-lockfile" if locked else f"{manager} install"
    # From version 11, pnpm fails if it skips the build script of a dependency. Before, it only warned.
    if manager == "pnpm" and not re.search("allowBuilds|strictDepBuilds", _text(root / "pnpm-workspace.yaml")):
        install += " --config.strict-dep-builds=false"
    return manager, install


def _members_have_tests(root: Path) -> bool:
    members = itertools.chain(root.glob("*/package.json"), root.glob("*/*/package.json"))
    return any(
        re.search(r'"test"\s*:\s*"(?!echo |")', _text(path)) for path in members if "node_modules" not in path.parts
    )


def _others(root: Path) -> Iterator[_Way]:
    def has(*names: str) -> bool:
        return any((root / name).is_file() for name in names)

    if has("Cargo.toml"):
        yield _Way("cargo", None, "cargo test")
    if has("go.mod"):
        yield _Way("go", None, "go test ./...")
    if has("Gemfile.lock"):
        has_rspec = re.search(r"\brspec\b", _text(root / "Gemfile.lock"))
        yield _Way("bundle", "bundle install", "bundle exec rspec" if has_rspec else None)
    if has("composer.lock"):
        has_phpunit = "phpunit/phpunit" in _text(root / "composer.lock")
        yield _Way("composer", "composer install", "vendor/bin/phpunit" if has_phpunit else None)
    if has("mix.exs"):
        yield _Way("mix", None, "mix deps.get && mix test")
    if has("pom.xml"):
        yield _Way("mvn", None, "./mvnw -q test" if has("mvnw") else "mvn -q test")
    if has("build.gradle", "build.gradle.kts"):
        yield _Way("gradle", None, "./gradlew test" if has("gradlew") else "gradle test")


def _make_target(root: Path) -> tuple[str, bool] | None:
    """Its name, and whether its rule mentions containers."""
    makefile = next(filter(None, (_text(root / name) for name in ("GNUmakefile", "makefile", "Makefile"))), "")
    for name in ("test", "check"):
        if rule := re.search(rf"(?m)^{name} *:(?!=).*(\n(\t.*|#.*)?$)*", makefile):
            return name, _CONTAINERS.search(re.sub("#.*", "", rule[0])) is not None
    return None


def _joined(commands: Iterable[str | None]) -> str | None:
    return " && ".join(filter(None, commands)) or None


def _table(document: object, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _text(path: Path) -> str:
    if path.is_file():
        with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_CHARACTERS)
    return ""
