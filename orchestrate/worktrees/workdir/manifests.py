"""What a project's dependency files say about setting it up and checking it."""

import hashlib
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import translate
from pathlib import Path

import trio

from orchestrate.worktrees.git import Git

_MANIFESTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "requirements/*.txt", "constraints*.txt"),
    *("Pipfile", "environment.y*ml", "package.json", "package-lock.json", "npm-shrinkwrap.json", "pnpm-*.yaml"),
    *("bun.lockb", "*.lock", "Cargo.toml", "go.mod", "go.sum", "Gemfile", "*.gemspec", "composer.json", "mix.exs"),
    *("pom.xml", "*.gradle", "*.gradle.kts", "*.csproj", "Package.swift", "pubspec.yaml"),
    *("*requirements*.in", ".python-version", ".npmrc", ".yarnrc.yml"),
)
_MANIFEST = re.compile("|".join(translate(f"*/{pattern}") for pattern in _MANIFESTS))
# Unlike an editable install, this puts a copy of the sources where the checks will import it.
_COPIES_PROJECT = re.compile(
    r"pip[\d.]* install\b[^;&|\n]*(?<!-e)(?<!--editable)(?<!-f)(?<!--find-links) ['\"]?\./?(?![\w/.])|--no-editable"
)

_VENV = "python3 -m venv .venv && .venv/bin/pip install"
# For each ecosystem, the most specific file first.
_SETUP_COMMANDS = (
    {
        "uv.lock": "uv sync --frozen",
        "poetry.lock": "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install",
        "requirements.txt": f"{_VENV} -r requirements.txt",
        "pyproject.toml": f"{_VENV} -e .",
        "setup.py": f"{_VENV} -e .",
    },
    {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "bun.lock": "bun install --frozen-lockfile",
        "package-lock.json": "npm ci",
        "package.json": "npm install",
    },
    {"Gemfile.lock": "bundle install"},
    {"composer.lock": "composer install"},
)

_HAS_TEST_SCRIPT = ("package.json", r'"scripts"\s*:\s*\{(?:[^}"]|"(?:[^"\\]|\\.)*")*?"test"\s*:\s*"(?!echo |")')
_PYTEST_SIGNS = (
    *((name, r"\bpytest\b") for name in ("pyproject.toml", "setup.cfg", "tox.ini", "requirements.txt")),
    *((name, "") for name in ("pytest.ini", "conftest.py", "tests/conftest.py")),
    ("requirements-dev.txt", r"\bpytest\b"),
)
# For each ecosystem: the files that show it has tests, with a pattern to find in each, and then the commands as above.
_CHECK_COMMANDS = (
    (
        _PYTEST_SIGNS,
        {"uv.lock": "uv run pytest -q", "poetry.lock": "poetry run pytest -q", ".": "python3 -m pytest -q"},
    ),
    (
        [_HAS_TEST_SCRIPT],
        {"pnpm-lock.yaml": "pnpm test", "yarn.lock": "yarn test", "bun.lock": "bun run test", ".": "npm test"},
    ),
    ([("Cargo.toml", "")], {".": "cargo test"}),
    ([("go.mod", "")], {".": "go test ./..."}),
    ([("Gemfile.lock", r"\brspec\b")], {".": "bundle exec rspec"}),
    ([("composer.lock", "phpunit/phpunit")], {".": "vendor/bin/phpunit"}),
    ([("mix.exs", "")], {".": "mix deps.get && mix test"}),
    ([("pom.xml", "")], {"mvnw": "./mvnw -q test", ".": "mvn -q test"}),
    ([("build.gradle", ""), ("build.gradle.kts", "")], {"gradlew": "./gradlew test", ".": "gradle test"}),
)
_MAX_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Checks:
    verify: str
    setup: str | None

    @property
    def as_options(self) -> str:
        return shlex.join([*(["--setup", self.setup] if self.setup else []), "--verify", self.verify])


def is_manifest(path: str) -> bool:
    return _MANIFEST.match(f"/{path}") is not None


async def fingerprint(git: Git, tree: str, setup_command: str) -> str:
    """A digest of the dependency files and of the files that the command names. When it changes, set-up runs again."""
    entries = (await git.run("ls-tree", "-r", "-z", tree)).fields
    return await trio.to_thread.run_sync(_digest, entries, setup_command)


def _digest(entries: list[str], setup_command: str) -> str:
    named = set(re.findall(r"[\w.@+-]+", setup_command))
    named |= {"Makefile", "makefile", "GNUmakefile"} if "make" in named else set()
    needs_all = _COPIES_PROJECT.search(setup_command)
    digest = hashlib.sha256()
    for entry in entries:
        path = entry.partition("\t")[2]
        if needs_all or is_manifest(path) or path.rpartition("/")[2] in named:
            digest.update(os.fsencode(entry) + b"\0")
    return digest.hexdigest()


def suggest_setup(root: Path) -> str | None:
    return " && ".join(_setup_commands(root)) or None


def suggest_checks(root: Path, *, has_setup: bool) -> Checks | None:
    """No text of the repository's gets into a command. A Makefile's target stands for all of its ecosystems."""
    makefile = next((name for name in ("GNUmakefile", "makefile", "Makefile") if (root / name).is_file()), "")
    of_make = [f"make {target}" for target in ("test", "check") if _holds(root / makefile, rf"(?m)^{target} *:(?!=)")]
    found = of_make[:1] or [
        command
        for signs, commands in _CHECK_COMMANDS
        if any(_holds(root / name, pattern) for name, pattern in signs) and (command := _most_specific(root, commands))
    ]
    # A new virtual environment may well lack the test runner, so plain Python is checked with the user's own.
    setup = [command for command in _setup_commands(root) if not (has_setup or command.startswith(_VENV))]
    return Checks(" && ".join(found), " && ".join(setup) or None) if found else None


def _setup_commands(root: Path) -> list[str]:
    return [command for ecosystem in _SETUP_COMMANDS if (command := _most_specific(root, ecosystem))]


def _most_specific(root: Path, commands: dict[str, str]) -> str | None:
    return next((command for name, command in commands.items() if (root / name).exists()), None)


def _holds(path: Path, pattern: str) -> bool:
    if path.is_file():
        with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
            return re.search(pattern, file.read(_MAX_CHARACTERS)) is not None
    return False
