"""The settings files that apply in a directory, in their order of precedence."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrate.config.extensions import Found
from orchestrate.config.home import orchestrate_home, user_home
from orchestrate.config.mcp_servers import Sources
from orchestrate.config.settings_file import SettingsFile, read_settings_file
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.extensions.origins import Origin
from orchestrate.policy.path_patterns import Anchors

_SYSTEM_FOLDERS = (
    ("/Library/Application Support/orchestrate", "/Library/Application Support/ClaudeCode")
    if sys.platform == "darwin"
    else ("/etc/orchestrate", "/etc/claude-code")
)

_PROFILES = "/Library/Managed Preferences"


@dataclass(frozen=True)
class Settings:
    """Each list has the highest first."""

    anchors: Anchors
    """For rules that are given as flags."""
    managed: list[SettingsFile]
    repository: list[SettingsFile]
    user: list[SettingsFile]
    origins: Sequence[Origin] = ()
    definitions: Sequence[Definition] = ()
    extensions: Found = field(default_factory=Found)
    mcp: Sources = field(default_factory=Sources)
    protected: tuple[str, ...] = ()
    """Where all these really are."""


def managed_folders(environment: Mapping[str, str]) -> list[Path]:
    """Ours and Claude Code's."""
    return [Path(environment.get("ORCHESTRATE_MANAGED_DIR") or folder) for folder in _SYSTEM_FOLDERS]


def claude_folder(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("CLAUDE_CONFIG_DIR") or user_home(environment) / ".claude")


def read_settings(directory: Path, project: Path, environment: Mapping[str, str], tools: Collection[str]) -> Settings:
    home, seen = user_home(environment), set()

    def read(path: Path, slash: Path, *, is_ours: bool, is_managed: bool = False) -> list[SettingsFile]:
        # In the home folder, or with it as a repository, the user's files would be the project's as well.
        if not os.path.lexists(path) or (place := path.parent.resolve() / path.name) in seen:
            return []
        seen.add(place)
        anchors = Anchors(slash, directory, project, home)
        return [read_settings_file(path, anchors, tools, is_ours=is_ours, is_managed=is_managed)]

    def managed_in(folder: Path, *, is_ours: bool) -> list[SettingsFile]:
        paths = (*reversed(_drop_ins(folder)), folder / "managed-settings.json")
        return [file for path in paths for file in read(path, project, is_ours=is_ours, is_managed=True)]

    def pair(ours: Path, theirs: Path, name: str, slash: Path | None = None) -> list[SettingsFile]:
        return read(ours / name, slash or ours, is_ours=True) + read(theirs / name, slash or theirs, is_ours=False)

    ours, theirs = managed_folders(environment)
    our_managed, their_managed = managed_in(ours, is_ours=True), managed_in(theirs, is_ours=False)
    _check_can_be_met(our_managed, their_managed, ours)
    user = pair(orchestrate_home(environment), claude_folder(environment), "settings.json")
    repository = []
    for folder in (directory, project):  # Claude Code looks where it is started.
        places = (folder / ".orchestrate", folder / ".claude")
        repository += pair(*places, "settings.local.json", directory) + pair(*places, "settings.json", folder)
    return Settings(Anchors(directory, directory, project, home), our_managed + their_managed, repository, user)


def _drop_ins(folder: Path) -> list[Path]:
    """In the order of their names. Each goes above those before it."""
    try:
        paths = sorted((folder / "managed-settings.d").iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}. Have it made readable.") from error
    return [path for path in paths if path.suffix.lower() == ".json" and not path.name.startswith(".")]


def _check_can_be_met(ours: Sequence[SettingsFile], theirs: Sequence[SettingsFile], our_folder: Path) -> None:
    """An administrator who has written managed settings for us has said what holds in place of the rest."""
    if ours:
        return
    unmet = [each for file in theirs for each in file.restrictions.unmet]
    unmet += [f"{path} holds a policy" for path in Path(_PROFILES).glob("**/com.anthropic.claudecode.plist")]
    if unmet:
        raise UsageError(
            f"{unmet[0]}, which orchestrate cannot follow. "
            f"Ask your administrator to put what should hold here in {our_folder / 'managed-settings.json'}."
        )
