"""Runs as `sitecustomize` in each Python that a project's check starts, and reports imports from the user's checkout.

It runs in the project's interpreter, not ours, so it uses nothing but the standard library.
"""

from __future__ import annotations

import atexit
import importlib.machinery
import importlib.util
import json
import sys
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).parent


def _location(name: str) -> Path | None:
    with suppress(Exception):
        spec = importlib.util.find_spec(name)
        if spec and spec.has_location and spec.origin:
            return Path(spec.origin).resolve()
        if spec and spec.submodule_search_locations:
            return Path(next(iter(spec.submodule_search_locations))).resolve()
    return None


def _report() -> None:
    with suppress(OSError):
        question = json.loads((HERE / "question.json").read_text("utf-8"))
        for name in question["names"]:
            path = _location(name)
            folders = [str(folder) for folder in path.parents] if path else []
            is_installed_copy = any(folder.endswith("-packages") for folder in folders)
            if question["checkout"] in folders and question["worktree"] not in folders and not is_installed_copy:
                (HERE / "answer.json").write_text(json.dumps([name, str(path), sys.executable]), "utf-8")


def _run_the_one_we_shadow() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", [each for each in sys.path if Path(each) != HERE])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    atexit.register(_report)
    _run_the_one_we_shadow()
