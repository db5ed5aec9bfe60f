"""Where the user's home and `ORCHESTRATE_HOME` are."""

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
