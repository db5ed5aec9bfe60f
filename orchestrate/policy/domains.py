"""Which hosts and URLs a sandboxed command, a fetch or a hook may reach. Nothing here touches the network."""

import copy
import posixpath
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from itertools import product
from typing import Self
from urllib.parse import unquote

Address = IPv4Address | IPv6Address

_HOST_AND_PORT = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<plain>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_ENDS_IN_A_NUMBER = re.compile(r"(.*\.)?([0-9]+|0x[0-9a-f]*)")
_NAT64 = IPv6Network("64:ff9b::/96")
_URL = re.compile(r"(?:([^:/]*)://)?(?:[^/?#]*@)?([^/?#]*)([^#]*)")


def as_address(host: str) -> Address | None:
    """An IPv4 address that is wrapped in an IPv6 one comes back bare."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not (address.is_multicast or address.is_reserved or is_site_local)


@dataclass(frozen=True)
class Endpoint:
    """A host in canonical form. In a list, `*.example.com` is any subdomain, `*` any host, and no port any port."""

    host: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str, *, wildcards: bool = False) -> Self:
        """Raises ValueError for anything but a host with an optional port."""
        if address := as_address(text):
            return cls(str(address))
        parts = _HOST_AND_PORT.fullmatch(text)
        if not parts or (parts["port"] and not 0 < int(parts["port"]) < 65536):
            raise ValueError(text)
        host, port = parts["bracketed"] or parts["plain"], int(parts["port"]) if parts["port"] else None
        if address := as_address(host):
            return cls(str(address), port)
        if wildcards and host == "*":
            return cls(host, port)
        star = "*." if wildcards and host.startswith("*.") else ""
        name = host.removeprefix(star).removesuffix(".").encode("idna").decode().lower()
        if not _NAME.fullmatch(name):
            raise ValueError(text)
        if not star and _ENDS_IN_A_NUMBER.fullmatch(name):  # A look-up reads 127.1 and 0x7f000001 as addresses.
            try:
                name = socket.inet_ntoa(socket.inet_aton(name))
            except OSError:
                raise ValueError(text) from None
        return cls(star + name, port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def is_loopback(self) -> bool:
        address = as_address(self.host)
        return address.is_loopback if address else self.host == "localhost"

    def covers(self, other: "Endpoint") -> bool:
        if self.port not in (None, other.port):
            return False
        if self.host.startswith("*"):
            return other.host.endswith(self.host[1:])
        return self.host == other.host or (self.host == "localhost" and other.is_loopback)


def in_both(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    """The list that allows only what each of two lists does."""
    ours, theirs = ([Endpoint.parse(each, wildcards=True) for each in listed] for listed in (first, second))
    shared = []
    for wide, narrow in (*product(ours, theirs), *product(theirs, ours)):
        both, address = Endpoint(narrow.host, narrow.port or wide.port), as_address(narrow.host)
        is_private = narrow.is_loopback or (address is not None and not is_public(address))
        if wide.covers(both) and not (is_private and wide.host.startswith("*")):  # No wildcard opens those.
            shared.append(str(both))
    return tuple(dict.fromkeys(shared))


class AllowList:
    """Each method gives the reason for a refusal, with what the user could do about it, or None."""

    _DENIED = "is in sandbox.network.deniedDomains"
    _REMEDY = 'The user can add "{}" to sandbox.network.allowedDomains.'

    def __init__(self, allowed: Iterable[str], denied: Iterable[str], package_hosts: Iterable[str] = ()) -> None:
        """`package_hosts` are allowed wherever they lead, since a company's mirror has a private address."""
        self.package_hosts = [Endpoint.parse(each) for each in package_hosts]
        self.allowed = [Endpoint.parse(each, wildcards=True) for each in allowed] + self.package_hosts
        self._denied = [Endpoint.parse(each, wildcards=True) for each in denied]

    def allowing(self, endpoint: Endpoint) -> Self:
        wider = copy.copy(self)
        wider.allowed = [*self.allowed, endpoint]
        return wider

    def denies(self, target: Endpoint) -> bool:
        return any(each.covers(target) for each in self._denied)

    def refuse_name(self, target: Endpoint) -> str | None:
        """This comes before the name is looked up, since a look-up can itself carry data out."""
        if self.denies(target):
            return f"{target.host} {self._DENIED}."
        if any(each.covers(target) for each in self.allowed):
            return None
        return f"{target} is not listed. {self._REMEDY.format(target.host)}"

    def refuse_address(self, target: Endpoint, address: Address) -> str | None:
        """Whoever controls a listed name chooses its address, so the name alone opens no private network."""
        found = Endpoint(str(address), target.port)
        if self.denies(found) or self.denies(target):
            return f"{target.host} leads to {address}, which {self._DENIED}."
        if self._may_lead_to(target, address):
            return None
        if any(each.covers(found) for each in self.allowed if not each.host.startswith("*")):
            return None
        return f"{target.host} leads to {address}, which is not a public address. {self._REMEDY.format(address)}"

    def _may_lead_to(self, target: Endpoint, address: Address) -> bool:
        return is_public(address) or target in self.package_hosts


class OpenList(AllowList):
    """Allows all that is not denied."""

    def __init__(self, denied: Iterable[str]) -> None:
        super().__init__(["*"], denied)

    def _may_lead_to(self, target: Endpoint, address: Address) -> bool:
        return True


class RuledList(AllowList):
    """For a list that comes from `WebFetch(domain:…)` rules."""

    _DENIED = "a deny rule covers"
    _REMEDY = "Only the allow rule WebFetch(domain:{}) opens it, and only the user can add that."


def url_fits(url: str, pattern: str) -> bool:
    """For a pattern such as `https://*.example.com/hooks/*`. A `*` in the host never reaches into the path."""
    (scheme, host, path), patterns = _url_parts(url), _url_parts(pattern)
    if ".." in unquote(path).split("/"):
        path = posixpath.normpath(f"/{unquote(path)}").lstrip("/")
    if patterns[1].endswith(":*") and not re.search(r":\d+$", host):
        host += ":"
    parts = zip((scheme, host, path), patterns, strict=True)
    return all(fnmatchcase(part, re.sub(r"[?\[]", r"[\g<0>]", wanted) or "*") for part, wanted in parts)


def _url_parts(address: str) -> tuple[str, str, str]:
    match = _URL.match(address)
    assert match, "every part may be empty"
    scheme = (match[1] or "").lower()
    host = match[2].lower().removesuffix({"http": ":80", "https": ":443"}.get(scheme, "")).removesuffix(".")
    return scheme, host, match[3].removeprefix("/")
