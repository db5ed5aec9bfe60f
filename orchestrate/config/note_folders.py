"""Which folders of notes an agent has. Only those under ORCHESTRATE_HOME are ever written."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrate.config.home import claude_folder, orchestrate_home
from orchestrate.extensions.definitions import Definition
from orchestrate.extensions.notes import Contents, Note, NoteFolder
from orchestrate.text import safe_name


@dataclass(frozen=True)
class NoteFolders:
    own: NoteFolder
    """Where the agent saves."""
    others: list[NoteFolder]

    def read(self) -> list[tuple[NoteFolder, Contents]]:
        """It blocks."""
        return [(note_folder, note_folder.read()) for note_folder in (self.own, *self.others)]


def notes_in(read: list[tuple[NoteFolder, Contents]]) -> dict[str, Note]:
    """Of two with one name, the earlier folder's counts. The newest of the first folder come first."""
    notes: dict[str, Note] = {}
    for _, contents in read:
        for key, note in reversed(contents.notes.items()):
            notes.setdefault(key, note)
    return notes


def note_folders_of(
    repository: Path,
    project: Path,
    environment: Mapping[str, str],
    may_read: Callable[[Path], bool],
    role: Definition | None = None,
) -> NoteFolders:
    """`repository` is the git directory that all worktrees share, and `project` the top of the one in use."""
    home, claude = orchestrate_home(environment), claude_folder(environment)
    main = repository.parent if repository.name == ".git" else repository
    digest = hashlib.sha256(bytes(repository)).hexdigest()[:12]
    shared = NoteFolder(home / "memory" / "projects" / f"{safe_name(main.name)}-{digest}")
    from_claude = [
        NoteFolder(claude / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(top)) / "memory", may_read)
        for top in dict.fromkeys((main, project))
    ]
    if not (role and role.memory):
        return NoteFolders(shared, from_claude)
    name = safe_name(role.name.lower())
    # A repository's agent must not read what was noted in other projects, or leave words for them.
    if role.memory == "user" and not role.is_repository:
        own, found = home / "memory" / "agents" / name, [NoteFolder(claude / "agent-memory" / role.name, may_read)]
    else:
        kind = "agent-memory-local" if role.memory == "local" else "agent-memory"
        own = shared.folder / kind / name
        found = [
            NoteFolder(
                project / folder / kind / role.name, lambda path: path.is_relative_to(project) and may_read(path)
            )
            for folder in (".orchestrate", ".claude")
        ]
    return NoteFolders(NoteFolder(own), [*found, shared, *from_claude])
