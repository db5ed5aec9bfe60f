"""The transport under each of our HTTP clients. httpx2 is slow to import, so this is imported late."""

import os
import ssl
import urllib.request
from functools import cache
from typing import Any

import httpx2
import socksio

from orchestrate.network.proxies import BAD_PROXY, parse_proxy, proxy_for


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the certificates costs more than all the rest of a short job, and a batch opens a client for each."""
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        why = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise httpx2.ConnectError(
            f"SSL_CERT_FILE names {os.environ.get('SSL_CERT_FILE')}, which cannot be used: {why}. Correct or unset it."
        ) from error


class Transport(httpx2.AsyncHTTPTransport):
    """Goes through one proxy, or none. Every failure is an `httpx2.HTTPError`."""

    def __init__(self, proxy: str | None, **options: Any) -> None:
        try:
            super().__init__(tls_context(), proxy=parse_proxy(proxy).geturl() if proxy else None, **options)
        except (ValueError, httpx2.InvalidURL):  # The message could show the proxy's password.
            raise httpx2.ProxyError(BAD_PROXY) from None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            return await super().handle_async_request(request)
        except socksio.SOCKSError as error:
            raise httpx2.ProxyError("The user's own proxy does not speak SOCKS5. Check its scheme and port.") from error


class ProxyingTransport(httpx2.AsyncBaseTransport):
    """Picks the proxy for each request. httpx2's own way fails on `socks://`, and on ranges in `NO_PROXY`."""

    def __init__(self, **options: Any) -> None:
        self._options = options
        # On macOS this also gives the system's settings.
        self._variables = {f"{scheme}_proxy": value for scheme, value in urllib.request.getproxies().items()}
        self._by_origin: dict[tuple[str, str, int | None], Transport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        origin = (request.url.scheme, request.url.host, request.url.port)
        if origin not in self._by_origin:
            self._by_origin[origin] = Transport(proxy_for(*origin, self._variables), **self._options)
        return await self._by_origin[origin].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._by_origin.values():
            await transport.aclose()
