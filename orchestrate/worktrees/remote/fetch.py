"""Fetches commits from a remote with their history and LFS files, into a repository or into a new clone.

A clone is a worker's stand-in for the user's checkout. Its objects are hard links into a cache, which it can outlive.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import trio

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.store.files import StoreError, blame_full_disk, remove_tree, write_atomically, writing
from orchestrate.store.locks import Mutex
from orchestrate.store.outages import OutageRetry
from orchestrate.text import listing, printable, safe_name
from orchestrate.worktrees.borrowing import lfs_settings
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import FETCH_ONLY, OBJECT_ID, Git, add_settings, gitlinks
from orchestrate.worktrees.remote import lfs
from orchestrate.worktrees.remote.transfer import ORIGIN, ObjectStore, Transfer
from orchestrate.worktrees.remote.transport import RefusedError, Transport, mentions
from orchestrate.worktrees.remote.url import is_local, submodule_url


class GoneError(StoreError):
    """The remote answers, but has no such commit."""


def check_commits(*commits: str) -> None:
    """Commit ids come from the database and go on a command line, so anything else is refused."""
    if odd := [repr(each) for each in commits if not OBJECT_ID.fullmatch(each)]:
        raise StoreError(f"{listing(odd)} should be the full id of a commit. The run's records are damaged.")


async def fetch(transport: Transport, store: ObjectStore, commits: Sequence[str], branches: str) -> None:
    """`branches` is a pattern for refs that reach the commits, in case the remote hands out nothing by its id."""
    with store.transfer(transport.url) as transfer:
        known = [*store.refs, *store.whole]
        present = await transfer.present([*known, *commits])
        had = [each for each in known if each in present]
        if wanted := [each for each in commits if each not in had]:
            seems_here = all(each in present for each in wanted)
            blobs = await transfer.objects(wanted, *lfs.SMALL_BLOBS, beyond=had) if seems_here else None
            if blobs is None:
                blobs = await _bring(transport, transfer, wanted, branches, had)
            await lfs.download(transport, transfer, blobs, wanted)
            store.whole.add(*wanted)


async def fetch_for_checkout(transport: Transport, store: ObjectStore, commit: str, branches: str) -> None:
    """Fetch into a cache repository, which becomes as shallow as the remote. Only this commit's LFS files come."""
    with store.transfer(transport.url) as transfer:
        if await transfer.objects([commit], "--quiet", beyond=store.refs) is None:
            await _bring(transport, transfer, [commit], branches, store.refs, "--update-shallow")
        if (shallow := transfer.git_dir / "shallow").exists():
            with writing(store.common_dir):
                write_atomically(store.common_dir / "shallow", shallow.read_bytes())
        blobs = await transfer.objects([commit], "--no-walk", *lfs.SMALL_BLOBS, beyond=())
        await lfs.download(transport, transfer, blobs or (), [commit])


async def _bring(
    transport: Transport, transfer: Transfer, commits: Sequence[str], branches: str, had: Sequence[str], *flags: str
) -> list[str]:
    """Returns the small blobs that are new."""
    transfer.claim_to_have(had)
    command = (*FETCH_ONLY, "--progress", *flags, ORIGIN)
    try:
        await transport.run(transfer.receiving, *command, *commits)
    except RefusedError as error:
        if not mentions(error.said, "not our ref", "unadvertised object"):
            blame_full_disk(transfer.store.common_dir, error.said)
            raise
        await transport.run(transfer.receiving, *command, f"+{branches}:refs/fetched/*")
    blobs = await transfer.objects(commits, *lfs.SMALL_BLOBS, beyond=had)
    if blobs is None:
        raise GoneError(
            f"The git remote {transport.url} does not have {listing(each[:12] for each in commits)}. "
            f"If a branch under {branches.removesuffix('*')} was deleted there, push it again."
        )
    return blobs


