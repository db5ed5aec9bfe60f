"""What a project's dependency files say about setting it up and checking it."""

import hashlib
from pathlib import Path

from orchestrate.worktrees.git import Git

_MANIFESTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "requirements/*.txt", "constraints*.txt"),
    *("Pipfile", "environment.y*ml", "package.json", "package-lock.json", "npm-shrinkwrap.json", "pnpm-*.yaml"),
    *("bun.lockb", "*.lock", "Cargo.toml", "go.mod", "go.sum", "Gemfile", "*.gemspec", "composer.json", "mix.exs"),
    *("pom.xml", "*.gradle", "*.gradle.kts", "*.csproj", "Package.swift", "pubspec.yaml"),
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


async def fingerprint(worktree: Git) -> str:
    """A digest of the dependency files as they are on disk. When it changes, set-up has to run again."""
    patterns = [f":(glob)**/{name}" for name in _MANIFESTS]
    listed = await worktree.run("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *patterns)
    digest = hashlib.sha256()
    for path in sorted(set(listed.fields)):
        if (file := worktree.cwd / path).is_file():
            digest.update(repr((path, hashlib.sha256(file.read_bytes()).hexdigest())).encode())
    return digest.hexdigest()


def suggest_setup(root: Path) -> str | None:
    found = (
        next((command for name, command in ecosystem.items() if (root / name).is_file()), None)
        for ecosystem in _SETUP_COMMANDS
    )
    return " && ".join(filter(None, found)) or None
