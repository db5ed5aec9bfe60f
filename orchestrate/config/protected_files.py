"""The files that steer later runs, by where they really are.

A `.claude` folder is protected by its name. But a link in it can lead into the project, `CLAUDE_CONFIG_DIR` can name
any folder, and a plugin or the user's own settings can be the very folder that agents work in.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrate.config.home import managed_folders, orchestrate_home
from orchestrate.config.settings import Settings
from orchestrate.extensions.definitions import Library
from orchestrate.extensions.origins import Origin, Walk
from orchestrate.extensions.plugins import MANIFEST
from orchestrate.policy.agent_paths import has_protected_name

_RUN_OR_WIDEN = ("agents", "commands", "skills", "hooks", "settings.json")
_USERS_WORDS = ("rules", "output-styles")


def protected_files(settings: Settings, library: Library, environment: Mapping[str, str]) -> tuple[str, ...]:
    """As few real paths as will do. It blocks."""
    project, state = settings.anchors.project, orchestrate_home(environment)
    too_wide = {each for folder in (project, settings.anchors.home, state) for each in (folder, *folder.parents)}

    def is_wanted(path: Path) -> bool:
        if path in too_wide or path.is_relative_to(state):
            return False
        return os.path.lexists(path) or (
            path.is_relative_to(project) and not has_protected_name(path.relative_to(project))
        )

    named = {*_loaded(settings, library), *managed_folders(environment)}
    named |= {path for origin in settings.origins for path in _places(origin)}
    paths = set(filter(is_wanted, (Path(os.path.realpath(path)) for path in named)))
    return tuple(str(path) for path in sorted(paths) if paths.isdisjoint(path.parents))


def _loaded(settings: Settings, library: Library) -> Iterator[Path]:
    yield from (file.path for file in settings.files)
    yield from (path for each in library.definitions.values() if (path := Path(each.source)).is_absolute())
    for skill in settings.extensions.namespace.skills.values():
        yield from (Path(skill.source), Path(skill.variables["CLAUDE_SKILL_DIR"]))


def _places(origin: Origin) -> Iterator[Path]:
    folder = origin.folder
    yield folder
    if origin.plugin:
        yield from ((folder / MANIFEST).parent, folder / "hooks", folder / "bin")
        yield from (place for places in origin.plugin.places.values() for place in places)
        return
    yield from (folder / name for name in _RUN_OR_WIDEN)
    if not origin.is_repository:  # These may import any file. A repository's are no more than its CLAUDE.md.
        yield folder / "CLAUDE.md"
        for place in (folder / name for name in _USERS_WORDS):
            yield from (place, *Walk([]).files(place))
