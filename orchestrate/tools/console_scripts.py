"""Lets an install add its scripts to an activated virtual environment in the project.

That folder is on the user's PATH, so it is read-only: a `git` put there would run outside the sandbox. The install
gets a copy instead, and what it changes there is carried over, unless that would displace another program.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from orchestrate.policy.sandbox import places
from orchestrate.policy.sandbox.openings import Openings
from orchestrate.policy.sandbox.view import View, Visibility, matches
from orchestrate.store.files import real_path, write_atomically
from orchestrate.text import listing

_NEVER = re.compile(r"(?i)(de)?activate.*|python[\d.]*|git-(lfs|crypt|remote-.*|credential.*)")


@dataclass(frozen=True)
class ScriptsCopy:
    real: Path
    copy: Path
    search_path: str
    """The rest of the user's PATH."""
    before: Mapping[str, tuple[int, int, int]]

    @classmethod
    def make(cls, view: View, openings: Openings, copy: Path) -> Self | None:
        """None if no such folder is in the way. It blocks."""
        layout, folders = openings.layout, list(map(real_path, places.named_by(openings.environment, "PATH")))
        denied = [real_path(each) for each in (*layout.read_only, *matches(openings.settings.deny_write, layout))]
        for real in folders:
            is_closed = view.is_exposed(real) and view.visibility(real) is Visibility.READ_ONLY
            is_denied = view.has_grants_below(real) or any(each.is_relative_to(real) for each in denied)
            if is_closed and not is_denied and real.is_dir() and real.with_name("pyvenv.cfg").is_file():
                shutil.copytree(real, copy, symlinks=True)
                return cls(real, copy, os.pathsep.join(str(each) for each in folders if each != real), _files_in(copy))
        return None

    def carry_over(self) -> str:
        """Once the command has ended. Returns a note on what was left out, if anything was. It blocks."""
        self.copy.chmod(0o700)
        now = _files_in(self.copy)
        changed = sorted(name for name in {*now, *self.before} if now.get(name) != self.before.get(name))
        refused = [name for name in changed if self._is_kept_out(name)]
        for name in (each for each in changed if each not in refused):
            if name in now:
                write_atomically(self.real / name, (self.copy / name).read_bytes(), durable=False, mode=0o755)
            else:
                (self.real / name).unlink(missing_ok=True)
        return _note(refused, self.real) if refused else ""

    def _is_kept_out(self, name: str) -> bool:
        """A Python tool that the user also has elsewhere, such as pytest, is what the environment is for."""
        if _NEVER.fullmatch(name) or (self.real / name).is_dir():
            return True
        if name in self.before or not (other := shutil.which(name, path=self.search_path)):
            return False
        with Path(other).open("rb") as program:
            return not re.match(rb"#!.*python", program.readline(500))


def _files_in(folder: Path) -> dict[str, tuple[int, int, int]]:
    """The plain, readable ones, with what shows a change."""
    found = {path.name: path.lstat() for path in folder.iterdir() if os.access(path, os.R_OK)}
    return {name: (it.st_ino, it.st_size, it.st_ctime_ns) for name, it in found.items() if stat.S_ISREG(it.st_mode)}


def _note(names: Iterable[str], folder: Path) -> str:
    return (
        f"\n[Sandbox] {listing(names)} in {folder} was not changed, since it would take the place of a program of the "
        "user's. Use `python -m NAME`, or ask the user to run the install."
    )
