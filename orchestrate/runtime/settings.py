"""The settings files that apply in a directory, in their order of precedence."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrate.agents.origins import Origin
from orchestrate.policy.path_patterns import Anchors
from orchestrate.runtime.extensions import Found
from orchestrate.runtime.home import Home, user_home
from orchestrate.runtime.mcp.sources import Sources
from orchestrate.runtime.settings_file import SettingsFile, read_settings_file

_SYSTEM_FOLDERS = (
    ("/Library/Application Support/orchestrate", "/Library/Application Support/ClaudeCode")
    if sys.platform == "darwin"
    else ("/etc/orchestrate", "/etc/claude-code")
)


@dataclass(frozen=True)
class Settings:
    """Each list has the highest first."""

    anchors: Anchors
    """For rules that are given as flags."""
    managed: list[SettingsFile]
    repository: list[SettingsFile]
    user: list[SettingsFile]
    origins: Sequence[Origin] = ()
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

    def read(path: Path, slash: Path, *, is_ours: bool) -> list[SettingsFile]:
        # In the home folder, or with it as a repository, the user's files would be the project's as well.
        if not os.path.lexists(path) or (place := path.parent.resolve() / path.name) in seen:
            return []
        seen.add(place)
        return [read_settings_file(path, Anchors(slash, directory, project, home), tools, is_ours=is_ours)]

    def pair(ours: Path, theirs: Path, name: str, slash: Path | None = None) -> list[SettingsFile]:
        return read(ours / name, slash or ours, is_ours=True) + read(theirs / name, slash or theirs, is_ours=False)

    ours, theirs = managed_folders(environment)
    managed = pair(ours, theirs, "managed-settings.json", project)
    user = pair(Home.locate(environment).path, claude_folder(environment), "settings.json")
    repository = []
    for folder in (directory, project):  # Claude Code looks where it is started.
        places = (folder / ".orchestrate", folder / ".claude")
        repository += pair(*places, "settings.local.json", directory) + pair(*places, "settings.json", folder)
    return Settings(Anchors(directory, directory, project, home), managed, repository, user)
