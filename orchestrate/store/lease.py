"""A lease: a lock that shows its holder to be alive, and that can expire or be revoked."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from orchestrate.store.files import StoreError

LEASE_SECONDS = 30.0


class LeaseLostError(StoreError):
    """Someone else has taken over. Nothing that the former holder writes counts any more."""


class Lease(Protocol):
    def held(self) -> AbstractAsyncContextManager[None]:
        """Wait until it is free or has run out, and keep it for the length of the block.

        If it is taken away meanwhile, the block's writes are refused, and it ends with `LeaseLostError`.
        """

    async def is_held(self) -> bool: ...

    async def until_free(self) -> None:
        """Sleep until it is given back, is revoked or runs out."""

    async def revoke(self) -> None:
        """For a holder that is known to be dead or unwanted, so that its successor need not wait."""
