"""Which folders of notes an agent has. Only those under ORCHESTRATE_HOME are ever written."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrate.config.sources import claude_folder
from orchestrate.extensions.definitions import Definition
from orchestrate.extensions.notes import Contents, Note, Shelf
from orchestrate.runs.home import Home
from orchestrate.text import safe_name


@dataclass(frozen=True)
class Shelves:
    own: Shelf
    """Where the agent saves."""
    others: list[Shelf]

    def read(self) -> list[tuple[Shelf, Contents]]:
        """It blocks."""
        return [(shelf, shelf.read()) for shelf in (self.own, *self.others)]


def notes_in(read: list[tuple[Shelf, Contents]]) -> dict[str, Note]:
    """Of two with one name, the earlier shelf's counts. The newest of the first shelf come first."""
    notes: dict[str, Note] = {}
    for _, contents in read:
        for key, note in reversed(contents.notes.items()):
            notes.setdefault(key, note)
    return notes


def shelves_of(
    repository: Path,
    project: Path,
    environment: Mapping[str, str],
    may_read: Callable[[Path], bool],
    role: Definition | None = None,
) -> Shelves:
    """`repository` is the git directory that all worktrees share, and `project` the top of the one in use."""
    home, claude = Home.locate(environment).path, claude_folder(environment)
    main = repository.parent if repository.name == ".git" else repository
    digest = hashlib.sha256(bytes(repository)).hexdigest()[:12]
    shared = Shelf(home / "memory" / "projects" / f"{safe_name(main.name)}-{digest}")
    from_claude = [
        Shelf(claude / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(top)) / "memory", may_read)
        for top in dict.fromkeys((main, project))
    ]
    if not (role and role.memory):
        return Shelves(shared, from_claude)
    name = safe_name(role.name.lower())
    # A repository's agent must not read what was noted in other projects, or leave words for them.
    if role.memory == "user" and not role.is_repository:
        own, found = home / "memory" / "agents" / name, [Shelf(claude / "agent-memory" / role.name, may_read)]
    else:
        kind = "agent-memory-local" if role.memory == "local" else "agent-memory"
        own = shared.folder / kind / name
        found = [
            Shelf(project / folder / kind / role.name, lambda path: path.is_relative_to(project) and may_read(path))
            for folder in (".orchestrate", ".claude")
        ]
    return Shelves(Shelf(own), [*found, shared, *from_claude])
