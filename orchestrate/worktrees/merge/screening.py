"""What never lands, whatever the checks say: conflict markers, keys, huge files and changes to submodules."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import trio

from orchestrate.text import MB, well_formed
from orchestrate.worktrees.drivers import Drivers
from orchestrate.worktrees.git import Change, Git, attribute
from orchestrate.worktrees.workdir.worktree import Worktree

MAX_FILE_BYTES = 10 * MB

# Longer markers, as in nested conflicts, are told from decoration by the commit that they name.
_MARKER = re.compile(r"(<{7}|>{7}|\|{7}) \S|(<{8,}|>{8,}|\|{8,}) [0-9a-f]{7}")
_SET_ASIDE = re.compile(r"~[0-9a-f]{40,64}$")
_ODD = re.compile(r'["\\\x00-\x1f\x7f]')
_DIVIDER = "======="
_REMEDY = "Delete it or have git ignore it."
_KEY_FILE = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)|\.env(\.local|\.production)?|\.netrc|.*\.(p12|pfx|jks)")
_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----\s*$|PRIVATE KEY-----\\n[\w+/]{20}"
    r"|\bsk-(ant|proj)-[\w-]{32}|\b(AKIA|ASIA)(?!\w*EXAMPLE)[0-9A-Z]{16}\b"
    r"|\bgh[pousr]_[A-Za-z0-9]{36}|\bgithub_pat_\w{40}|\bxox[baprs]-\d+-[\w-]{20}|\b[sr]k_live_\w{24}"
)


@dataclass(frozen=True)
class _Problem:
    path: str
    text: str
    may_be_pushed: bool = False
    """Whether the file may be pushed as unfinished work."""


async def screen(worktree: Worktree, commit: str | None) -> list[str]:
    """What the author has to fix before `commit`, a snapshot of `worktree`, may join the queue."""
    problems = [_submodule_problem(path) for path in await worktree.submodules.changed()]
    problems += [_Problem(*each) for each in await worktree.faults_outside(commit)]
    if commit:
        problems += await _file_problems(worktree.git, await worktree.changes_in(commit), worktree.repository.drivers)
    if commit and not problems:  # Reading the lines of a huge file would be huge too.
        problems += await _content_problems(worktree.git, worktree.base, commit, worktree.conflicted)
    return list(dict.fromkeys(well_formed(f"{problem.path} {problem.text}") for problem in problems))


async def fit_to_push(worktree: Worktree, snapshot: str) -> tuple[str, list[str]]:
    """The snapshot without its keys, huge files and nested repositories, and the paths that were taken out."""
    changed = await worktree.changes_in(snapshot)
    staying = await unfit_files(worktree.git, changed, worktree.repository.drivers)
    snapshot = await worktree.without(snapshot, staying)
    with_keys = await unfit_contents(worktree.git, changed, worktree.base, snapshot)
    return await worktree.without(snapshot, with_keys), [well_formed(each.path) for each in (*staying, *with_keys)]


async def unfit_files(git: Git, changed: Sequence[Change], drivers: Drivers) -> list[Change]:
    """The changes that no commit should hold, by their names, kinds and sizes."""
    return _staying(changed, await _file_problems(git, changed, drivers))


async def unfit_contents(git: Git, changed: Sequence[Change], old: str, new: str) -> list[Change]:
    """The changes that add a key. Take `unfit_files` out of `new` first: every added line is read."""
    return _staying(changed, await _content_problems(git, old, new))


def _staying(changed: Sequence[Change], problems: Sequence[_Problem]) -> list[Change]:
    paths = [problem.path for problem in problems if not problem.may_be_pushed]
    has_quoted = any(path.startswith('"') for path in paths)  # A patch quotes odd names, so any of those may be meant.
    return [
        change
        for change in changed
        if any(map(PurePosixPath(change.path).is_relative_to, paths)) or (has_quoted and _ODD.search(change.path))
    ]


def holds_key(text: str) -> bool:
    return any(map(_KEY.search, text.splitlines()))


def _submodule_problem(path: str) -> _Problem:
    return _Problem(
        path, "is a submodule or a nested repository, and those are read-only here. Undo your changes to it."
    )


async def _file_problems(git: Git, changed: Sequence[Change], drivers: Drivers) -> list[_Problem]:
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
            problems.append(_Problem(path, f"is {size / MB:.1f} MB, over the limit of 10 MB. {_REMEDY}"))
        elif is_new and _KEY_FILE.fullmatch(name) and not await _is_encrypted(git, change, drivers):
            problems.append(_Problem(path, f"is named like a file of keys. {_REMEDY}"))
        elif is_new and name == "pyvenv.cfg":
            problems.append(_Problem(str(PurePosixPath(path).parent), f"is a virtual environment. {_REMEDY}"))
        elif is_new and _SET_ASIDE.search(name):
            text = "was set aside in a conflict between a file and a folder. Rename it or delete it."
            problems.append(_Problem(path, text, may_be_pushed=True))
    return problems


async def _is_encrypted(git: Git, change: Change, drivers: Drivers) -> bool:
    """git stages a file as it is if its filter fails, so the attribute alone does not show it."""
    name = (await attribute(git, "filter", [change.path]))[change.path]
    if name not in drivers.encrypting & drivers.filters or not change.new.startswith("100"):
        return False
    with suppress(OSError):
        text = await trio.Path(git.cwd, change.path).read_bytes()
        stored = (await git.run("cat-file", "blob", change.new.split()[1])).stdout
        return stored.split() != text.split()  # Line endings may be converted too.
    return False


async def _content_problems(git: Git, old: str, new: str, conflicted: Collection[str] = ()) -> list[_Problem]:
    # As text, because lock files are often marked binary to keep them out of diffs.
    patch = await git.run("diff-tree", "-r", "-M", "-U1", "--text", "--no-prefix", old, new)
    return list(_line_problems(patch.text, conflicted))


def _line_problems(patch: str, conflicted: Collection[str]) -> Iterator[_Problem]:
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
                yield _Problem(
                    path, "still holds conflict markers. Resolve the conflict and remove them.", may_be_pushed=True
                )
            elif _KEY.search(text):
                yield _Problem(path, "holds what looks like a private key or a token. Remove it, or use a placeholder.")
        if sign != "-":
            previous = text
