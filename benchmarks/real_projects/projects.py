"""The projects, and how a git repository is made from a release of each."""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Environment = Mapping[str, str]
PYTHON_PACKAGE, NODE_PACKAGE = "humanize", "escape-goat"


@dataclass(frozen=True)
class Project:
    name: str
    manager: Literal["pip", "uv", "npm", "pnpm"]
    releases: Mapping[str, str]
    """By the folder that each is unpacked in."""
    changelog: str
    rename: tuple[str, str]
    add: str
    """The command that adds the dependency."""
    manifests: tuple[str, ...]
    """The files that must name it afterwards."""
    is_workspace: bool = False

    @property
    def is_python(self) -> bool:
        return self.manager in ("pip", "uv")

    @property
    def package(self) -> str:
        return PYTHON_PACKAGE if self.is_python else NODE_PACKAGE

    @property
    def use(self) -> str:
        """A command that fails unless the dependency is installed."""
        if self.is_python:
            return f".venv/bin/python -c 'import {self.package}'"
        return f"(cd {Path(self.manifests[0]).parent} && node -e 'import(\"{self.package}\")')"


_UV, _NPM = ("pyproject.toml", "uv.lock"), ("package.json", "package-lock.json")
_UV_ADD, _NPM_ADD = f"uv add {PYTHON_PACKAGE}", f"npm install {NODE_PACKAGE}"
_PIP_ADD = f".venv/bin/pip install {PYTHON_PACKAGE}"

# fmt: off
PROJECTS = (
    Project("cachetools", "pip", {".": "cachetools==8.0.5"}, "CHANGELOG.rst",
            ("tests/test_lru.py", "tests/test_least_recent.py"), _PIP_ADD, ("pyproject.toml",)),
    Project("click", "uv", {".": "click==8.5.1"}, "CHANGES.md",
            ("tests/test_basic.py", "tests/test_basics.py"), _UV_ADD, _UV),
    Project("pluggy", "uv", {".": "pluggy==1.7.0"}, "CHANGELOG.rst",
            ("testing/test_tracer.py", "testing/test_tracing.py"), _UV_ADD, _UV),
    Project("sqlparse", "uv", {".": "sqlparse==0.6.1"}, "CHANGELOG",
            ("tests/test_split.py", "tests/test_splitting.py"), _UV_ADD, _UV),
    Project("mcp", "uv", {".": "mcp==1.1.2"}, "CHANGELOG.md",
            ("tests/test_types.py", "tests/test_wire_types.py"),
            f"uv add --python python3 --package mcp-simple-tool {PYTHON_PACKAGE}",
            ("examples/servers/simple-tool/pyproject.toml", "uv.lock"), is_workspace=True),
    Project("minimist", "npm", {".": "minimist@1.2.8"}, "CHANGELOG.md",
            ("test/bool.js", "test/booleans.js"), _NPM_ADD, _NPM),
    Project("fast-uri", "npm", {".": "fast-uri@4.2.4"}, "CHANGELOG.md",
            ("test/equal.test.js", "test/equality.test.js"), _NPM_ADD, _NPM),
    # npm's tarballs hold single packages, so this workspace is put together from two.
    Project("fastify-parts", "pnpm", {"packages/error": "@fastify/error@5.0.0", "packages/uri": "fast-uri@4.2.4"},
            "CHANGELOG.md", ("packages/uri/test/equal.test.js", "packages/uri/test/equality.test.js"),
            f"pnpm --filter fast-uri add {NODE_PACKAGE} --config.strict-dep-builds=false",
            ("packages/uri/package.json", "pnpm-lock.yaml"), is_workspace=True),
)
# fmt: on


def build(project: Project, root: Path, environment: Environment) -> None:
    """One commit, tagged as the release, with the files that the project's own repository has and a release lacks."""

    def run(*command: str) -> None:
        subprocess.run(command, cwd=root, env=environment, check=True, capture_output=True, text=True)

    for folder, release in project.releases.items():
        _unpack(release, root / folder, is_python=project.is_python)
    if not (root / project.changelog).exists():
        (root / project.changelog).write_text("# Changelog\n\n")
    if project.manager == "pnpm":
        (root / "package.json").write_text(json.dumps({"name": project.name, "private": True}) + "\n")
        (root / "pnpm-workspace.yaml").write_text("packages:\n  - packages/*\n")
        run("pnpm", "install", "--lockfile-only")
    elif project.manager == "npm":
        run("npm", "install", "--package-lock-only", "--ignore-scripts")
    if not (root / ".gitignore").exists():
        ignored = ("__pycache__", "*.egg-info") if project.is_python else ("node_modules", "coverage", ".nyc_output")
        (root / ".gitignore").write_text("".join(f"{name}\n" for name in ignored))
    for built in list(root.glob("**/*.egg-info")):
        shutil.rmtree(built)
    (root / "PKG-INFO").unlink(missing_ok=True)  # Without it, setuptools-scm has to ask git for the version.
    version = next(iter(project.releases.values())).replace("==", "@").rpartition("@")[2]
    run("git", "init", "--initial-branch", "main")
    run("git", "add", "--all")
    run("git", "clean", "-dfX")
    run("git", "commit", "--message", f"Release {version}")
    run("git", "tag", "--annotate", "--message", version, f"v{version}")


def _unpack(release: str, target: Path, *, is_python: bool) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", release.partition("==")[0]]
    with tempfile.TemporaryDirectory() as scratch:
        command = [*(pip if is_python else ["npm", "pack"]), release]
        subprocess.run(command, cwd=scratch, check=True, capture_output=True, text=True)
        (archive,) = Path(scratch).iterdir()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(archive) as files:
            files.extractall(unpacked := Path(scratch, "unpacked"), filter="data")
        (top,) = unpacked.iterdir()
        shutil.move(top, target)
