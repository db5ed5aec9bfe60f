"""Bringing commits from a remote, whole: with their history, their files and what Git LFS keeps for those."""

from collections.abc import Sequence

from orchestrate.store.files import StoreError, blame_full_disk, write_atomically, writing
from orchestrate.text import listing
from orchestrate.worktrees.git import FETCH_ONLY, OBJECT_ID
from orchestrate.worktrees.remote import lfs
from orchestrate.worktrees.remote.failures import RefusedError, mentions
from orchestrate.worktrees.remote.transfer import ORIGIN, ObjectStore, Transfer
from orchestrate.worktrees.remote.transport import Transport


class GoneError(StoreError):
    """The remote answers, but has no such commit."""


def check_commits(*commits: str) -> None:
    """They come from the database, and go on a command line."""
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
    """Into a repository of our own, which becomes as shallow as the remote. Only this commit's LFS files come."""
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
