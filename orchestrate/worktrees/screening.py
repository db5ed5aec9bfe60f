"""What never lands, whatever the checks say: conflict markers, keys, huge files and changes to submodules."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath

from orchestrate.text import MB, well_formed
from orchestrate.worktrees.git import Change, Git
from orchestrate.worktrees.worktree import Worktree

MAX_FILE_BYTES = 10 * MB

# Longer markers, as in nested conflicts, are told from decoration by the commit that they name.
_MARKER = re.compile(r"(<{7}|>{7}|\|{7}) \S|(<{8,}|>{8,}|\|{8,}) [0-9a-f]{7}")
_SET_ASIDE = re.compile(r"~[0-9a-f]{40,64}$")
_DIVIDER = "======="
_KEY_FILE = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)|\.env(\.local|\.production)?|\.netrc|.*\.(p12|pfx|jks)")
_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----\s*$|PRIVATE KEY-----\\n[\w+/]{20}"
    r"|\bsk-(ant|proj)-[\w-]{32}|\b(AKIA|ASIA)(?!\w*EXAMPLE)[0-9A-Z]{16}\b"
    r"|\bgh[pousr]_[A-Za-z0-9]{36}|\bgithub_pat_\w{40}|\bxox[baprs]-\d+-[\w-]{20}|\b[sr]k_live_\w{24}"
)


async def screen(worktree: Worktree, commit: str | None) -> list[str]:
    """What the author has to fix before `commit`, a snapshot of `worktree`, may join the queue."""
    problems = [_submodule_problem(path) for path in await worktree.submodules.changed()]
    if commit:
        problems += await _file_problems(worktree.git, await worktree.changes_in(commit))
    if commit and not problems:  # Reading the lines of a huge file would be huge too.
        # As text, because lock files are often marked binary to keep them out of diffs.
        patch = await worktree.git.run("diff-tree", "-r", "-M", "-U1", "--text", "--no-prefix", worktree.base, commit)
        problems += _line_problems(patch.text, worktree.conflicted)
    return [well_formed(problem) for problem in dict.fromkeys(problems)]


def holds_key(text: str) -> bool:
    return any(map(_KEY.search, text.splitlines()))


def _submodule_problem(path: str) -> str:
    return f"{path} is a submodule or a nested repository, and those are read-only here. Undo your changes to it."


async def _file_problems(git: Git, changed: Sequence[Change]) -> list[str]:
    blobs = "".join(f"{side.split()[1]}\n" for change in changed for side in (change.old, change.new))
    answers = (await git.text("cat-file", "--batch-check=%(objectsize)", stdin=blobs.encode())).splitlines()
    sizes = [int(answer) if answer.isdigit() else 0 for answer in answers]
    deleted = {change.old: PurePosixPath(change.path).name for change in changed if change.status == "D"}
    problems = []
    for change, was, size in zip(changed, sizes[::2], sizes[1::2], strict=True):
        path, name = change.path, PurePosixPath(change.path).name
        is_new = change.status == "A" and deleted.get(change.new) != name
        if change.is_gitlink:
            problems.append(_submodule_problem(path))
        elif size > MAX_FILE_BYTES >= was and change.new not in deleted:
            problems.append(f"{path} is {size / MB:.1f} MB, over the limit of 10 MB. Delete it or have git ignore it.")
        elif is_new and _KEY_FILE.fullmatch(name):
            problems.append(f"{path} is named like a file of keys. Delete it or have git ignore it.")
        elif is_new and name == "pyvenv.cfg":
            problems.append(f"{PurePosixPath(path).parent} is a virtual environment. Delete it or have git ignore it.")
        elif is_new and _SET_ASIDE.search(name):
            problems.append(f"{path} was set aside in a conflict between a file and a folder. Rename it or delete it.")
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
