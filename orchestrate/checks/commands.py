"""The environment of an agent's commands, and the running of the user's `--setup` and `--verify`."""

import os
import secrets
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import trio

from orchestrate.checks import package_hosts
from orchestrate.checks.package_hosts import PackageHosts
from orchestrate.checks.pnpm_store import users_store
from orchestrate.checks.sandbox_questions import SandboxQuestions
from orchestrate.checks.sandboxing import confine, new_sandbox, opens_package_hosts, private_folders
from orchestrate.checks.shell.setup import ShellSetup
from orchestrate.checks.withheld import about_withheld
from orchestrate.concurrency import in_background
from orchestrate.events import CommandFinished, CommandRunning, CommandStarted
from orchestrate.forges.tokens import TOKEN_VARIABLES
from orchestrate.policy.permissions import Permissions
from orchestrate.policy.sandbox import Sandbox, SandboxAccess, variables
from orchestrate.processes.shell import Finished, excerpt
from orchestrate.runs.full_disk import run_within_disk
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.store.files import remove_tree
from orchestrate.text import one_line, well_formed
from orchestrate.tools.confinement import run_command
from orchestrate.worktrees.git import REPOSITORY_VARIABLES
from orchestrate.worktrees.workdir.isolation import redirect
from orchestrate.worktrees.workdir.worktree import Worktree

MAX_FEEDBACK_BYTES = 12_000

FIRST_PROGRESS_SECONDS = 2.0
LEARNER = "@setup"
"""Stands where an agent's name would, and no agent can have it."""
_UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "npm_config_update_notifier": "false",
}
_PACKAGE_CACHES = {
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "poetry",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
}
# The user's own copies of these serve well read-only, until a --setup has to add to them.
_PACKAGE_STORES = {
    "CARGO_HOME": "cargo",
    "GOMODCACHE": "go",
    "GRADLE_USER_HOME": "gradle",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "YARN_GLOBAL_FOLDER": "yarn-global",
}


def command_environment(
    run: Run, name: str, slot: int, worktree: Worktree | None, package_cache: Path | None = None
) -> dict[str, str]:
    scratch, cache = run.store.scratch / name, package_cache or run.store.package_cache
    scratch.mkdir(parents=True, exist_ok=True)
    # A model's key or a forge's token is passed only by its whole name, and never by a pattern.
    named = {key: run.environment[key] for key in run.policy.sandbox.passed_variables if key in run.environment}
    usual = {key: value for key, value in run.environment_without_keys.items() if key not in TOKEN_VARIABLES}
    inherited = {key: value for key, value in (usual | named).items() if key not in REPOSITORY_VARIABLES}
    if worktree:
        inherited = redirect(inherited, worktree.repository.checkout.root, worktree.path)
    inherited |= {variable: str(cache / tool) for variable, tool in _caches(run, worktree).items()}
    if programs := run.policy.extensions.programs:  # Last, so that none takes the place of an allowed command.
        inherited["PATH"] = os.pathsep.join([inherited.get("PATH") or os.defpath, *programs])
    return inherited | _UNATTENDED | {"ORCHESTRATE_SLOT": str(slot), "TMPDIR": str(scratch)}


def _caches(run: Run, worktree: Worktree | None) -> dict[str, str]:
    """A relative path lies in the package cache."""
    if not run.policy.is_sandboxed:
        return _PACKAGE_CACHES if worktree else {}
    root = worktree.repository.checkout.root if worktree else Path(run.policy.project)
    # Left to itself, pnpm would put a store among the project's files. npm warns of a setting that it lacks.
    may_use_pnpm = not (root / "package-lock.json").exists() and shutil.which("pnpm", path=run.environment.get("PATH"))
    prefixes = ("pnpm", "npm") if may_use_pnpm or (root / "pnpm-lock.yaml").exists() else ("pnpm",)
    store = None if worktree else users_store(root, run.store.folder)
    of_pnpm = {f"{prefix}_config_store_dir": str(store.parent) if store else "pnpm" for prefix in prefixes}
    if not worktree:  # The other tools use ~/.cache, which the sandbox replaces.
        return {"npm_config_cache": "npm"} | of_pnpm
    return _PACKAGE_CACHES | of_pnpm | (_PACKAGE_STORES if run.options.setup else {})


