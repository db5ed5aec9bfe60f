"""Checks the address of a run's remote, which is stored with the run, shown, and used by every worker."""

import posixpath
import re
from pathlib import Path

from orchestrate.errors import UsageError
from orchestrate.text import printable
from orchestrate.worktrees.checkout import Checkout

TRANSPORTS = ("ssh", "https", "http", "git", "file")

_WITH_SCHEME = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://((?P<user>[^/]*)@)?(?P<host>[^/]*)(?P<path>.*)", re.DOTALL)
_LIKE_SCP = re.compile(r"((?P<user>[^/]*)@)?(?P<host>\[[^/]+\]|[^/:]+):(?P<path>.*)", re.DOTALL)
_HOST = re.compile(r"(\w[\w.-]*|\[\w*[\w:.%-]*\])(:\d*)?")
_MISTYPED = re.compile(r"(?i)(https?|ssh)(:(?!//)|//)")
_LIKE_A_LOGIN = re.compile(r"(?!/|file:)[^@]*:[^/@]+@")  # Whatever has become of the scheme before it.
_OTHER_NAMES = {"git+ssh": "ssh", "ssh+git": "ssh"}
_FORMS = "Give an ssh, https, http, git or file URL, a path, or the name of one of the checkout's remotes."


async def resolve_remote(given: str, directory: Path) -> str:
    """A URL, a path, or the name of one of the remotes of the checkout at `directory`, as the URL to store."""
    given = given.strip()
    if not given or given.startswith("-") or not given.isprintable() or _MISTYPED.match(given):
        raise UsageError(f"That is not the address of a git remote. {_FORMS}")
    url = given
    if (checkout := await Checkout.around(directory)) and (named := await _url_of(given, checkout)):
        url, directory = named, checkout.root
    if is_path(url) and not _holds_secret(url):
        path = directory / (Path(url).expanduser() if url.startswith("~/") else url)
        if url == given and "/" not in given and not path.exists():
            raise UsageError(f"There is no git remote or folder named {printable(given)}. {_FORMS}")
        url = str(path.resolve())
    check_url(url)
    return url


def check_url(url: str) -> None:
    """The errors never repeat it, since it may hold a password."""
    if _holds_secret(url):
        raise UsageError(
            "The git remote's URL holds a user name, a password or a token, and it would be stored with the run. "
            "Give it without them, and use a credential helper (git help credentials) or ssh."
        )
    if not _is_safe(url):
        raise UsageError(f"That is not the address of a git remote. {_FORMS}")


def is_path(url: str) -> bool:
    return not _parts(url)


def is_local(url: str) -> bool:
    return is_path(url) or url.startswith("file://")


def submodule_url(recorded: str, parent: str) -> str:
    """A submodule's URL that starts with `./` or `../` is relative to its parent's URL."""
    if not recorded.startswith(("./", "../")):
        return recorded
    start = parts.start("path") if (parts := _parts(parent)) else 0
    return parent[:start] + posixpath.normpath(posixpath.join(parent[start:], recorded))


async def _url_of(name: str, checkout: Checkout) -> str | None:
    url = (await checkout.git.run("remote", "get-url", "--push", "--", name, ok=(0, 2, 128))).text
    if _holds_secret(url):  # If `insteadOf` put it there, it will again, on each machine that has such a rule.
        return await checkout.git.text("config", "--default", url, f"remote.{name}.url")
    return url or None


def _parts(url: str) -> re.Match[str] | None:
    return _WITH_SCHEME.fullmatch(url) or _LIKE_SCP.fullmatch(url)


def _scheme(parts: re.Match[str]) -> str:
    scheme = parts.groupdict().get("scheme", "ssh")
    return _OTHER_NAMES.get(scheme, scheme)


def _holds_secret(url: str) -> bool:
    if _LIKE_A_LOGIN.match(url):
        return True
    if not (parts := _parts(url)):
        return False
    if _scheme(parts).lower() in ("http", "https"):  # A token often stands where a name would.
        return parts["user"] is not None or "?" in url
    return ":" in (parts["user"] or "")


def _is_safe(url: str) -> bool:
    if not url.isprintable():
        return False
    if not (parts := _parts(url)):
        return url.startswith("/")
    if _scheme(parts) == "file":
        return not parts["host"] and bool(parts["path"])
    is_option = (parts["user"] or "").startswith("-") or parts["path"].startswith("-")
    names_helper = parts["path"].startswith(":")
    return _scheme(parts) in TRANSPORTS and bool(_HOST.fullmatch(parts["host"])) and not (is_option or names_helper)
