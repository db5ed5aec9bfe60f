"""Which proxy the user's variables name for a host. Nothing here touches the network."""

import re
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

BAD_PROXY = (
    "The user's own proxy is not an http://, https:// or socks5:// address. "
    "Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY."
)
_USUAL_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_ENTRY = re.compile(r"(?:\w+://)?(?:\[(?P<bracketed>[^\]]+)\]|(?P<plain>[^:]+))(?::(?P<port>\d+))?(?P<prefix>/\d*)?")


def proxy_for(scheme: str, host: str, port: int | None, environment: Mapping[str, str]) -> str | None:
    """As it is written. Loopback is always reached directly, since a proxy's own is another machine's."""
    variables = {name.lower(): value.strip() for name, value in sorted(environment.items()) if value.strip()}
    host, port = host.lower().removesuffix("."), port or _USUAL_PORTS.get(scheme)
    direct = ("localhost", "127.0.0.0/8", "::1", *re.findall(r"[^,\s]+", variables.get("no_proxy", "").lower()))
    if any(_covers(entry, host, port) for entry in direct):
        return None
    return variables.get(f"{scheme}_proxy") or variables.get("all_proxy")


def parse_proxy(written: str) -> SplitResult:
    """With a scheme and a port. The `ValueError` does not repeat the address, which may hold a password."""
    with suppress(ValueError):
        url = urlsplit(written if "://" in written else f"http://{written}")
        if url.scheme == "socks":  # As desktops export it.
            url = url._replace(scheme="socks5")
        if url.scheme in _USUAL_PORTS and url.hostname:
            return url if url.port else url._replace(netloc=f"{url.netloc.rstrip(':')}:{_USUAL_PORTS[url.scheme]}")
    raise ValueError(BAD_PROXY)


def _covers(entry: str, host: str, port: int | None) -> bool:
    """An entry of `NO_PROXY` is `*`, a range of addresses, or a domain or an address with an optional port."""
    if parts := _ENTRY.fullmatch(entry):
        if parts["port"] and int(parts["port"]) != port:
            return False
        entry = (parts["bracketed"] or parts["plain"]) + (parts["prefix"] or "")
    entry = entry.removesuffix("/")
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    return entry == "*" or f".{host}".endswith(f".{entry.lstrip('*').strip('.')}")
