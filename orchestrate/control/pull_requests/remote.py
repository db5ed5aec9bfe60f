"""The remotes of the user's repository that a pull request goes through, and git's traffic with them."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.forges.discovery import Address, address_of
from orchestrate.forges.forge import ForgeOutageError
from orchestrate.store.outages import OutageError, OutageRetry
from orchestrate.text import listing, one_line
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import FETCH_ONLY
from orchestrate.worktrees.remote.transport import RefusedError, Transport

_TOKEN = "ORCHESTRATE_FORGE_TOKEN"
_HELPER = f'!f() {{ test "$1" = get && echo username=x-access-token && echo "password=${_TOKEN}"; }}; f'


class PushRefusedError(OrchestrateError):
    pass


@dataclass(frozen=True)
class ForgeRemote:
    checkout: Checkout
    target_name: str
    target: Address
    """Where the pull request and the issues are."""
    source_name: str
    source: Address
    """Where the branch goes: the same, or the user's fork."""
    base: str | None
    """The target's name for the branch that the run started on."""

    @classmethod
    async def of(cls, checkout: Checkout, started_on: str | None, environment: Mapping[str, str]) -> Self:
        git = checkout.git
        settings, names = await git.settings(r"^(remote|branch)\."), (await git.text("remote")).split()
        addresses: dict[str, Address] = {}
        for name in names:  # `insteadOf` may turn a short name into a forge's address, or that into a mirror's.
            for url in (await git.text("remote", "get-url", "--", name), settings.get(f"remote.{name}.url", "")):
                if name not in addresses and (address := await address_of(url, environment)):
                    addresses[name] = address
        branch = started_on.removeprefix("refs/heads/") if started_on and started_on != "HEAD" else None
        tracked, only = settings.get(f"branch.{branch}.remote"), next(iter(addresses)) if len(addresses) == 1 else None
        target = next((name for name in (tracked, "origin", only) if name in addresses), None)
        if not target:
            raise UsageError(
                f"It is not clear which of the remotes {listing(addresses)} to use. Type: git branch -u REMOTE/BRANCH"
                if addresses
                else "This repository has no remote on GitHub, Gitea or Forgejo. Add one: git remote add origin URL"
            )
        preferred = (settings.get(f"branch.{branch}.pushremote"), settings.get("remote.pushdefault"), "origin", target)
        on_site = [name for name, address in addresses.items() if address.site == addresses[target].site]
        source = next(name for name in preferred if name and name in on_site)
        if target == tracked and (upstream := settings.get(f"branch.{branch}.merge")):
            branch = upstream.removeprefix("refs/heads/")
        return cls(checkout, target, addresses[target], source, addresses[source], branch)

    async def fetch(self, remote: str, branch: str, token: str) -> str | None:
        """Returns the branch's commit, or None if the remote has no such branch."""
        ref, tracking = f"refs/heads/{branch}", f"refs/remotes/{remote}/{branch}"
        listed = await self._talk(remote, token, "ls-remote", "--heads", "--", remote, ref)
        commit = next((line.split()[0] for line in listed.splitlines() if line.endswith(f"\t{ref}")), None)
        if commit and commit != await self.checkout.git.resolve(tracking):
            await self._talk(remote, token, *FETCH_ONLY, "--progress", "--", remote, f"+{ref}:{tracking}")
            return await self.checkout.git.resolve(tracking)
        return commit

    async def push(self, commit: str, branch: str, token: str) -> None:
        """Only ever a fast-forward. No hook runs, since one could run what agents wrote, so LFS has to be told."""
        remote = self.source_name
        if any((self.checkout.common_dir / "lfs" / "objects").glob("*")) and shutil.which("git-lfs"):
            await self._talk(remote, token, "lfs", "push", remote, commit)
        plain = ("--progress", "--no-follow-tags", "--recurse-submodules=no")
        await self._talk(remote, token, "push", *plain, "--", remote, f"{commit}:refs/heads/{branch}")

    async def _talk(self, remote: str, token: str, *arguments: str) -> str:
        """Only the forge's site is offered the token. The user's helpers are off, or git would have them save it."""
        site = self.target.site
        first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        variables = {_TOKEN: token, "GIT_CONFIG_COUNT": str(first + 2)}
        for number, helper in enumerate(("", _HELPER), first):
            variables |= {f"GIT_CONFIG_KEY_{number}": f"credential.{site}.helper", f"GIT_CONFIG_VALUE_{number}": helper}
        transport = Transport(site, OutageRetry(seconds=0), ping=("ls-remote", "--", remote, "HEAD"))
        try:
            return await transport.run(self.checkout.git.with_variables(**variables), *arguments)
        except OutageError as error:
            raise ForgeOutageError(str(error)) from error
        except RefusedError as error:
            raise PushRefusedError(
                f"The remote {remote} refused: {one_line(error.said, 600).rstrip('.')}. "
                "Check that your token or ssh key may write to the repository."
            ) from error
