"""What a project's dependency files say about setting it up and checking it."""

import hashlib
import os
import re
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
    found = (
        next((command for name, command in ecosystem.items() if (root / name).is_file()), None)
        for ecosystem in _SETUP_COMMANDS
    )
    return " && ".join(filter(None, found)) or None
