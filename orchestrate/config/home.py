"""Where the user's home, `ORCHESTRATE_HOME` and the folders of settings are."""

import sys
from collections.abc import Mapping
from pathlib import Path

from orchestrate.config.privacy import make_private
from orchestrate.errors import UsageError


def orchestrate_home(environment: Mapping[str, str]) -> Path:
    chosen = environment.get("ORCHESTRATE_HOME")
    return (Path(chosen).expanduser() if chosen else user_home(environment) / ".orchestrate").resolve()


def prepare_home(path: Path) -> None:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path / "runs").mkdir(mode=0o700, exist_ok=True)
        if not (ignore := path / "runs" / ".gitignore").exists():
            ignore.write_text("*\n")  # Some people's home folder is a repository.
    except OSError as error:
        raise UsageError(
            f"Cannot keep runs in {path}: {error.strerror}. Set ORCHESTRATE_HOME to a folder you can write to."
        ) from error
    make_private(path)


def user_home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HOME") or Path.home())


_SYSTEM_FOLDERS = (
    ("/Library/Application Support/orchestrate", "/Library/Application Support/ClaudeCode")
    if sys.platform == "darwin"
    else ("/etc/orchestrate", "/etc/claude-code")
)


def managed_folders(environment: Mapping[str, str]) -> list[Path]:
    """Ours and Claude Code's."""
    return [Path(environment.get("ORCHESTRATE_MANAGED_DIR") or folder) for folder in _SYSTEM_FOLDERS]


def claude_folder(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("CLAUDE_CONFIG_DIR") or user_home(environment) / ".claude")
