"""Where the instruction files of a directory are looked for, and where the repository's own would lead."""

import os
from collections.abc import Mapping
from pathlib import Path

from orchestrate.config.home import claude_folder, managed_folders, orchestrate_home, user_home
from orchestrate.config.settings_file import SettingsFile
from orchestrate.extensions.instructions import Finder, Places


def places_of(directory: Path, project: Path, environment: Mapping[str, str], copy: Path | None = None) -> Places:
    personal = [claude_folder(environment).resolve(), orchestrate_home(environment)]
    managed = list(dict.fromkeys(managed_folders(environment)))
    return Places(directory.resolve(), project, user_home(environment), personal, managed, copy)


def ways_out(directory: Path, project: Path, environment: Mapping[str, str]) -> list[SettingsFile]:
    """An import from outside the project is trusted like a setting. It blocks."""
    # Files are followed, to name what they import in turn. A folder is approved whole, and might be huge.
    finder = Finder(places_of(directory, project, environment), is_approved=os.path.isfile)
    finder.for_project()
    return [SettingsFile(source, imports=[str(target)]) for source, target in dict.fromkeys(finder.ways_out)]
