"""The URL patterns in settings, such as `https://*.example.com/hooks/*`."""

import posixpath
import re
from fnmatch import fnmatchcase
from urllib.parse import unquote

_ADDRESS = re.compile(r"(?:([^:/]*)://)?(?:[^/?#]*@)?([^/?#]*)([^#]*)")


def url_fits(url: str, pattern: str) -> bool:
    """Part by part, so that a `*` in the host never reaches into the path."""
    (scheme, host, path), patterns = _parts(url), _parts(pattern)
    if ".." in unquote(path).split("/"):
        path = posixpath.normpath(f"/{unquote(path)}").lstrip("/")
    if patterns[1].endswith(":*") and not re.search(r":\d+$", host):
        host += ":"
    parts = zip((scheme, host, path), patterns, strict=True)
    return all(fnmatchcase(part, re.sub(r"[?\[]", r"[\g<0>]", wanted) or "*") for part, wanted in parts)


def _parts(address: str) -> tuple[str, str, str]:
    match = _ADDRESS.match(address)
    assert match, "every part may be empty"
    scheme = (match[1] or "").lower()
    host = match[2].lower().removesuffix({"http": ":80", "https": ":443"}.get(scheme, "")).removesuffix(".")
    return scheme, host, match[3].removeprefix("/")
