"""Repositories that read another's objects in place, through git's alternates.

`init_borrowing` makes one. `keep_objects` links or copies the objects, so that the lender may be pruned or deleted.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import trio

from orchestrate.errors import UsageError
from orchestrate.store.files import write_atomically
from orchestrate.text import MB
from orchestrate.worktrees.drivers import anchored
from orchestrate.worktrees.git import Git, add_settings

# The settings that decide how a blob becomes a file and how files merge and are compared.
_CARRIED_SETTINGS = (
    r"^(filter\.|merge\.(.*\.(driver|recursive)|default|renormalize)$|diff\..*\.(textconv|xfuncname|binary)$"
    r"|core\.(autocrlf|eol|attributesfile)$|lfs\.storage$)"
)
_LFS_SETTINGS = {
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.required": "true",
    "lfs.skipdownloaderrors": "true",  # What the user never downloaded stays a pointer, as it is for them.
}
# Running a project's checks makes these. Committed, they would conflict in every merge.
_ALWAYS_IGNORED = (
    *("__pycache__/", "*.pyc", "*.egg-info/", ".venv/", "node_modules/", ".DS_Store"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/"),
)
_LARGEST_HISTORY = 500 * MB
"""From a larger repository on another disk, the history that a remote has too is not copied."""


async def keep_objects(git: Git, commit: str, lender: Git, lent: Path, own: Path) -> None:
    """Have the folder of objects `own` hold `commit`, which `git` can read. `lent` is the lender's folder.

    Hard links take no room, so they are made for all that the lender has. Only where they fail is anything copied.
    """
    record = own / "info" / "kept-commits"
    kept = record.read_text("ascii", "replace").split() if record.exists() else []
    if commit in kept:
        return
    try:
        await trio.to_thread.run_sync(_link_all, lent, own)
    except OSError:  # It is another file system, one without links, or the objects are another user's.
        spared = [*kept]
        if await trio.to_thread.run_sync(_size_of_packs, lent) > _LARGEST_HISTORY:
            spared += (await lender.text("for-each-ref", "--format=%(objectname)", "refs/remotes")).split()
        await copy_objects(git, commit, spared, own, with_whole_tree=not kept)
    write_atomically(record, "".join(f"{each}\n" for each in (*kept, commit)).encode())


async def copy_objects(git: Git, commit: str, spared: list[str], own: Path, *, with_whole_tree: bool = False) -> None:
    """Pack what `commit` reaches and the `spared` commits do not. What a partial clone lacks is passed over."""
    listing = ("rev-list", "--objects", "--ignore-missing", "--missing=allow-any", "--stdin")
    wanted = [[commit, *(f"^{each}" for each in spared)], *([[f"{commit}^{{tree}}"]] if with_whole_tree else [])]
    lists = [(await git.run(*listing, stdin="\n".join([*each, ""]).encode())).stdout for each in wanted]
    await git.run("pack-objects", "--quiet", "--non-empty", "--window=0", own / "pack" / "pack", stdin=b"".join(lists))


def lenders_of(objects: Path) -> list[Path]:
    """The folders that a folder of objects borrows from."""
    with suppress(FileNotFoundError):
        lines = os.fsdecode((objects / "info" / "alternates").read_bytes()).splitlines()
        return [(objects / line).resolve() for line in lines if line and not line.startswith("#")]
    return []


def set_lenders(objects: Path, lenders: list[Path]) -> None:
    write_atomically(objects / "info" / "alternates", b"".join(os.fsencode(each) + b"\n" for each in lenders))


def _with_lenders(objects: Path) -> list[Path]:
    folders = [objects]
    for folder in folders:
        folders += [each for each in lenders_of(folder) if each not in folders]
    return folders


def _link_all(lent: Path, own: Path) -> None:
    for folder in _with_lenders(lent):
        for file in _object_files(folder):
            link = own / file.relative_to(folder)
            link.parent.mkdir(exist_ok=True)
            with suppress(FileExistsError, FileNotFoundError):
                os.link(file, link)


def _object_files(objects: Path) -> Iterator[Path]:
    """Loose objects come first: one that `git gc` removes meanwhile is in a pack by then. Indexes follow packs."""
    yield from objects.glob("[0-9a-f][0-9a-f]/[0-9a-f]*")
    for index in objects.glob("pack/*.idx"):
        yield from (index.with_suffix(".pack"), index)


def _size_of_packs(lent: Path) -> int:
    return sum(pack.stat().st_size for folder in _with_lenders(lent) for pack in folder.glob("pack/*.pack"))


async def init_borrowing(path: Path, lender: Git, *others: Path) -> Path:
    """Make a bare repository at `path`. `lender` is at the root of a checkout. Returns its folder of objects.

    `others` are further folders of objects to read.
    """
    object_format, common_dir = await lender.object_format_and_common_dir()
    settings, ignore_rules = await _settings(lender, common_dir), await _ignore_rules(lender, common_dir)
    path.parent.mkdir(parents=True, exist_ok=True)
    git = Git(path.parent, environment={"GIT_DEFAULT_REF_FORMAT": "files"})  # We read and write refs as files.
    await git.run("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}", path)
    set_lenders(path / "objects", [common_dir / "objects", *others])
    if shallow := _contents(common_dir / "shallow"):
        write_atomically(path / "shallow", shallow)
    (path / "info").mkdir(exist_ok=True)
    write_atomically(path / "info/exclude", ignore_rules)
    write_atomically(path / "info/attributes", _contents(common_dir / "info/attributes"))
    add_settings(path / "config", settings)
    return common_dir / "objects"


async def catch_up_with_lender(git: Git, lender: Git, common_dir: Path) -> None:
    """Take the lender's settings, objects and depth of history as they are now."""
    path, had = git.cwd, await git.settings(_CARRIED_SETTINGS)
    settings = await _settings(lender, common_dir)
    add_settings(path / "config", {key: value for key, value in settings.items() if had.get(key) != value})
    with suppress(OSError):  # Then they are read where they are.
        await trio.to_thread.run_sync(_link_all, common_dir / "objects", path / "objects")
    ends = set(_contents(common_dir / "shallow").decode().split())
    for commit in set(_contents(path / "shallow").decode().split()) - ends:
        ends |= set() if await lender.has_commit(commit) else {commit}  # Pruned there, and not deepened.
    if ends:
        write_atomically(path / "shallow", "".join(f"{each}\n" for each in sorted(ends)).encode())
    else:
        (path / "shallow").unlink(missing_ok=True)