@dataclass(frozen=True)
class ProjectCommands:
    """Each method says what went wrong, in words fit for a model or a user, or returns None."""

    run: Run
    repository: RunRepository
    name: str
    worktree: Worktree
    environment: Mapping[str, str]
    keeps_output: bool = True
    shows_progress: bool = False
    tasks: tuple[str, ...] = ()
    """Those whose submissions the commands judge."""
    is_old_check: bool = False
    is_untouched: bool = False
    """The worktree holds the user's own commit, and no agent can have written to it or to a cache that it uses."""
    package_cache: Path | None = None
    """If not the run's."""
    failures: dict[tuple[str, str], str] = field(default_factory=dict)
    """By tree and check. Copies of this object share them."""

    @classmethod
    def in_worktree(cls, run: Run, repository: RunRepository, name: str, package_cache: Path | None = None) -> Self:
        """For a worktree that is no agent's."""
        worktree = repository.worktree(name)
        environment = command_environment(run, name, 0, worktree, package_cache)
        return cls(run, repository, name, worktree, environment, package_cache=package_cache)

    async def set_up(self) -> str | None:
        """Install the worktree's dependencies, if they may have changed."""
        return await self.worktree.set_up(self.install) if self.run.options.setup else None

    async def install(self) -> str | None:
        """In the sandbox it reaches only the package hosts, unless all that it can run is the user's own."""
        run, setup = self.run, self.run.options.setup or ""
        if not opens_package_hosts(run.policy):
            return await self._run("setup", setup, new_sandbox(run))
        if self.is_untouched:
            return (await self._install_and_learn())[0]
        return await self._run("setup", setup, new_sandbox(run, package_hosts=await self.package_hosts()))

    async def check(self, command: str) -> str | None:
        """Each has a network to itself, so a check cannot pass thanks to a server that an agent left running."""
        run, key = self.run, (await self.worktree.base_tree(), command)
        if failure := await self._run("verify", command, new_sandbox(run)):
            self.failures.setdefault(key, failure)
        elif (earlier := self.failures.pop(key, None)) and command not in run.record.flaky_checks:
            await run.amend(flaky_checks={**run.record.flaky_checks, command: well_formed(earlier)})
            await run.store.warn(f"The check `{command}` is flaky: it failed, and then passed on the same files.")
        return failure

    async def run_quietly(self, command: str, output: Path = Path(os.devnull)) -> None:
        """For a command of our own, whose outcome does not matter."""
        await self._execute(command, output, 60, new_sandbox(self.run), asks=False)

    async def package_hosts(self) -> Sequence[str]:
        """If no set-up of the user's own commit has shown them, one runs now, apart from all that agents can write."""
        run, repository = self.run, self.repository
        known = PackageHosts(run.store.folder)
        async with known.learning.held():
            if (hosts := known.read()) is not None:
                return hosts
            base = run.record.base if starts_from_users_files(run) else None
            await repository.fetch(commit := base or await repository.private.checkout.head())
            worktree, cache = repository.worktree(LEARNER), run.store.scratch / f"{LEARNER}+packages"

            async def clear() -> None:
                await worktree.remove()
                for folder in (cache, *private_folders(run, LEARNER)):
                    await trio.to_thread.run_sync(partial(remove_tree, folder, within=run.store.folder))

            await clear()
            try:
                await worktree.reset(commit)
                if not base:  # What .worktreeinclude brings from the checkout may be the main agent's.
                    await worktree.git.run("clean", "-ffdxq")
                commands = self.in_worktree(run, repository, LEARNER, cache)
                return (await commands._install_and_learn())[1]
            finally:
                with trio.CancelScope(shield=True):
                    await clear()

    async def _install_and_learn(self) -> tuple[str | None, list[str]]:
        """Returns the failure, if any, and the package hosts. Those are kept only after a success."""
        run, git, setup = self.run, self.worktree.git, self.run.options.setup or ""
        failure = await self._run("setup", setup, sandbox := new_sandbox(run, SandboxAccess.NETWORK))
        found = {*sandbox.reached, *package_hosts.hosts_in(setup), *package_hosts.named_by_user(run.environment)}
        found |= await package_hosts.named_in_project(git, self.worktree.base)
        if question := await package_hosts.question_to_managers(git):
            await self.run_quietly(question, answers := self._new_output("registries"))
            found.update(package_hosts.hosts_in(answers.read_text(errors="replace")))
        hosts = sorted(map(str, found))
        if not failure:
            PackageHosts(run.store.folder).write(hosts)
        return failure, hosts

    async def _execute(
        self, command: str, output: Path, seconds: float, sandbox: Sandbox, *, asks: bool = True
    ) -> Finished:
        confinement = confine(self.run, sandbox, self._permissions, self.worktree, self.package_cache)
        if confinement and asks:
            questions = SandboxQuestions(self.run, self.name.removeprefix("@"), self._permissions)
            confinement = replace(confinement, questions=questions, reruns=True)
        async with sandbox.running():
            return await run_command(
                confinement,
                command,
                cwd=self.worktree.path,
                environment=self.environment,
                output=output,
                seconds=seconds,
                shell=None if output == Path(os.devnull) else ShellSetup(self.run, self._permissions, self.worktree),
            )

    def _permissions(self) -> Permissions:
        run, root = self.run, self.worktree.path
        return run.policy.permissions(run.mode, run.agent_paths(self.name, root, root), run.own_commands)

    def _new_output(self, kind: str) -> Path:
        return self.run.store.outputs / self.name / f"{kind}-{secrets.token_hex(4)}.txt"

    async def _run(self, kind: str, command: str, sandbox: Sandbox) -> str | None:
        run = partial(self._run_and_report, kind, command, sandbox)
        return await run_within_disk(self.run.store, self.worktree, self.tasks, command, run)

    async def _run_and_report(self, kind: str, command: str, sandbox: Sandbox) -> str | None:
        output, limit, started = self._new_output(kind), self.run.options.verify_timeout, trio.current_time()
        await self.run.store.emit(CommandStarted(self.name, kind, command, self.tasks, self.is_old_check))
        async with in_background(*([partial(self._show_progress, kind, output)] if self.shows_progress else [])):
            finished = await self._execute(command, output, limit, sandbox)
        passed = finished.exit_code == 0
        await self.run.store.emit(
            CommandFinished(self.name, kind, passed, round(trio.current_time() - started, 2), str(output))
        )
        if passed:
            return None
        how = (
            f"was killed after {limit:g} s (--verify-timeout)"
            if finished.exit_code is None
            else f"exited with {finished.exit_code}"
        )
        text = excerpt(output, MAX_FEEDBACK_BYTES, name_file=self.keeps_output).rstrip() or "(no output)"
        notes = finished.note + await self._about_withheld(f"{command}\n{text}")
        return f"The {'check' if kind == 'verify' else 'set-up'} `{command}` {how}:\n{text}{notes}"

    async def _show_progress(self, kind: str, output: Path) -> None:
        started, pause = trio.current_time(), FIRST_PROGRESS_SECONDS
        while True:
            await trio.sleep(pause)
            lines = excerpt(output, 2000, name_file=False).strip().splitlines() if output.exists() else []
            seconds = round(trio.current_time() - started, 1)
            await self.run.store.emit(CommandRunning(kind, seconds, one_line("".join(lines[-1:]), 200)))
            pause = min(2 * pause, 15)

    async def _about_withheld(self, said: str) -> str:
        run = self.run
        if not run.policy.is_sandboxed:
            return ""
        names = variables.withheld(run.environment_without_keys, run.policy.sandbox)
        keys = run.environment.keys() - run.environment_without_keys.keys() - self.environment.keys()
        return await about_withheld([*names, *sorted(keys)], self.repository.private.checkout, self.worktree.git, said)


def starts_from_users_files(run: Run) -> bool:
    """In any other job the base is a snapshot, taken after the main agent has been at work."""
    return run.record.kind == "run" or run.options.coordinator
