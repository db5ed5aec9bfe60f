"""Resolves a host to the addresses that may be used, and decides whether to go through the user's own proxy."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass

import trio

from orchestrate.network.proxies import proxy_for
from orchestrate.policy.domains import Address, AllowList, Endpoint, as_address


class NoRouteError(Exception):
    def __init__(self, reason: str, *, is_forbidden: bool, address: Address | None = None) -> None:
        super().__init__(reason)
        self.is_forbidden = is_forbidden
        self.address = address
        """The first of those that are forbidden."""


@dataclass(frozen=True)
class Route:
    addresses: tuple[Address, ...]
    """The connection must go to these very addresses, so that a second look-up cannot change the answer."""
    proxy: str | None = None
    """If set, the connection goes there instead, and names the host."""


async def route_to(
    target: Endpoint, allow_list: AllowList, environment: Mapping[str, str], *, is_tunnel: bool
) -> Route:
    """The name must have been allowed already, since a look-up can itself carry data out."""
    proxy = proxy_for("https" if is_tunnel else "http", target.host, target.port, environment)
    try:
        found = await trio.socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        if proxy:  # Behind a company's proxy, often only that can look names up.
            return Route((), proxy)
        raise NoRouteError(f"{target.host} is allowed, but has no address.", is_forbidden=False) from None
    addresses = dict.fromkeys(filter(None, (as_address(str(each[4][0])) for each in found)))
    reasons = {address: allow_list.refuse_address(target, address) for address in addresses}
    if all(reasons.values()):
        reason = next(filter(None, reasons.values()), "It has no address.")
        raise NoRouteError(reason, is_forbidden=True, address=next(iter(reasons), None))
    allowed = tuple(address for address, reason in reasons.items() if not reason)
    return Route(allowed, None if any(address.is_loopback for address in allowed) else proxy)
