"""Where an agent works: the user's files or a worktree, and the sandbox of its commands."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrate.agents.briefing import surroundings
from orchestrate.agents.interfaces import Feature
from orchestrate.agents.transcript import Told
from orchestrate.checks.commands import ProjectCommands, command_environment
from orchestrate.checks.installs import could_reach_packages, sandbox_for_packages
from orchestrate.checks.sandbox_questions import SandboxQuestions
from orchestrate.checks.sandboxing import confine, new_sandbox
from orchestrate.checks.shell.setup import ShellSetup
from orchestrate.config.names import LEAD
from orchestrate.policy.access import RunsCommand
from orchestrate.policy.gate import Gate
from orchestrate.policy.sandbox import Sandbox
from orchestrate.runs.assignment import Site
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.conflicts import describe_conflicts
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.relocking import Relocking
from orchestrate.runtime.landing.commit_message import commit_guidance
from orchestrate.tools.background import BackgroundCommands
from orchestrate.tools.git.bridge import GitAccess
from orchestrate.tools.toolbox import Toolbox
from orchestrate.tools.workspace import Workspace
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.workdir.worktree import Worktree


class Workplace(Feature):
    def __init__(
        self, run: Run, repository: RunRepository, me: Membership, gate: Gate, commands: BackgroundCommands
    ) -> None:
        self._run = run
        self._repository = repository
        self._me = me
        self._gate = gate
        self._commands = commands
        self._own: Worktree | None = None
        self._in_use: Worktree | None = None
        self._is_clean = False
        self._commit_guidance = ""
        self.sandbox = new_sandbox(run)
        self.questions = SandboxQuestions(run, me.name, lambda: gate.permissions)
        self.toolbox = Toolbox(me.name, self._new_workspace(), gate, run.store.emit)

    @property
    def own_worktree(self) -> Worktree:
        """It may not exist, and the agent may work elsewhere."""
        return self._own or self._repository.worktree(self._me.name)

    def own(self, worktree: Worktree) -> None:
        """For a teammate or a reviewer, which keeps one worktree from task to task."""
        self._own = worktree

    def worktree_in_use(self) -> Worktree | None:
        """Kept from step to step, for its `known_files`. The rest of it may be out of date."""
        if not (name := self._me.site.worktree) or name == LEAD:
            return None
        if not (self._in_use and self._in_use.path.name == name):
            self._in_use = self._repository.worktree(name)
        return self._in_use

    def move_to(self, site: Site) -> None:
        """What the model has read stays read, since the new place is a copy of the old or the old of the new."""
        self._me.move(site)
        old, self.toolbox.workspace = self.toolbox.workspace, self._new_workspace()
        self.toolbox.workspace.take_over_from(old)

    async def set_up(self, worktree: Worktree | None = None) -> str | None:
        """Run `--setup` in its own worktree, if that is due. Returns what went wrong."""
        return await self.project_commands(worktree).set_up()

    def project_commands(self, worktree: Worktree | None = None) -> ProjectCommands:
        worktree, environment = worktree or self.own_worktree, self.toolbox.workspace.environment
        return ProjectCommands(self._run, self._repository, self._me.name, worktree, environment)

    def relocking(self, worktree: Worktree | None) -> Relocking:
        """For the files where it works: that worktree, or else the user's checkout."""
        root, seconds = (
            worktree.path if worktree else self._repository.private.checkout.root,
            self._run.options.verify_timeout,
        )
        return Relocking(root, self.toolbox.workspace, lambda: self._gate.permissions, seconds, worktree)

    async def commit_guidance(self) -> str:
        """For an agent whose worktree goes to the merge queue. It is the same for all of its tasks."""
        if not self._commit_guidance:
            worktree = self._repository.worktree(self._me.site.worktree or LEAD)
            base = self._run.record.base or worktree.base
            self._commit_guidance = await commit_guidance(worktree.git, base, self._gate.permissions.may_list)
        return self._commit_guidance

    async def describe_conflicts(self, paths: Sequence[str]) -> str:
        return await describe_conflicts(
            paths, self.own_worktree, self._run.store.board, self._gate.permissions.may_list
        )

    @contextmanager
    def known_to_be_clean(self, is_clean: bool) -> Iterator[None]:
        """This spares `opening` a `git status`, which looks at every file."""
        self._is_clean = is_clean
        try:
            yield
        finally:
            self._is_clean = False

    async def opening(self) -> list[Told]:
        site, root = self._me.site, Path(self._me.site.directory)
        tree = self._repository.worktree(site.worktree) if site.worktree else await Checkout.around(root)
        told = [Told(await surroundings(self._me.name, root, tree.git if tree else None, is_clean=self._is_clean))]
        if self._me.member.kind not in ("lead", "teammate", "reviewer") and (
            commands := prompts.project_commands(self._run)
        ):
            told.append(Told(commands))
        return [*told, Told(prompts.agent_types(self._run.definitions))] if self.toolbox.offers("Agent") else told

    async def _sandbox_for_packages(self, command: RunsCommand) -> Sandbox | None:
        sandbox = await sandbox_for_packages(self._run, self._repository, command)
        if sandbox and self._own:  # If this task does not land, the next must not inherit its packages.
            await self._own.forget_setup()
        return sandbox

    def _path_preamble(self) -> str:
        """Puts what set-up installed on the PATH of the agent's own commands, and so of no check or hook.

        The agent can write there. So where rules allow only some commands, it goes last and takes the place of none.
        """
        run, name = self._run, self._me.site.worktree
        if not (run.options.setup and name and (folders := self._repository.worktree(name).program_folders)):
            return ""
        installed = shlex.quote(os.pathsep.join(map(str, folders)))
        is_first = run.lets_run_commands and not run.policy.sandbox.excluded_commands
        return f'PATH={installed}:"$PATH"; ' if is_first else f'PATH="$PATH":{installed}; '

    def _new_workspace(self) -> Workspace:
        run, name, site, gate = self._run, self._me.name, self._me.site, self._gate
        root, worktree = Path(site.directory), self._repository.worktree(site.worktree) if site.worktree else None
        can_be_undone = run.record.kind != "run" and run.has_users_files
        if confinement := confine(run, self.sandbox, lambda: gate.permissions, worktree):
            in_checkout = run.has_users_files and not worktree
            git = GitAccess(gate, run.environment_without_keys, run.record.started_at) if in_checkout else None
            confinement = replace(
                confinement,
                questions=self.questions,
                git=git,
                sandbox_for_packages=self._sandbox_for_packages,
                could_reach_packages=partial(could_reach_packages, run),
            )
        return Workspace(
            root,
            root,
            command_environment(run, name, self._me.member.slot, worktree),
            run.store.outputs / name,
            aliases=tuple(map(Path, site.aliases)),
            originals=tuple(map(Path, run.policy.extensions.folders)),
            background=self._commands,
            confinement=confinement,
            shell=ShellSetup(run, lambda: gate.permissions, worktree),
            users_path=run.environment.get("PATH", ""),
            preamble=self._path_preamble,
            may_list=lambda path: gate.permissions.may_list(path),
            recorder=run.store.recorder(run.record.directory) if can_be_undone else None,
        )
