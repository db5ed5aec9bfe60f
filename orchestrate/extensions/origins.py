"""Where extensions come from, and the walk that finds their files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrate.errors import UsageError
from orchestrate.extensions.plugins import Plugin, read_plugin
from orchestrate.text import MB, check_regular, read_user_file

Kind = Literal["agents", "commands", "skills", "output-styles", "rules"]

_EXTENSIONS = re.compile(r"/\.(claude|orchestrate)/(agents|commands|skills|output-styles|plugins)/")
_MOST_FOLDERS = 20_000
"""A link can lead to the whole disk."""


@dataclass(frozen=True)
class Origin:
    folder: Path
    """An `.orchestrate` or `.claude` folder, or a plugin's own."""
    is_repository: bool = False
    """Whether it is in the repository. Anyone may have written that, so what runs or widens anything needs trust."""
    plugin: Plugin | None = None
    subfolder: str = ""
    """If it is nested: the part of the project that it is about. Only its skills count."""

    @property
    def prefix(self) -> str:
        """What the names of its skills, commands, agents and styles begin with."""
        return f"{self.plugin.name}:" if self.plugin else ""

    def places(self, kind: Kind) -> list[Path]:
        """Folders, or for a plugin also single files. They may not exist."""
        if self.subfolder and kind != "skills":
            return []
        if self.plugin is None:
            return [self.folder / kind]
        return [] if kind == "rules" else self.plugin.places[kind]

    def read(self, path: Path) -> str:
        """The text of one of its files. Raises `UsageError`."""
        check_regular(path)
        if self.is_repository and not self._may_lead_to(target := path.resolve()):
            raise UsageError(f"{path} is a link to {target}, which may be private. Put a copy in its place.")
        return read_user_file(path, max_bytes=MB)

    def _may_lead_to(self, target: Path) -> bool:
        """A cloned repository could point a link at any file, and have it sent to the model."""
        is_extension = target.name.lower() == "skill.md" or bool(_EXTENSIONS.search(str(target)))
        return target.suffix.lower() == ".md" and (is_extension or target.is_relative_to(self.folder.parent.resolve()))


def find_origins(
    *,
    project: Path,
    orchestrate_home: Path,
    claude_home: Path,
    directory: Path | None = None,
    plugin_folders: Sequence[Path] = (),
) -> list[Origin]:
    """The project's from `directory` up to its top, the user's, and plugins. Raises `UsageError` for a bad plugin."""
    users = [orchestrate_home, claude_home]
    below = [each for each in (directory, *directory.parents) if project in each.parents] if directory else []
    # In the home folder, the user's files would be the project's as well.
    theirs = [level / name for level in (*below, project) for name in (".orchestrate", ".claude")]
    theirs = [folder for folder in theirs if os.path.realpath(folder) not in map(os.path.realpath, users)]
    plugins: dict[str, Plugin] = {}
    for plugin in (read_plugin(folder, orchestrate_home / "plugins") for folder in plugin_folders):
        if (first := plugins.setdefault(plugin.name.lower(), plugin)).root != plugin.root:
            raise UsageError(f"--plugin-dir: {first.root} and {plugin.root} are both {plugin.name}. Leave one out.")
    return [
        *(Origin(folder, is_repository=True) for folder in theirs),
        *map(Origin, users),
        *(Origin(plugin.root, plugin=plugin) for plugin in plugins.values()),
    ]


def nested_origins(project: Path, folders: Iterable[str], others: Sequence[Origin]) -> list[Origin]:
    """Those of `folders`, which are relative to the project, that have skills of their own. It blocks."""
    known = {origin.folder for origin in others}
    return [
        Origin(project / folder / name, is_repository=True, subfolder=folder)
        for folder in sorted(folders)
        for name in (".orchestrate", ".claude")
        if os.path.isdir(f"{project}/{folder}/{name}/skills")  # noqa: PTH112
        and project / folder / name not in known
        and not _EXTENSIONS.search(f"/{folder}/")
    ]


@dataclass
class Walk:
    """Finds Markdown files. It follows links, and enters no folder twice."""

    warnings: list[str]
    may_enter: Callable[[Path], bool] = lambda _: True
    _visited: set[str] = field(default_factory=set)

    def files(self, place: Path, *, named: str | None = None) -> Iterator[Path]:
        """With `named`, only files of that name in lower case, and none in the folders below one."""
        if place.suffix.lower() == ".md" and not place.is_dir():
            yield place
        entered = 0
        for folder, subfolders, names in os.walk(place, onerror=self._report, followlinks=True):
            if (real := os.path.realpath(folder)) in self._visited or not self.may_enter(Path(folder)):
                subfolders.clear()
                continue
            if (entered := entered + 1) > _MOST_FOLDERS:
                self.warnings.append(f"{place} has over {_MOST_FOLDERS:,} folders, and the rest are not searched.")
                return
            self._visited.add(real)
            found = [name for name in sorted(names) if name.lower().endswith(".md") and name[0] != "."]
            found = [name for name in found if named in (None, name.lower())]
            subfolders[:] = [] if named and found else sorted(name for name in subfolders if name[0] != ".")
            yield from (Path(folder, name) for name in found)

    def _report(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            self.warnings.append(f"Cannot read {error.filename}: {error.strerror}.")
