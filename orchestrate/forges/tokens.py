"""Finding the token that is meant for a host."""

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

import trio

from orchestrate.errors import UsageError

_OF_GITHUB = ("GH_TOKEN", "GITHUB_TOKEN")
_OF_ENTERPRISE = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_OF_GITEA = ("GITEA_TOKEN", "FORGEJO_TOKEN", "GITEA_SERVER_TOKEN")
TOKEN_VARIABLES = frozenset({*_OF_GITHUB, *_OF_ENTERPRISE, *_OF_GITEA})


def host_of(address: str) -> str:
    """With its port. The address may lack a scheme."""
    return urlsplit(address if "://" in address else f"//{address}").netloc.lower()


def is_githubs_own(host: str) -> bool:
    return host == "github.com" or host.endswith(".ghe.com")


async def github_token(host: str, environment: Mapping[str, str]) -> str:
    """As with `gh`, an Enterprise Server has variables of its own. In Actions, the usual ones are the server's."""
    names: tuple[str, ...] = ()
    if not is_githubs_own(host) and host_of(environment.get("GH_HOST") or host) == host:
        names += _OF_ENTERPRISE
    if (host_of(server) == host) if (server := environment.get("GITHUB_SERVER_URL")) else is_githubs_own(host):
        names += _OF_GITHUB
    if token := _first(names, environment) or await _ask_gh(host, environment):
        return token
    variable = names[0] if names else "GITHUB_SERVER_URL and GH_TOKEN"
    raise UsageError(f"There is no token for {host}. Set {variable}, or type:\n  gh auth login --hostname {host}")


def gitea_token(site: str, environment: Mapping[str, str]) -> str:
    if host_of(meant := environment.get("GITEA_SERVER_URL") or site) != host_of(site):
        raise UsageError(f"GITEA_SERVER_URL says that your token is for {host_of(meant)}, and not for {host_of(site)}.")
    if token := _first(_OF_GITEA, environment):
        return token
    raise UsageError(
        f"There is no token for {host_of(site)}. Make one at {site}/user/settings/applications that may write "
        "to repositories and issues, and set GITEA_TOKEN or FORGEJO_TOKEN to it."
    )


def _first(names: tuple[str, ...], environment: Mapping[str, str]) -> str | None:
    for name in names:
        if token := environment.get(name, "").strip():
            if not (token.isascii() and token.isprintable()) or " " in token:
                raise UsageError(f"{name} holds a space or another character that no token has. Set it again.")
            return token
    return None


async def _ask_gh(host: str, environment: Mapping[str, str]) -> str | None:
    """Without the variables, which `gh` would hand back although they are for another host."""
    variables = {name: value for name, value in environment.items() if name not in TOKEN_VARIABLES}
    with suppress(OSError, subprocess.CalledProcessError), trio.move_on_after(30):
        command = ["gh", "auth", "token", "--hostname", host]
        done = await trio.run_process(command, capture_stdout=True, capture_stderr=True, env=variables)
        return done.stdout.decode(errors="replace").strip()
    return None
