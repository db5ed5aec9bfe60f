"""Keeps a worktree's commands on the worktree's code. An editable install of the checkout would test the wrong one."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from orchestrate.errors import UsageError
from orchestrate.text import packaged_text
from orchestrate.worktrees.workdir.worktree import Worktree

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH")
_ENVIRONMENT_ROOTS = ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")
_INSTALLS_PROJECT = re.compile(
    r"(^|[;&|\n(])\s*(python[\d.]* -m )?pip[\d.]* install[^;&|]*\s['\"]?(-e|--editable|\.(?![\w/]))"
)
_HAS_OWN_ENVIRONMENT = re.compile(r"activate|\bPATH=|--target|--prefix")
_OWN_ENVIRONMENT = (
    "Give each worktree an environment of its own, for example:\n"
    "  --setup 'python3 -m venv .venv && .venv/bin/pip install -e . pytest' --verify '.venv/bin/pytest'"
)


def redirect(environment: Mapping[str, str], checkout: Path, worktree: Path) -> dict[str, str]:
    """Point search paths that lead into the checkout at the same place in the worktree."""

    def inside_checkout(entry: str) -> Path | None:
        path = Path(entry).resolve() if Path(entry).is_absolute() else None
        return path.relative_to(checkout) if path and path.is_relative_to(checkout) else None

    def moved(entry: str) -> str:
        relative = inside_checkout(entry)
        return entry if relative is None else str(worktree / relative)

    result = {
        name: value
        for name, value in environment.items()
        if name not in _ENVIRONMENT_ROOTS or inside_checkout(value) is None
    }
    for name in result.keys() & _SEARCH_PATHS:
        result[name] = os.pathsep.join(map(moved, result[name].split(os.pathsep)))
    return result


def check_setup_is_local(setup: str) -> None:
    """Checked before it runs, because by then it has already re-pointed the user's own environment."""
    if _INSTALLS_PROJECT.search(setup) and not _HAS_OWN_ENVIRONMENT.search(setup):
        raise UsageError(
            f"--setup `{setup}` would install every worktree into one shared Python environment, "
            f"so the checks would test whichever came last. {_OWN_ENVIRONMENT}"
        )


class ImportProbe:
    """Watches where the project's own modules resolve, in whichever interpreters a command really starts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def arm(self, worktree: Worktree, checkout: Path, environment: Mapping[str, str]) -> dict[str, str]:
        """Returns the environment to run the command in."""
        names = _top_level_modules((await worktree.git.run("ls-files", "-z", "--", "*.py")).fields)
        if not names:
            return dict(environment)
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / "sitecustomize.py").write_text(packaged_text(__package__, "import_probe.py"), "utf-8")
        question = {"names": names, "checkout": str(checkout), "worktree": str(worktree.path)}
        (self._folder / "question.json").write_text(json.dumps(question), "utf-8")
        search = os.pathsep.join(filter(None, [str(self._folder), environment.get("PYTHONPATH")]))
        # An import from the checkout would otherwise leave bytecode there.
        return {**environment, "PYTHONPATH": search, "PYTHONDONTWRITEBYTECODE": "1"}

    def check(self) -> None:
        answer = self._folder / "answer.json"
        if answer.exists():
            name, path, python = json.loads(answer.read_text("utf-8"))
            raise UsageError(
                f"In a fresh worktree, {python} imports {name!r} from your checkout ({path}), most likely through an "
                f"editable install. The checks would test that code and not the agents' work. {_OWN_ENVIRONMENT}"
            )


def _top_level_modules(files: list[str]) -> list[str]:
    paths = [PurePosixPath(file) for file in files]
    packages = {path.parent for path in paths if path.name == "__init__.py"}
    names = {package.name for package in packages if package.parent not in packages}
    names |= {path.stem for path in paths if str(path.parent) in (".", "src")}
    names |= {path.parts[1] for path in paths if path.parts[0] == "src"}  # Namespace packages have no `__init__.py`.
    return sorted(name for name in names if name.isidentifier() and not name.startswith("__"))
