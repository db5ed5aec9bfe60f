"""From the address of a git remote to its forge."""

import re
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import httpx2
import trio

from orchestrate import __version__
from orchestrate.errors import UsageError
from orchestrate.forges.client import Client
from orchestrate.forges.forge import Forge, ForgeOutageError
from orchestrate.forges.gitea import Gitea
from orchestrate.forges.github import GitHub
from orchestrate.forges.tokens import gitea_token, github_token, host_of, is_githubs_own
from orchestrate.network.transport import ProxyingTransport

_NAME = r"(?P<name>[\w.~-]+/[\w.-]+?)(\.git)?/*"
_HOST = r"(?P<host>\w[\w.-]*|\[[\da-fA-F:]+\])"
_WEB = re.compile(rf"(?P<scheme>https?)://([^/]*@)?{_HOST}(?P<port>:\d+)?(?P<folder>/.*?)??/{_NAME}")
_SSH = re.compile(rf"(git\+)?ssh://([^/]*@)?{_HOST}(:\d+)?/{_NAME}")
_LIKE_SCP = re.compile(rf"([^/]*@)?{_HOST}:/?{_NAME}")
_OTHER_NAMES = {"ssh.github.com": "github.com", "www.github.com": "github.com"}


@dataclass(frozen=True)
class Address:
    site: str
    """The forge's web address, with no login in it."""
    name: str
    """As `owner/repository`."""

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]


@dataclass(frozen=True)
class Connection:
    forge: Forge
    token: str = field(repr=False)


async def address_of(url: str, environment: Mapping[str, str]) -> Address | None:
    """None for a remote that cannot be a forge's, such as a folder."""
    if found := _WEB.fullmatch(url):
        host = _OTHER_NAMES.get(host := found["host"].lower(), host)
        return Address(f"{found['scheme']}://{host}{found['port'] or ''}{found['folder'] or ''}", found["name"])
    if not (found := _SSH.fullmatch(url) or _LIKE_SCP.fullmatch(url)):
        return None
    host = _OTHER_NAMES.get(host := await _behind_alias(found["host"].lower()), host)
    # An ssh address does not say which scheme, port or folder the site has.
    for site in filter(None, map(environment.get, ("GITEA_SERVER_URL", "GITHUB_SERVER_URL"))):
        if "://" in site and host_of(site).partition(":")[0] == host:
            return Address(site.rstrip("/"), found["name"])
    return Address(f"https://{host}", found["name"])


@asynccontextmanager
async def connect(
    address: Address, environment: Mapping[str, str], announce: Callable[[str], None]
) -> AsyncIterator[Connection]:
    headers = {"User-Agent": f"orchestrate/{__version__}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, transport=ProxyingTransport()) as http:
        api = await _find_api(http, address.site, environment)
        if api.endswith("/api/v1"):
            token = gitea_token(address.site, environment)
            yield Connection(await Gitea.open(Client(http, api, token, announce), address.name), token)
        else:
            token = await github_token(host_of(address.site), environment)
            yield Connection(await GitHub.open(Client(http, api, token, announce), address.name), token)


async def _find_api(http: httpx2.AsyncClient, site: str, environment: Mapping[str, str]) -> str:
    """A host that is not known is asked what it is, before any token is chosen."""
    host = host_of(site)
    if (api := environment.get("GITHUB_API_URL")) and host_of(
        environment.get("GITHUB_SERVER_URL") or "github.com"
    ) == host:
        return api.rstrip("/")
    if is_githubs_own(host):
        return f"https://api.{host}"
    if host_of(environment.get("GH_HOST", "")) == host:
        return f"{site}/api/v3"
    try:
        answer = await http.get(f"{site}/api/v1/version")
        if re.search(r'^\s*\{\s*"version"|Only signed in user', answer.text):
            return f"{site}/api/v1"
        answer = await http.get(f"{site}/api/v3/meta")
    except httpx2.HTTPError as error:
        raise ForgeOutageError(
            f"{site} is out of reach: {str(error) or type(error).__name__}. "
            "If the site has another port or scheme, set GITEA_SERVER_URL or GITHUB_SERVER_URL to its address."
        ) from error
    if "x-github-enterprise-version" in answer.headers or "installed_version" in answer.text:
        return f"{site}/api/v3"
    raise UsageError(f"{site} does not answer like GitHub, Gitea or Forgejo, and no other forge is supported.")


async def _behind_alias(host: str) -> str:
    """People with two accounts name a host such as `github-work` in their ssh configuration."""
    with suppress(OSError, subprocess.CalledProcessError):
        done = await trio.run_process(["ssh", "-G", host], capture_stdout=True, capture_stderr=True)
        if found := re.search(r"^hostname (\S+)", done.stdout.decode(errors="replace"), re.MULTILINE):
            return found[1] if "." not in host or found[1].endswith("github.com") else host
    return host
