"""What an agent's sandbox holds: the run's policy and the agent's place, in the sandbox's terms."""

import dataclasses
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from msgspec.structs import replace

from orchestrate.checks.pnpm_store import users_store
from orchestrate.checks.shell.snapshot import snapshot_of
from orchestrate.config.names import LEAD
from orchestrate.config.policy import Policy
from orchestrate.errors import OrchestrateError
from orchestrate.policy.access import RunsCommand
from orchestrate.policy.agent_paths import PROTECTED_NAMES
from orchestrate.policy.command_judgement import runs_in_sandbox
from orchestrate.policy.permissions import Permissions
from orchestrate.policy.rules import EDITORS, READERS
from orchestrate.policy.sandbox import Layout, Sandbox, SandboxAccess, SandboxSettings
from orchestrate.runs.run import Run
from orchestrate.store.files import real_path
from orchestrate.text import listing, safe_name
from orchestrate.tools.confinement import Confinement
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.drivers import KEY_FOLDERS
from orchestrate.worktrees.git import Git, gitlinks
from orchestrate.worktrees.workdir import filtered_files, own_git_directory, side_work
from orchestrate.worktrees.workdir.worktree import Worktree

_LOCAL_HOST = re.compile(r"(.*\.)?localhost(:\d+)?|[\d.]+(:\d+)?|.*:.*:.*")
"""Leave to fetch a page from your machine is no leave for every command to reach all of its ports."""
_WHOLE_PATH = re.compile(r"""["'](/[^"']+)["']|(?<![\w./-])(/[^\s"';&|<>()]+)""")
_MAX_HIDDEN = 100
_PRIVATE_CACHES = "+caches"
"""Beside the agents' scratch folders. No agent can have this name."""


def new_sandbox(run: Run, reach: SandboxAccess = SandboxAccess.LISTED, package_hosts: Sequence[str] = ()) -> Sandbox:
    return Sandbox(sandbox_settings(run.policy), run.environment, reach, package_hosts)


def confine(
    run: Run,
    sandbox: Sandbox,
    permissions: Callable[[], Permissions],
    worktree: Worktree | None,
    package_cache: Path | None = None,
) -> Confinement | None:
    """For one place. An agent that moves gets a new one, and keeps its sandbox."""
    if not run.policy.is_sandboxed:
        return None

    def encloses(command: RunsCommand) -> bool:
        now = permissions()
        return runs_in_sandbox(now.ceiling or now, command)

    return Confinement(
        sandbox, _LayoutFinder(run, permissions, worktree, package_cache or run.store.package_cache).layout, encloses
    )


def confine_program(
    run: Run,
    sandbox: Sandbox,
    permissions: Callable[[], Permissions],
    worktree: Worktree,
    *,
    may_write: bool,
    nests: bool,
    hides: Sequence[str],
) -> Confinement:
    """`excludedCommands` is about agents' commands, so a program never leaves. `hides` names folders at the top."""
    finder = _LayoutFinder(run, permissions, worktree, run.store.package_cache)

    async def layout() -> Layout:
        usual = await finder.layout()
        needed = (*usual.needed, worktree.repository.checkout.common_dir)
        scripts = tuple(filter(Path.exists, map(Path, run.policy.hook_scripts)))
        hidden = [path for name in hides if (path := real_path(usual.root / name)).is_relative_to(usual.root)]
        if usual.root in hidden:
            raise OrchestrateError(f"{listing(hides)} cannot be hidden, as a link to the top. Make it a folder.")
        return dataclasses.replace(
            usual,
            needed=needed,
            nests=nests,
            hidden=(*usual.hidden, *hidden),
            read_only=scripts if may_write else (*scripts, usual.root),
        )

    return Confinement(sandbox, layout, lambda _: True)


def private_folders(run: Run, name: str) -> tuple[Path, Path]:
    """What stands in for /tmp, and for ~/.cache."""
    return run.store.scratch / name, run.store.scratch / _PRIVATE_CACHES / name


def opens_package_hosts(policy: Policy) -> bool:
    # A worker does not trust the run's set-up, so it takes a rule there to reach more than the listed domains.
    is_untrusted = policy.ceiling and not policy.ceiling.allows_setup
    return policy.is_sandboxed and not (is_untrusted or policy.sandbox.only_managed_domains)


