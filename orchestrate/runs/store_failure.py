"""A run stops when its files fail it. It has not failed itself, and can go on once they are put right."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from orchestrate.mailbox.mail import ShutdownRequest
from orchestrate.runs.store import RunStore
from orchestrate.store.damage import DamagedError
from orchestrate.store.files import StoreError, noticing_full_disk, writing
from orchestrate.store.lease import LeaseLostError
from orchestrate.store.shared_file import SYNC_FOLDER
from orchestrate.text import well_formed

_RESERVE_BYTES = 64 * 1024


class StoppedByStoreError(StoreError):
    def __init__(self, reason: str, signal: int | None = None) -> None:
        super().__init__(reason)
        self.exit_code = 128 + signal if signal else 3


def with_advice(error: StoreError, run_id: str) -> str:
    how = "To set it aside and go on with the rest" if isinstance(error, DamagedError) else "Then go on with"
    return f"{error} {how}: orchestrate resume {run_id}"


@asynccontextmanager
async def stopping_on_store_failure(store: RunStore) -> AsyncIterator[None]:
    """A little of the disk is held back meanwhile, so that even on a full one the record can say what happened."""
    reserve = store.folder / SYNC_FOLDER / "reserve"
    try:
        with writing(reserve):
            reserve.write_bytes(bytes(_RESERVE_BYTES))
        with noticing_full_disk(store.folder):
            yield
    except LeaseLostError:
        raise
    except StoreError as error:
        stopped = error if isinstance(error, StoppedByStoreError) else None
        reason = str(stopped or well_formed(with_advice(error, store.id)))
        with suppress(StoreError, OSError), trio.move_on_after(5, shield=True):
            reserve.unlink(missing_ok=True)
            if (await store.record.read()).state in ("running", "stopped"):
                await store.amend_record(state="stopped", reason=reason, ended_at=time.time())
        if stopped:
            raise
        raise StoppedByStoreError(reason) from error
    finally:
        with suppress(OSError):
            reserve.unlink()


@asynccontextmanager
async def passing_on_store_failure(store: RunStore, agent: str) -> AsyncIterator[None]:
    """For an agent in a process of its own. Were it just to end, its task would be blamed for its death."""
    try:
        with noticing_full_disk(store.folder):
            yield
    except LeaseLostError:  # It has a successor, which must not be stopped.
        raise
    except StoreError as error:
        await store.request_stop(agent, well_formed(with_advice(error, store.id)))
        await store.mailbox.wait(agent, lambda mail: isinstance(mail.body, ShutdownRequest))
