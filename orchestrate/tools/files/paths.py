"""Paths as a model writes them and as it is shown them."""

import os
from pathlib import Path

from orchestrate.policy.access import Access, ReadsPath, WritesPath
from orchestrate.text import did_you_mean, printable
from orchestrate.tools.contract import Call, ToolError
from orchestrate.tools.workspace import Workspace


def locate(path: str, workspace: Workspace) -> Path:
    try:
        return workspace.resolve(path)
    except (ValueError, RuntimeError) as error:  # A NUL, a loop of links, an unknown ~user.
        raise ToolError(f"{path!r} is not a usable path: {printable(str(error))}") from error


def as_judged(path: Path, call: Call) -> Path:
    """A background command can change a link between the gate's look at it and the tool's."""
    judged = [each.path for each in call.accesses if isinstance(each, ReadsPath | WritesPath)]
    if judged and path not in judged:
        raise ToolError("A link on the way to this path has just changed. Try again.")
    return path


def reading(path: str, workspace: Workspace) -> list[Access]:
    return [ReadsPath(locate(path, workspace), _as_written(path, workspace))]


def writing(path: str, workspace: Workspace) -> list[Access]:
    return [WritesPath(locate(path, workspace), _as_written(path, workspace))]


def _as_written(path: str, workspace: Workspace) -> Path:
    return Path(os.path.normpath(workspace.cwd / Path(path).expanduser()))


def label(path: Path, workspace: Workspace) -> str:
    """The path on one line, whatever bytes its name holds."""
    return printable(workspace.display(path).replace("\n", "\\n"))


def require_existing(path: Path, workspace: Workspace) -> None:
    if path.exists():
        return
    missing = next(part for part in (path, *path.parents) if part.parent.exists())
    siblings = os.listdir(missing.parent) if missing.parent.is_dir() else []  # noqa: PTH208
    hint = did_you_mean(missing.name, siblings) or f" Relative paths start at {workspace.cwd}."
    raise ToolError(f"{label(path, workspace)} does not exist.{printable(hint)}")