def describe_sandbox(policy: Policy) -> str:
    if not policy.is_sandboxed:
        return f"Commands run with no sandbox. {policy.no_sandbox_because}"
    settings = sandbox_settings(policy)
    places = listing(["their worktrees", *settings.allow_write], 4)
    hosts = listing([*settings.allowed_domains, *(f"localhost:{port}" for port in settings.host_ports)], 6)
    outside = f" These run outside it: {listing(settings.excluded_commands, 6)}." if settings.excluded_commands else ""
    installs = " Installs reach your package hosts." if opens_package_hosts(policy) else ""
    limits = f"They can write to {places}, and reach {hosts or 'no network'}."
    return f"Commands run in a sandbox. {limits}{installs}{outside}"


def sandbox_settings(policy: Policy) -> SandboxSettings:
    """Rules about domains and further working directories hold for commands too."""
    if policy.ceiling:  # They are already in it, as far as the worker has them too.
        return policy.sandbox

    def domains(*behaviours: str) -> Iterator[str]:
        for rule in policy.rules:
            domain = rule.domain if rule.behaviour in behaviours else None
            if domain and (rule.restricts or not _LOCAL_HOST.fullmatch(str(domain))):
                yield str(domain)

    own = policy.sandbox
    return replace(
        own,
        allow_write=own.allow_write + policy.directories,
        allowed_domains=(*own.allowed_domains, *domains("allow")),
        denied_domains=(*own.denied_domains, *domains("deny", "ask")),
    )


@dataclasses.dataclass(frozen=True)
class _OfGit:
    folders: Sequence[Path] = ()
    """The git directory that commands use, and then the user's."""
    controlling: Sequence[Path] = ()
    """What git would run or obey in the working directory."""


class _LayoutFinder:
    def __init__(
        self, run: Run, permissions: Callable[[], Permissions], worktree: Worktree | None, package_cache: Path
    ) -> None:
        self._checkout = worktree.repository.checkout if worktree else None
        self._own_git = worktree.own_git if worktree else None
        self._run = run
        self._permissions = permissions
        self._package_cache = package_cache
        self._of_git: _OfGit | None = None
        self._untracked: frozenset[Path] = frozenset()
        self._untracked_until = -math.inf

    async def layout(self) -> Layout:
        """As things stand now: a file that a rule denies may have appeared since the last command."""
        permissions = self._permissions()
        if self._of_git is None:
            self._of_git = await self._ask_git(permissions)
        if self._checkout and (started := trio.current_time()) > self._untracked_until:
            self._untracked = await _untracked_in(self._checkout)
            # In a huge checkout, looking would otherwise take longer than the commands.
            self._untracked_until = started + 10 * (trio.current_time() - started)
        layout = await trio.to_thread.run_sync(self._look, permissions, self._of_git)
        return dataclasses.replace(layout, variables=(await snapshot_of(self._run)).variables)

    async def _ask_git(self, permissions: Permissions) -> _OfGit:
        agent_paths = permissions.agent_paths
        if self._checkout:
            return _OfGit([self._run.store.repository, self._checkout.common_dir])
        checkout = await Checkout.around(agent_paths.root)
        return _OfGit([checkout.common_dir], await checkout.controlling_paths()) if checkout else _OfGit()

    def _look(self, permissions: Permissions, of_git: _OfGit) -> Layout:
        agent_paths, store = permissions.agent_paths, self._run.store
        root = agent_paths.worktree or agent_paths.root
        # A worktree's own settings are never read, and a change to them is judged when it lands.
        protected = [root / name for name in ([".git"] if agent_paths.worktree else PROTECTED_NAMES)]
        protected += self._own_git.controlling if self._own_git else []
        for folder in sandbox_settings(self._run.policy).allow_write:
            protected += filter(Path.exists, (Path(folder, name) for name in PROTECTED_NAMES))
        if root == store.worktrees / LEAD or (permissions.hides("Edit") and not agent_paths.worktree):
            protected.append(root)
        # Even for `git status`, Git LFS stores a copy of each file that it reads.
        uses_lfs = any((folder / "lfs").is_dir() for folder in of_git.folders)
        git_dir = of_git.folders[:1]
        of_submodules = store.repository.glob(f"worktrees/{safe_name(root.name)}/**/borrowed/*")
        for_git = (*git_dir, *_borrowed_objects([*git_dir, *(of_submodules if agent_paths.worktree else ())]))
        configs = [path for each in of_git.folders for path in _configs_in(each)]
        own_git = self._own_git if self._own_git and self._own_git.path.is_dir() else None
        # On a worker, or from an MCP client, the commands are not this machine's user's own.
        policy = self._run.policy
        shows_named = not (policy.ceiling or self._run.record.is_clients or policy.sandbox.only_managed_reads)
        return Layout(
            root=root,
            scratch=agent_paths.scratch,
            cache=private_folders(self._run, agent_paths.scratch.name)[1],
            shared=(self._package_cache, *([own_git.path] if own_git else [])),
            package_store=None if agent_paths.worktree else users_store(agent_paths.project, store.folder),
            original=agent_paths.project if agent_paths.worktree else None,
            project=agent_paths.project,
            named=tuple(_paths_in(self._run.own_commands if shows_named else (), agent_paths.home)),
            with_logins=tuple(configs),
            untracked=self._untracked,
            needed=(
                *(() if agent_paths.worktree else [agent_paths.project]),
                *(agent_paths.outputs, *for_git, *filter(permissions.may_list, agent_paths.readable)),
            ),
            hidden=(agent_paths.state, *self._closed_in_git(configs), *permissions.denied_paths(READERS)),
            read_only=(*protected, *of_git.controlling, *agent_paths.hook_scripts, *permissions.denied_paths(EDITORS)),
            has_rules=any(rule.behaviour == "deny" and rule.globs for rule in permissions.rules),
            git_settings=(("lfs.storage", str(agent_paths.scratch / ".lfs")),) if uses_lfs else (),
            git_pointer=own_git.stand_in if own_git else None,
            decoded=store.repository / filtered_files.FOLDER if own_git else None,
        )

    def _closed_in_git(self, configs: Iterable[Path]) -> Iterator[Path]:
        """From a worktree: other agents' git directories, and the keys of the user's filters."""
        if self._checkout:
            yield from (self._run.store.repository / name for name in (own_git_directory.FOLDER, side_work.FOLDER))
            yield from filter(Path.exists, {each.with_name(name) for each in configs for name in KEY_FOLDERS})


