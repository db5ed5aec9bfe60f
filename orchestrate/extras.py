"""Optional dependencies, and what to type when one is missing."""

import json
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote

from orchestrate.errors import UsageError


def require_extra(extra: str, modules: Iterable[str], who: str, kind: type[UsageError] = UsageError) -> None:
    """It imports the modules, so it blocks."""
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            command = shlex.join([sys.executable, "-m", "pip", "install", f"{_project()}[{extra}]"])
            raise kind(f"{who} needs the package {module}, which is not installed. Type:\n  {command}") from error


def _project() -> str:
    """By its path: the name on PyPI is not ours."""
    from importlib import metadata

    if ((folder := Path(__file__).parents[1]) / "pyproject.toml").is_file():
        return str(folder)
    with suppress(metadata.PackageNotFoundError, ValueError, KeyError):
        source: str = json.loads(metadata.distribution("orchestrate").read_text("direct_url.json") or "")["url"]
        if source.startswith("file://"):
            return unquote(source.removeprefix("file://"))
    return "/path/to/your/clone/of/orchestrate"
