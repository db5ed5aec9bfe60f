"""One GET, within limits, to an address that the rules allow. It sends no cookie and no credential."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.client import responses

import httpx2
import trio

from orchestrate.network.transport import Transport
from orchestrate.policy.domains import AllowList, Endpoint
from orchestrate.policy.routes import NoRouteError, route_to
from orchestrate.text import MB, one_line
from orchestrate.tools.contract import ToolError
from orchestrate.tools.web.url import Url

_MOST_BYTES = 10 * MB
_MOST_REDIRECTS = 10
_CONNECT_SECONDS = 10
_HEADERS = {
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "Accept-Encoding": "gzip, deflate",
    "User-Agent": "orchestrate",
}


@dataclass(frozen=True)
class Download:
    url: Url
    media_type: str
    charset: str | None
    body: bytes


async def download(url: Url, allow_list: AllowList, environment: Mapping[str, str]) -> Download | Url:
    """What is at the URL, or the other site to which it redirects."""
    for _ in range(1 + _MOST_REDIRECTS):
        try:
            answer = await _get(url, allow_list, environment)
        except NoRouteError as error:
            raise ToolError(str(error)) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise ToolError(f"{url} could not be fetched: {_cause(error)}") from error
        if isinstance(answer, Download) or not url.is_same_site(answer):
            return answer
        url = answer
    raise ToolError(f"{url} was reached after more than {_MOST_REDIRECTS} redirects, so it is not fetched.")


async def _get(url: Url, allow_list: AllowList, environment: Mapping[str, str]) -> Download | Url:
    route = await route_to(Endpoint(url.host, url.port), allow_list, environment, is_tunnel=url.scheme == "https")
    if route.proxy:
        return await _ask(url, url.host, route.proxy)
    for address in route.addresses[:-1]:
        with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await _ask(url, str(address), None)
    return await _ask(url, str(route.addresses[-1]), None)


async def _ask(url: Url, host: str, proxy: str | None) -> Download | Url:
    """A bare transport reads no variable or .netrc, and follows no redirect. The certificate must be the name's."""
    transport = await trio.to_thread.run_sync(Transport, proxy)
    request = httpx2.Request(
        "GET",
        f"{url.scheme}://{Endpoint(host, url.port)}{url.target}",
        headers={"Host": url.authority, **_HEADERS},
        extensions={"sni_hostname": url.host, "timeout": {"connect": _CONNECT_SECONDS}},
    )
    async with transport:
        response = await transport.handle_async_request(request)
        if response.has_redirect_location:
            return url.joined(response.headers["location"])
        if not response.is_success:
            raise ToolError(
                f"{url} answered HTTP {response.status_code} {responses.get(response.status_code, '')}".strip()
            )
        media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        return Download(url, media_type, response.charset_encoding, await _body(response, url))


async def _body(response: httpx2.Response, url: Url) -> bytes:
    sent = bytearray()
    with trio.CancelScope() as reading:
        async for piece in response.aiter_raw():
            sent += piece
            if len(sent) > _MOST_BYTES:
                reading.cancel()  # httpx2 cannot close a stream that is left by `break`.
    body = sent
    if not reading.cancel_called:
        body = await trio.to_thread.run_sync(_decompressed, response, bytes(sent), abandon_on_cancel=True)
    if len(body) > _MOST_BYTES:
        raise ToolError(f"{url} is over the limit of {_MOST_BYTES // MB} MB.")
    return bytes(body)


def _decompressed(response: httpx2.Response, sent: bytes) -> bytearray:
    """It stops soon after the limit."""
    body = bytearray()
    for piece in httpx2.Response(200, headers=response.headers, stream=httpx2.ByteStream(sent)).iter_bytes():
        body += piece
        if len(body) > _MOST_BYTES:
            break
    return body


def _cause(error: BaseException) -> str:
    """That a certificate was refused, for one, is said only by an error several layers down."""
    while not str(error) and (deeper := error.__cause__ or error.__context__):
        error = deeper
    return one_line(str(error), 200) or type(error).__name__