def _configs_in(folder: Path) -> Iterator[Path]:
    """Those of a git directory, and of its worktrees and submodules. A submodule's name may hold slashes."""
    if (folder / "HEAD").is_file():
        yield from (folder / "config", folder / "config.worktree")
        inner = [*folder.glob("modules/*/"), *folder.glob("worktrees/*/")]
    else:
        inner = [*folder.glob("*/")]
    for each in inner:
        yield from () if each.is_symlink() else _configs_in(each)


def _borrowed_objects(git_dirs: Iterable[Path]) -> set[Path]:
    """A repository may read another's objects in place, and that one a third's."""
    found: set[Path] = set()
    pending = [each / "objects" for each in git_dirs]
    while pending:
        with suppress(OSError):
            listed = ((objects := pending.pop()) / "info/alternates").read_bytes().splitlines()
            lenders = {(objects / os.fsdecode(line)).resolve() for line in listed if line} - found
            found |= lenders
            pending += lenders
    return found


def _paths_in(commands: Iterable[str], home: Path) -> Iterator[Path]:
    """Those that are written whole, as in `~/venvs/app/bin/pytest`."""
    for command in commands:
        expanded = re.sub(r"(?<![\w/])(~|\$HOME|\$\{HOME\})(?=/)", lambda _: str(home), command)
        paths = (Path(os.path.normpath("".join(groups))) for groups in _WHOLE_PATH.findall(expanded))
        yield from (path for path in paths if os.access(path, os.R_OK))


async def _untracked_in(checkout: Checkout) -> frozenset[Path]:
    """Each takes a mount, so where there are too many, the folders that hold most of them stand for them."""
    paths = await _not_tracked_by(checkout.git)
    while len(paths) > _MAX_HIDDEN:
        crowded = Counter(path.parent for path in paths).most_common(_MAX_HIDDEN)
        folders = {folder for folder, count in crowded if count > 1 and folder != checkout.root}
        folders = folders or {path.parent for path in paths} - {checkout.root} or {checkout.root}
        paths = {path for path in paths | folders if folders.isdisjoint(path.parents)}
    return frozenset(paths)


async def _not_tracked_by(git: Git) -> set[Path]:
    """In its submodules too. One that git cannot read is hidden whole."""
    listed = (await git.run("ls-files", "-z", "--others", "--directory")).fields
    paths = {path for name in listed if not (path := git.cwd / name).is_symlink()}
    for name in await gitlinks(git) if (git.cwd / ".gitmodules").is_file() else ():
        inner = Git(folder := git.cwd / name, folder / ".git", folder)
        paths |= await _not_tracked_by(inner) if await inner.succeeds("rev-parse", "--git-dir") else {folder}
    return paths
