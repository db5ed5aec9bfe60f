"""Requests to a forge's API: the token, conditional requests, rate limits and retries."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import httpx2
import msgspec
import trio

from orchestrate.forges.forge import ForgeError, ForgeOutageError
from orchestrate.text import one_line

T = TypeVar("T")

_READ_TRIES = 3
_LIMITED_TRIES = 6
_LOG_BYTES = 200_000
_LOG_SECONDS = 120
_SHORTEST_TOKEN = 16
_ADVICE = {
    401: "The token is wrong or has expired.",
    403: "The token needs to read issues and CI results, and to write contents and pull requests.",
    404: "Check that it exists, and that the token may see it.",
}


class Client:
    """Requests go one at a time. The token goes only to the origin of `url`: httpx drops it on a redirect elsewhere."""

    def __init__(self, http: httpx2.AsyncClient, url: str, token: str, announce: Callable[[str], None]) -> None:
        self.url = url
        self.headers = {"Authorization": f"Bearer {token}"}
        self.seconds_between_writes = 0.0
        self._http, self._token, self.announce = http, token, announce
        self._host = httpx2.URL(url).host
        self._unchanged: dict[str, httpx2.Response] = {}
        self._next_write = 0.0

    async def get(self, path: str, kind: type[T], **query: str | int) -> T:
        return self.decode(await self.read(path, query), kind)

    async def read(self, path: str, query: Mapping[str, str | int]) -> httpx2.Response:
        """Asks only for what has changed, if the forge gave a tag. GitHub does not count such a request."""
        url = str(httpx2.URL(self.url + path, params=query))
        known = self._unchanged.get(url)
        response = await self._send("GET", url, {"If-None-Match": known.headers["etag"]} if known else {})
        if known and response.status_code == 304:
            return known
        if "etag" in response.headers:
            self._unchanged[url] = response
        return response

    async def write(self, method: str, path: str, body: Mapping[str, Any], *, root: str = "") -> httpx2.Response:
        """It is repeated only after a rate limit, which shows that it had no effect."""
        await trio.sleep_until(self._next_write)
        try:
            return await self._send(method, (root or self.url) + path, {}, body)
        finally:
            self._next_write = trio.current_time() + self.seconds_between_writes

    def decode(self, response: httpx2.Response, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self._without_token(response.text), type=kind)
        except msgspec.DecodeError as error:
            raise ForgeOutageError(f"{self._host} gave an odd answer for {response.url.path}: {error}.") from error

    async def log(self, path: str) -> str:
        """The end of a log that the API serves. Empty if it has expired, or the token may not read it."""
        return await self._tail(self.url + path, self.headers, is_ours=True)

    async def linked_log(self, url: str) -> str:
        """A status can link anywhere. Only plain text on the forge's own host is read, and without the token."""
        with suppress(httpx2.InvalidURL):
            if httpx2.URL(url).host == self._host:
                return await self._tail(url, {}, is_ours=False)
        return ""

    async def _tail(self, url: str, headers: Mapping[str, str], *, is_ours: bool) -> str:
        tail = b""
        with suppress(httpx2.HTTPError), trio.move_on_after(_LOG_SECONDS):
            async with self._http.stream("GET", url, headers=headers, follow_redirects=is_ours) as response:
                is_text = response.headers.get("content-type", "").startswith("text/plain")
                if response.is_success and (is_ours or is_text):
                    async for chunk in response.aiter_bytes():
                        tail = (tail + chunk)[-_LOG_BYTES:]
        return self._without_token(tail.decode(errors="replace"))

    async def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: Mapping[str, Any] | None = None
    ) -> httpx2.Response:
        failures = limits = 0
        while True:
            try:
                response = await self._attempt(method, url, headers, body)
            except ForgeOutageError:
                if (failures := failures + 1) == _READ_TRIES or method != "GET":
                    raise
                await trio.sleep(failures)
                continue
            if response.is_success or response.status_code == 304:
                return response
            if (pause := _pause_for_limit(response, limits)) is None:
                raise ForgeError(self._complaint(response), response.status_code)
            if (limits := limits + 1) == _LIMITED_TRIES:
                raise ForgeOutageError(f"{self._host} keeps limiting the rate of requests. Try again later.")
            self.announce(f"{self._host} limits the rate of requests. Waiting {pause:.0f} s.")
            await trio.sleep(pause)

    async def _attempt(
        self, method: str, url: str, headers: Mapping[str, str], body: Mapping[str, Any] | None
    ) -> httpx2.Response:
        try:
            response = await self._http.request(
                method, url, headers={**self.headers, **headers}, json=body, follow_redirects=method == "GET"
            )
        except httpx2.HTTPError as error:
            raise ForgeOutageError(f"{self._host} is out of reach: {str(error) or type(error).__name__}.") from error
        if response.is_server_error:
            raise ForgeOutageError(self._complaint(response), response.status_code)
        return response

    def _without_token(self, text: str) -> str:
        """CI may have printed it. One as short as a word is no real token, and would match ordinary text."""
        return text.replace(self._token, "***") if len(self._token) >= _SHORTEST_TOKEN else text

    def _complaint(self, response: httpx2.Response) -> str:
        said = response.reason_phrase
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            problem = response.json()
            details = (each.get("message", "") for each in problem.get("errors") or () if isinstance(each, dict))
            said = " ".join([problem["message"], *details])
        said = one_line(self._without_token(said), 300).rstrip(".")
        asked = f"{response.request.method} {response.url.path}"
        advice = _ADVICE.get(response.status_code, "")
        return f"{self._host} answered {response.status_code} to {asked}: {said}. {advice}".strip()


def _pause_for_limit(response: httpx2.Response, earlier_pauses: int) -> float | None:
    """In the order that GitHub's documentation gives. None if the refusal is no rate limit."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return float(seconds)
    if headers.get("x-ratelimit-remaining") == "0" and (reset := headers.get("x-ratelimit-reset", "")).isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    if response.status_code == 429 or "rate limit" in response.text.lower():
        return float(60 * 2**earlier_pauses)
    return None
