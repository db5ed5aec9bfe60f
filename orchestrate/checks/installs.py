"""The network of an agent's own package commands: what a set-up of its files would reach, with or without `--setup`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import trio

from orchestrate.checks import package_hosts
from orchestrate.checks.commands import (
    LEARNER,
    ProjectCommands,
    command_environment,
    starts_from_users_files,
)
from orchestrate.checks.package_commands import changes_packages, has_package_command
from orchestrate.checks.package_hosts import PackageHosts
from orchestrate.checks.sandboxing import confine, new_sandbox, opens_package_hosts, private_folders
from orchestrate.policy.access import RunsCommand
from orchestrate.policy.domains import Endpoint
from orchestrate.policy.sandbox import Sandbox
from orchestrate.policy.sandbox.places import home_of
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.tools.confinement import run_command
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.workdir.isolation import redirect


async def sandbox_for_packages(run: Run, repository: RunRepository, access: RunsCommand) -> Sandbox | None:
    """None for any other command."""
    if not opens_package_hosts(run.policy):
        return None
    is_setup = access.command.strip() == (run.options.setup or "").strip() != ""
    if not (is_setup or await trio.to_thread.run_sync(changes_packages, access, home_of(run.environment))):
        return None
    if run.options.setup and await repository.can_have_worktrees():
        hosts = await ProjectCommands.in_worktree(run, repository, LEARNER).package_hosts()
    else:
        hosts = await _hosts_without_setup(run, repository)
    return new_sandbox(run, package_hosts=hosts)


def could_reach_packages(run: Run, access: RunsCommand) -> bool:
    """Whether a part of the command would reach the package hosts in a call of its own. It blocks."""
    return opens_package_hosts(run.policy) and has_package_command(access, home_of(run.environment))


async def _hosts_without_setup(run: Run, repository: RunRepository) -> Sequence[str]:
    known = PackageHosts(run.store.folder)
    async with known.learning.held():
        if (hosts := known.read()) is None:
            found = package_hosts.named_by_user(run.environment) | await _named_in_commit(run, repository)
            known.write(hosts := sorted(map(str, found | await _defaults_of_managers(run))))
        return hosts


async def _named_in_commit(run: Run, repository: RunRepository) -> set[Endpoint]:
    if starts_from_users_files(run) and (base := run.record.base):
        private = await repository.open()
        await repository.fetch(base)
        return await package_hosts.named_in_project(private.git, base)
    checkout = await Checkout.around(run.directory)
    head = await checkout.git.resolve("HEAD") if checkout else None
    return await package_hosts.named_in_project(checkout.git, head) if checkout and head else set()


async def _defaults_of_managers(run: Run) -> set[Endpoint]:
    """They are asked in an empty folder, and with none of the project's programs, which an agent may have written."""
    folder, answers = private_folders(run, LEARNER)[0], run.store.outputs / LEARNER / "registries.txt"
    environment = redirect(command_environment(run, LEARNER, 0, None), Path(run.policy.project), folder)
    permissions = partial(run.policy.permissions, run.mode, run.agent_paths(LEARNER, folder, folder), ())
    question, sandbox = await package_hosts.question_to_managers(None), new_sandbox(run)
    async with sandbox.running():
        confinement = confine(run, sandbox, permissions, None)
        await run_command(confinement, question, cwd=folder, environment=environment, output=answers, seconds=60)
    return set(package_hosts.hosts_in(answers.read_text(errors="replace")))
