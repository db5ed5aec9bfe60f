"""A worker's stand-in for the user's checkout. Its objects are hard links into a cache, which it can outlive."""

import os
import shutil
from pathlib import Path

import trio

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.store.files import remove_tree, writing
from orchestrate.store.locks import Mutex
from orchestrate.store.outages import Patience
from orchestrate.text import printable, safe_name
from orchestrate.worktrees.borrowing import lfs_settings
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import Git, add_settings, gitlinks
from orchestrate.worktrees.remote.fetch import fetch_for_checkout
from orchestrate.worktrees.remote.transfer import ObjectStore
from orchestrate.worktrees.remote.transport import Transport
from orchestrate.worktrees.remote.url import is_local, submodule_url


async def clone(transport: Transport, folder: Path, commit: str, *, branches: str, caches: Path) -> Checkout:
    """It is made beside `folder` and moved there when whole, so one that is there needs nothing more."""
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
    """One that cannot be had stays empty, as it does for a user who has not fetched it."""
    commits = await gitlinks(git)
    for path, recorded in (await _submodule_urls(git) if commits else {}).items():
        if path not in commits:
            continue
        try:
            transport = Transport(submodule_url(recorded, parent.url), Patience(seconds=0))
            if is_local(transport.url) and not is_local(parent.url):
                raise UsageError("A repository from elsewhere may not name a folder of this machine.")
            await _check_out(transport, git.cwd / path, commits.pop(path), "refs/*", caches)
        except OrchestrateError as error:
            await _remove(git.cwd / path)
            (git.cwd / path).mkdir()
            parent.patience.announce(f"The submodule {printable(path)} stays empty. {error}")


async def _submodule_urls(git: Git) -> dict[str, str]:
    """By path."""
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
