"""What never lands, whatever the checks say: conflict markers, keys, huge files and changes to submodules."""

import re
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from orchestrate.text import MB, well_formed
from orchestrate.worktrees.git import Git
from orchestrate.worktrees.submodules import GITLINK_MODE
from orchestrate.worktrees.worktree import Worktree

MAX_FILE_BYTES = 10 * MB

_MARKER = re.compile(r"(<{7}|>{7}|\|{7}) \S")
_DIVIDER = "======="
_KEY_FILE = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)|\.env(\.local|\.production)?|\.netrc|.*\.(p12|pfx|jks)")
_KEY = re.compile(
    r"^\W*-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----\s*$|PRIVATE KEY-----\\n[\w+/]{20}"
    r"|\bsk-(ant|proj)-[\w-]{32}|\b(AKIA|ASIA)(?!\w*EXAMPLE)[0-9A-Z]{16}\b"
    r"|\bgh[pousr]_[A-Za-z0-9]{36}|\bgithub_pat_\w{40}|\bxox[baprs]-\d+-[\w-]{20}|\b[sr]k_live_\w{24}"
)


async def screen(worktree: Worktree, commit: str | None, conflicted: Collection[str] = ()) -> list[str]:
    """What the author has to fix before `commit`, a snapshot of `worktree`, may join the queue."""
    problems = [_submodule_problem(path) for path in await worktree.submodules.changed()]
    if commit:
        problems += await _file_problems(worktree.git, worktree.base, commit)
    if commit and not problems:  # Reading the lines of a huge file would be huge too.
        patch = await worktree.git.run("diff-tree", "-r", "-M", "-U1", "--no-prefix", worktree.base, commit)
        problems += _line_problems(patch.text, conflicted)
    return [well_formed(problem) for problem in dict.fromkeys(problems)]


def _submodule_problem(path: str) -> str:
    return f"{path} is a submodule or a nested repository, and those are read-only here. Undo your changes to it."


async def _file_problems(git: Git, base: str, commit: str) -> list[str]:
    fields = (await git.run("diff-tree", "-r", "-z", base, commit)).fields
    changes = [(path, *facts[1:].split()) for facts, path in zip(fields[::2], fields[1::2], strict=True)]
    blobs = "".join(f"{old}\n{new}\n" for _, _, _, old, new, _ in changes)
    answers = (await git.text("cat-file", "--batch-check=%(objectsize)", stdin=blobs.encode())).split("\n")
    sizes = [int(answer) if answer.isdigit() else 0 for answer in answers]
    problems = []
    for (path, old_mode, new_mode, _, _, status), was, size in zip(changes, sizes[::2], sizes[1::2], strict=True):
        if GITLINK_MODE in (old_mode, new_mode):
            problems.append(_submodule_problem(path))
        elif size > MAX_FILE_BYTES >= was:
            problems.append(f"{path} is {size / MB:.1f} MB, over the limit of 10 MB. Delete it or have git ignore it.")
        elif status == "A" and _KEY_FILE.fullmatch(PurePosixPath(path).name):
            problems.append(f"{path} is named like a file of keys. Delete it or have git ignore it.")
    return problems


def _line_problems(patch: str, conflicted: Collection[str]) -> Iterator[str]:
    path = previous = ""
    in_header = False
    for line in patch.split("\n"):
        sign, text = line[:1], line[1:].rstrip()
        if line.startswith(("diff ", "@@")):
            in_header = sign == "d"
        elif in_header:
            path = line.removeprefix("+++ ").rstrip("\t") if line.startswith("+++ ") else path
        elif sign == "+":
            # Seven equals signs also underline a heading of seven letters.
            is_divider = text == _DIVIDER and path in conflicted and len(previous) != len(_DIVIDER)
            if is_divider or _MARKER.match(text):
                yield f"{path} still holds conflict markers. Resolve the conflict and remove them."
            elif _KEY.search(text):
                yield f"{path} holds what looks like a private key or a token. Remove it, or use a placeholder."
        if sign != "-":
            previous = text
