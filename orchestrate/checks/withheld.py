"""Tells whoever reads a failed check which of the things that the sandbox keeps from it the project mentions."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from orchestrate.text import listing, well_formed
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import Git

_MAX_NAMES = 200
_SHOWN = 8


async def about_withheld(variables: Sequence[str], checkout: Checkout, worktree: Git, said: str) -> str:
    """Lines to put after the output. `said` is the command and what it printed."""
    listed = await checkout.git.run("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored = (path for path in listed.fields if not path.endswith("/") and not os.path.lexists(worktree.cwd / path))
    files = {PurePosixPath(path).name: path for path in sorted(ignored, key=len)[:_MAX_NAMES] if "\n" not in path}
    variables = [name for name in variables if re.fullmatch(r"\w{3,}", name)]
    mentioned = await _mentioned([*variables, *files], worktree, said)
    notes = []
    if names := [name for name in mentioned if name in variables]:
        flags = " ".join(f"--pass-env {name}" for name in names[:_SHOWN])
        notes.append(f"The project mentions variables that commands do not get. If it needs them, add: {flags}")
    if paths := [well_formed(files[name]) for name in mentioned if name in files]:
        notes.append(
            f"The project mentions ignored files of the checkout, which worktrees lack: {listing(paths, _SHOWN)}. "
            "If it needs them, list them in .worktreeinclude"
        )
    return "".join(f"\n[Sandbox] {note}" for note in notes)


async def _mentioned(names: Sequence[str], worktree: Git, said: str) -> list[str]:
    """Those that the command or its output names come first."""
    if not names:
        return []
    search = ("grep", "--untracked", "-h", "-o", "-I", "-w", "-F", "-f", "-", "--", ":(exclude,glob)**/.*ignore")
    found = await worktree.run(*search, stdin=os.fsencode("\n".join(names)), ok=(0, 1))
    in_output = [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", said)]
    return list(dict.fromkeys([*in_output, *sorted(set(found.text.split("\n")).intersection(names))]))