async def _settings(lender: Git, common_dir: Path) -> dict[str, str]:
    settings = await anchored(await lender.settings(_CARRIED_SETTINGS), lender)
    if "lfs.storage" in settings:
        settings["lfs.storage"] = str(common_dir / settings["lfs.storage"])
    return settings | await lfs_settings(lender)


async def lfs_settings(checkout: Git) -> dict[str, str]:
    """The settings that turn a checkout's LFS pointers into files, even if `git lfs install` was never run."""
    if not await checkout.text("ls-files", "--", ":(attr:filter=lfs)"):
        return {}
    if not shutil.which("git-lfs"):
        raise UsageError(f"{checkout.cwd} uses Git LFS, but git-lfs was not found on PATH. Install git-lfs.")
    return _LFS_SETTINGS


async def _ignore_rules(lender: Git, common_dir: Path) -> bytes:
    configured = await lender.run("config", "--path", "core.excludesFile", ok=(0, 1))
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    personal = lender.cwd / configured.text if configured.text else config_home / "git" / "ignore"
    # git skips a byte order mark only at the start of a file.
    rules = [_contents(source).removeprefix(b"\xef\xbb\xbf") for source in (personal, common_dir / "info/exclude")]
    return b"\n".join([*map(str.encode, _ALWAYS_IGNORED), *rules, b""])


def _contents(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
