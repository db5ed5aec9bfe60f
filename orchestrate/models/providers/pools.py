"""An HTTP client whose cost per request does not grow with the number of agents."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import httpx2

_REQUESTS_PER_POOL = 8


@dataclass
class _Pool:
    client: httpx2.AsyncClient
    unanswered: int = 0
    responses: list[httpx2.Response] = field(default_factory=list)

    def has_room(self) -> bool:
        self.responses = [response for response in self.responses if not response.is_closed]
        return self.unanswered + len(self.responses) < _REQUESTS_PER_POOL


class SmallPools(httpx2.AsyncClient):
    """httpx2 polls every connection of a pool twice per request, and keeps only 100 open. So use many small pools."""

    def __init__(self, make_client: Callable[[], httpx2.AsyncClient]) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._make_client = make_client
        self._pools = [_Pool(make_client())]

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if not (pool := next(filter(_Pool.has_room, self._pools), None)):
            self._pools.append(pool := _Pool(self._make_client()))
        pool.unanswered += 1
        try:
            response = await pool.client.send(request, **options)
        finally:
            pool.unanswered -= 1
        pool.responses.append(response)
        return response

    async def aclose(self) -> None:
        for pool in self._pools:
            await pool.client.aclose()
