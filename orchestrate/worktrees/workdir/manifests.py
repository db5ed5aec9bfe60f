"""Which files name a project's dependencies, and so when its set-up has to run again."""

import hashlib
import os
import re
from fnmatch import translate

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
