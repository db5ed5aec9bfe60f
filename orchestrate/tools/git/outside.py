"""Runs one git command as the user, so that it runs no code of the agent's and stages no hidden file."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from pathlib import Path

import trio

from orchestrate.policy.sandbox import SandboxedCommand, places
from orchestrate.policy.sandbox.redaction import redacted
from orchestrate.policy.sandbox.view import Visibility
from orchestrate.processes.shell import excerpt, run_shell
from orchestrate.store.files import real_path
from orchestrate.text import listing
from orchestrate.tools.git.calls import GitCall, GitRefusedError
from orchestrate.tools.git.hooks import SandboxedHooks, runs_outside
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import REPOSITORY_VARIABLES, gitlinks

_MAX_OUTPUT_BYTES = 100_000
_PROGRAM = re.compile(
    r"gpg\.(.+\.)?(program|defaultkeycommand)|core\.(sshcommand|askpass|gitproxy|alternaterefscommand)"
    r"|credential\.(.+\.)?helper|remote\..+\.(uploadpack|receivepack)|trailer\..+\.(cmd|command)"
)
_SETTINGS = {
    **dict.fromkeys(("core.fsmonitor", "maintenance.auto", "submodule.recurse", "fetch.recurseSubmodules"), "false"),
    "push.recurseSubmodules": "no",
    "commit.verbose": "false",  # It would run the programs that convert files for a diff.
    "gc.auto": "0",
}


@dataclass(frozen=True)
class OutsideGit:
    checkout: Checkout
    hooks: SandboxedHooks
    inside: SandboxedCommand
    environment: Mapping[str, str]
    """The user's own."""
    folder: Path
    """Ours, where no command can write."""
    started_at: float

    async def protected_changes(self, call: GitCall) -> list[Path]:
        """The files that a change of branch would write, although the sandbox protects them."""
        if not (call.moves_head and call.given.operands):
            return []
        git, name = self.checkout.git, "@{-1}" if call.given.operands[0] == "-" else call.given.operands[0]
        commit = await git.resolve(f"{name}^{{commit}}")
        guesses = (await git.text("for-each-ref", "--format=%(objectname)", f"refs/remotes/*/{name}")).split()
        if len(call.given.operands) > 1 or not (commit or guesses):
            raise GitRefusedError(f"Here git {call.subcommand} takes one branch or commit that exists, and no path.")
        start = await git.resolve("HEAD") or await git.text("hash-object", "-t", "tree", os.devnull)
        names = set()
        for each in [commit] if commit else guesses:
            names |= {*(await git.run("diff-tree", "-r", "-z", "--name-only", "--no-renames", start, each)).fields}
        return sorted(path for path in map(self.checkout.root.joinpath, names) if not self._is_writable(path))

    async def run(self, call: GitCall, cwd: Path, message: str, variables: Mapping[str, str]) -> tuple[int, str, str]:
        """Returns the exit code, the output and the errors. Raises `GitRefusedError`."""
        entries = (await self.checkout.git.run("config", "-z", "--list")).fields
        config = [(key, value) for key, _, value in (entry.partition("\n") for entry in entries)]
        self._check_programs(config)
        await self._check_submodules()
        if call.subcommand in ("fetch", "push"):
            await self._check_remote(call)
        await self._fix_lfs_config(call)
        settings = _SETTINGS | dict(self.hooks.settings(config))
        needed = await trio.to_thread.run_sync(self.hooks.install, self.inside, config)
        if self._hides_credential():
            if call.writes_config:
                raise GitRefusedError(
                    "It would change .git/config, which holds a credential. Leave out -u and --track, or ask the user."
                )
            settings |= {"branch.autoSetupMerge": "false", "push.autoSetupRemote": "false", "checkout.guess": "false"}
        (message_file := self.folder / "message").write_bytes(os.fsencode(f"{message}\n"))
        git = ["git", f"--git-dir={self.checkout.git.git_dir}", f"--work-tree={self.checkout.root}"]
        git += [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]
        subcommand, *arguments = call.arguments(str(message_file))
        if subcommand == "add":
            _, listed, _ = await self._execute([*git, "add", "--dry-run", *arguments], cwd, needed | {"LC_ALL": "C"})
            self._check_staged(re.findall(r"^add '(.*?)'$", listed, re.MULTILINE | re.DOTALL))
        elif subcommand == "commit" and (call.operands or call.given.has("a", "all")):
            paths = call.operands or [":/"]
            _, listed, _ = await self._execute([*git, "ls-files", "-mz", "--full-name", "--", *paths], cwd, needed)
            self._check_staged(listed.split("\0")[:-1])
        return await self._execute([*git, subcommand, *arguments], cwd, {**needed, **variables}, _MAX_OUTPUT_BYTES)

    async def _execute(
        self, words: list[str], cwd: Path, variables: Mapping[str, str], limit: int | None = None
    ) -> tuple[int, str, str]:
        out, errors = self.folder / "out", self.folder / "errors"
        given = {name: value for name, value in self.environment.items() if name not in REPOSITORY_VARIABLES}
        given["PATH"] = os.pathsep.join(map(str, places.named_by(given, "PATH")))  # Not a folder of the project.
        given |= {**variables, "TMPDIR": str(self.folder), "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
        script = f"{shlex.join(words)} >{shlex.quote(str(out))}"
        finished = await run_shell(script, cwd=cwd, environment=given, output=errors, seconds=inf)
        text = excerpt(out, limit, name_file=False) if limit else os.fsdecode(out.read_bytes())
        return (finished.exit_code or 0) % 256, text, excerpt(errors, _MAX_OUTPUT_BYTES, name_file=False)

    def _hides_credential(self) -> bool:
        """Commands then see a redacted copy mounted on the config. If git replaced the file, the mount would go."""
        shown = self.inside.explainer.view.grant_for(path := self.checkout.common_dir / "config")
        text = re.sub(r"(?im)^\s*signingkey\s*=.*", "", os.fsdecode(path.read_bytes()))  # That only names a key.
        return shown.source not in (None, path) and redacted(text) != text

    def _is_writable(self, path: Path) -> bool:
        return self.inside.explainer.view.visibility(real_path(path)) is Visibility.WRITABLE

    def _check_staged(self, names: list[str]) -> None:
        """Once a file is staged, any command can read it from git."""
        view, root = self.inside.explainer.view, self.checkout.root
        if hidden := [name for name in names if view.is_covered(root / name)]:
            raise GitRefusedError(f"It would stage {listing(hidden)}, which you may not read. Name the other files.")
        if nested := [name for name in names if name.endswith("/") and self._is_writable(root / name / ".git")]:
            raise GitRefusedError(f"{listing(nested)} is a repository of its own. Name the other files.")

    def _check_programs(self, config: list[tuple[str, str]]) -> None:
        for key, value in config:
            words = re.findall(r"[^\s'\"!;&|]+", value) if _PROGRAM.fullmatch(key) else []
            words += value.replace('"', "").split()[:1] if runs_outside(value) and "/" in value else []
            paths = (self.checkout.root / os.path.expanduser(word) for word in words)  # noqa: PTH111
            is_editable = any(places.exists(path) and self._is_writable(path) for path in paths)
            if is_editable or re.fullmatch(r"hook\..+\.command", key):
                raise GitRefusedError(f"The setting {key} may run a file that you can edit. Ask the user to run git.")

    async def _fix_lfs_config(self, call: GitCall) -> None:
        """`.lfsconfig` names the server, so Git LFS reads a copy of the user's, which no command can change."""
        file, git, text = self.checkout.root / ".lfsconfig", self.checkout.git, b""
        if file.is_file():
            with file.open("rb") as opened:
                text = opened.read()
                is_users = max(file.lstat().st_ctime, os.fstat(opened.fileno()).st_ctime) < self.started_at
        else:  # Git LFS would look in these places next.
            is_users = not (await git.resolve(":.lfsconfig") or await git.resolve("HEAD:.lfsconfig"))
        if not is_users and (call.subcommand == "push" or (call.moves_head and call.given.operands)):
            raise GitRefusedError(".lfsconfig has changed, and says where Git LFS connects. Ask the user to run git.")
        (self.hooks.lfs_tree / file.name).write_bytes(text if is_users else b"")

    async def _check_submodules(self) -> None:
        """git looks into each, and obeys its settings."""
        root = self.checkout.root
        if new := [name for name in await gitlinks(self.checkout.git) if self._is_writable(root / name / ".git")]:
            raise GitRefusedError(f"The submodule {listing(new)} is new. Ask the user to run git.")

    async def _check_remote(self, call: GitCall) -> None:
        """Any other could be a repository of the agent's, with its hooks, or a server that it chose."""
        git = self.checkout.git
        remotes = (await git.text("remote")).split()
        if not remotes or not set(call.given.operands[:1]) <= set(remotes):
            raise GitRefusedError(
                f"Name one of the user's remotes, not an address. They are: {listing(remotes) or 'none'}."
            )
        for remote in call.given.operands[:1] or remotes:
            direction = ["--push"] if call.subcommand == "push" else []
            for url in (await git.text("remote", "get-url", "--all", *direction, remote)).splitlines():
                is_local = url.startswith("file://") or ":" not in url.partition("/")[0]
                path = self.checkout.root / os.path.expanduser(url.removeprefix("file://"))  # noqa: PTH111
                if is_local and self._is_writable(path):
                    raise GitRefusedError(
                        f"The remote {remote} is in a folder that you can edit. Ask the user to run git."
                    )
