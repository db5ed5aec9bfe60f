"""The folders that an agent works in, those that belong to others, and the files that no agent may write."""

import re
from dataclasses import dataclass
from pathlib import Path

# These decide what runs and what is allowed, so an agent that could write them could outrank its user.
_PROTECTED_FOLDERS = frozenset({".git", ".claude", ".orchestrate"})
PROTECTED_NAMES = (".git", ".claude", ".orchestrate", ".mcp.json")
"""Those that the sandbox keeps read-only at the top of a writable folder."""
_PROTECTED_FILES = frozenset(
    {".mcp.json", ".gitconfig", ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile"}
)
_PROCESS_MEMORY = re.compile(r"/proc/[^/]+(/task/[^/]+)?/(environ|mem)")
LOGINS_FOLDER = "mcp-logins"


@dataclass(frozen=True)
class AgentPaths:
    root: Path
    state: Path
    """The runtime's own files, which are protected except for `root`, `scratch` and `outputs`."""
    scratch: Path
    outputs: Path
    home: Path
    project: Path
    """The top of the user's own files. Rules are written about these."""
    worktree: Path | None = None
    """The top of this agent's copy of `project`. File tools are kept inside, whatever the mode and the rules say."""
    additional: tuple[Path, ...] = ()
    """More working directories, from the settings."""
    hook_scripts: frozenset[Path] = frozenset()
    """Hooks' scripts and whatever else steers later runs, such as plugins and the real places of linked skills."""
    readable: tuple[Path, ...] = ()
    """The folders of skills and plugins, wherever they are."""

    def folder_of(self, path: Path, *, writes: bool) -> Path | None:
        """The working directory that holds a real path."""
        for folder in (self.scratch, self.root, *(() if writes else (self.outputs, *self.readable))):
            if path.is_relative_to(folder):
                return folder
        if self.is_others(path):
            return None
        return next((folder for folder in self.additional if path.is_relative_to(folder)), None)

    def is_others(self, path: Path) -> bool:
        """Whether it is the run's state, or the user's checkout for an agent that has a copy of that."""
        if any(path.is_relative_to(own) for own in (self.scratch, self.worktree) if own):
            return False
        return path.is_relative_to(self.state) or (self.worktree is not None and path.is_relative_to(self.project))

    def is_protected(self, path: Path) -> bool:
        folder = self.folder_of(path, writes=True)
        if not self.hook_scripts.isdisjoint((users := self.as_users(path), *users.parents)):
            return True
        if path.is_relative_to(self.state) and not (folder and folder.is_relative_to(self.state)):
            return True
        is_git_config = path.is_relative_to(self.home / ".config" / "git")
        return is_git_config or has_protected_name(path.relative_to(folder) if folder else path)

    def as_users(self, path: Path) -> Path:
        """The user's file of which this one is a copy."""
        if self.worktree and path.is_relative_to(self.worktree):
            return self.project / path.relative_to(self.worktree)
        return path


def has_protected_name(path: Path) -> bool:
    return not _PROTECTED_FOLDERS.isdisjoint(map(str.casefold, path.parts)) or path.name.casefold() in _PROTECTED_FILES


def holds_keys(path: Path) -> bool:
    """Whether the path is a process's memory or environment, where ours has the API key, or the store of logins."""
    is_login = path.parent.name.casefold() == LOGINS_FOLDER and path.name.casefold().startswith(("oauth.", "editor."))
    return is_login or bool(_PROCESS_MEMORY.fullmatch(str(path)))