async def clone(transport: Transport, folder: Path, commit: str, *, branches: str, caches: Path) -> Checkout:
    """The clone is made beside `folder` and moved there when complete, so an existing one is never partial."""
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        caches.mkdir(parents=True, exist_ok=True)
    folder = folder.parent.resolve() / folder.name
    draft = folder.with_name(f".{folder.name}.draft")
    async with Mutex(folder.with_name(f".{folder.name}.lock")).held():
        if not (folder / ".git/HEAD").exists() or await _git_in(folder).resolve("HEAD") != commit:
            await _remove(draft)
            if folder.exists():
                folder.rename(draft)  # In one step, or a kill would leave a part that passes for the whole.
                await _remove(draft)
            await _check_out(transport, draft, commit, branches, caches.resolve())
            draft.rename(folder)
    return Checkout(folder, folder / ".git", _git_in(folder))


async def _check_out(transport: Transport, folder: Path, commit: str, branches: str, caches: Path) -> None:
    object_format = "sha256" if len(commit) == 64 else "sha1"
    init = ("init", "--quiet", "--template=", f"--object-format={object_format}")
    cache = caches / f"{safe_name(transport.url)}.{object_format}"
    async with Mutex(cache.with_name(f"{cache.name}.lock")).held():
        for lock in (*cache.glob("*.lock"), *cache.glob("refs/heads/*.lock")):  # A killed git's.
            lock.unlink()
        await Git(caches).run(*init, "--bare", cache)
        cached = Git(cache, cache)
        await fetch_for_checkout(transport, await ObjectStore.of(cached), commit, branches)
        await cached.run("update-ref", f"refs/heads/at-{commit}", commit)
        await Git(caches).run(*init, folder)
        await trio.to_thread.run_sync(_link_objects, cache, folder / ".git")
    git = _git_in(folder)
    await git.run("update-ref", "refs/orchestrate/start", commit)  # A fetch tells the remote only of what refs reach.
    await git.run("update-ref", "--no-deref", "HEAD", commit)
    await git.run("read-tree", commit)
    add_settings(folder / ".git/config", await lfs_settings(git))
    await git.run("checkout-index", "--all", "--index")
    await _fill_submodules(transport, git, caches)


async def _fill_submodules(parent: Transport, git: Git, caches: Path) -> None:
    """A submodule that cannot be fetched stays empty, as it does for a user who has not fetched it."""
    commits = await gitlinks(git)
    for path, recorded in (await _submodule_urls(git) if commits else {}).items():
        if path not in commits:
            continue
        try:
            transport = Transport(submodule_url(recorded, parent.url), OutageRetry(seconds=0))
            if is_local(transport.url) and not is_local(parent.url):
                raise UsageError("A repository from elsewhere may not name a folder of this machine.")
            await _check_out(transport, git.cwd / path, commits.pop(path), "refs/*", caches)
        except OrchestrateError as error:
            await _remove(git.cwd / path)
            (git.cwd / path).mkdir()
            parent.patience.announce(f"The submodule {printable(path)} stays empty. {error}")


async def _submodule_urls(git: Git) -> dict[str, str]:
    """The URL of each submodule, by its path."""
    found = await git.run("config", "-z", "--blob", "HEAD:.gitmodules", "--list", ok=(0, 1, 128))
    settings = {key: value for key, _, value in (entry.partition("\n") for entry in found.fields)}
    names = [key.removesuffix(".path") for key in settings if key.endswith(".path")]
    wanted = [name for name in names if f"{name}.url" in settings and settings.get(f"{name}.update") != "none"]
    return {settings[f"{name}.path"]: settings[f"{name}.url"] for name in wanted}


def _link_objects(cache: Path, git_dir: Path) -> None:
    with writing(git_dir):
        for name in ("objects", "lfs/objects"):
            if (cache / name).exists():
                unfinished = shutil.ignore_patterns("tmp_*")
                shutil.copytree(
                    cache / name, git_dir / name, ignore=unfinished, copy_function=_link, dirs_exist_ok=True
                )
        if (cache / "shallow").exists():
            shutil.copy(cache / "shallow", git_dir)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def _git_in(folder: Path) -> Git:
    return Git(folder, folder / ".git", folder)


async def _remove(path: Path) -> None:
    await trio.to_thread.run_sync(lambda: remove_tree(path, within=path.parent))
