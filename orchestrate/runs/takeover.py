"""Becoming the one process that drives a run."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from orchestrate.config.names import RUNTIME
from orchestrate.errors import UsageError
from orchestrate.runs.location import is_driven_from
from orchestrate.runs.store import RunStore
from orchestrate.runs.store_failure import StoppedByStoreError
from orchestrate.store.lease import Lease, LeaseLostError
from orchestrate.store.namespace import FileNamespace

_LOCK_SECONDS = 1.0  # Long enough for someone who is only looking.
_LEASE_SECONDS = 10.0
_LOOK_SECONDS = 0.2


@asynccontextmanager
async def driving(store: RunStore) -> AsyncIterator[None]:
    """Raises `UsageError` if another process is at it.

    The folder's lock is held even beside a lease: a driver that was only frozen must not wake among another's files.
    """
    async with _held_soon(FileNamespace(store.folder).lease(RUNTIME), store, _LOCK_SECONDS):
        if store.postgres is None:
            yield
            return
        await _outlast_holder(store)
        try:
            async with _held_soon(store.presence(RUNTIME), store, _LEASE_SECONDS):
                yield
        except LeaseLostError as error:
            raise StoppedByStoreError(
                f"Another process has taken over run {store.id}, so this one has stopped. "
                f"To see how it is going: orchestrate status {store.id}"
            ) from error


@asynccontextmanager
async def _held_soon(lease: Lease, store: RunStore, seconds: float) -> AsyncIterator[None]:
    with trio.move_on_after(seconds) as waiting:
        async with lease.held():
            waiting.deadline = math.inf
            yield
    if waiting.cancelled_caught:
        raise await _still_running(store)


async def _outlast_holder(store: RunStore) -> None:
    assert store.postgres
    lease = store.postgres.lease(RUNTIME)
    if not (left := await lease.seconds_left()):
        return
    record = await store.record.read()
    if is_driven_from(store.folder, record):  # It has let go of the folder's lock, so it is dead.
        await lease.revoke()
        return
    store.patience.announce(
        f"The lease of the process that drove run {store.id}{await _where(store)} has {math.ceil(left)} s left. "
        "Waiting to see whether it runs out."
    )
    while left:
        await trio.sleep(_LOOK_SECONDS)
        before, left = left, await lease.seconds_left()
        if left > before:
            raise await _still_running(store)


async def _still_running(store: RunStore) -> UsageError:
    return UsageError(
        f"Run {store.id} is still running{await _where(store)}.\n"
        f"  To see how it is going: orchestrate status {store.id}\n"
        f"  To stop it: orchestrate stop --run {store.id}"
    )


async def _where(store: RunStore) -> str:
    driven_from = store.postgres and (await store.record.read()).driven_from
    return f" on {driven_from.host}" if driven_from else ""
