"""A URL in canonical form. The request is built from these parts, so it goes to the host that was judged."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, urljoin, urlsplit

from orchestrate.policy.access import ReachesDomain
from orchestrate.policy.domains import Endpoint
from orchestrate.text import one_line, well_formed
from orchestrate.tools.contract import ToolError

_PORTS = {"http": 80, "https": 443}
_MOST_CHARACTERS = 4_000
_UNQUOTED = "%/?:@!$&'()*+,;=[]"


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    port: int
    target: str
    """The path and the query."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `ToolError`. With no scheme, it is https."""
        text = well_formed(text).strip()
        if len(text) > _MOST_CHARACTERS:
            raise ToolError(f"A URL may have {_MOST_CHARACTERS:,} characters at most.")
        try:
            parts = urlsplit(text if "://" in text.partition("?")[0] else f"https://{text}")
            if parts.scheme not in _PORTS:
                raise ToolError("Only http:// and https:// URLs can be fetched. For a file, use Read.")
            if "@" in parts.netloc:
                raise ToolError("A URL with a user name or a password is not fetched. Leave them out.")
            endpoint = Endpoint.parse(parts.netloc)
        except ValueError:
            raise ToolError(f"{one_line(text)!r} is not a URL. Write it like https://example.com/page.") from None
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        return cls(parts.scheme, endpoint.host, endpoint.port or _PORTS[parts.scheme], quote(target, _UNQUOTED))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}"

    @property
    def authority(self) -> str:
        return str(Endpoint(self.host, None if self.port == _PORTS[self.scheme] else self.port))

    @property
    def access(self) -> ReachesDomain:
        return ReachesDomain(Endpoint(self.host, self.port), str(self))

    def joined(self, location: str) -> "Url":
        try:
            return Url.parse(urljoin(str(self), location))
        except (ToolError, ValueError) as error:
            raise ToolError(f"{self} redirects to a URL that cannot be followed. {error}") from None

    def is_same_site(self, other: "Url") -> bool:
        """Whether permission to fetch this URL covers a redirect to `other`. Another port may be another service."""
        origins = (self.scheme, self.port), (other.scheme, other.port)
        return self.host == other.host and (origins[0] == origins[1] or origins == (("http", 80), ("https", 443)))
