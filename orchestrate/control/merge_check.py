"""Runs a run's set-up and checks on the merge that `apply` proposes, in a worktree that is then thrown away."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from orchestrate.checks.commands import ProjectCommands
from orchestrate.config.configuration import Configurator
from orchestrate.config.policy import Policy
from orchestrate.errors import OrchestrateError
from orchestrate.policy.sandbox import why_unavailable
from orchestrate.processes.guard import guarding
from orchestrate.runs.record import RunRecord
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runs.store import SHELL_FOLDER, RunStore
from orchestrate.store.files import remove_tree
from orchestrate.store.locks import Mutex
from orchestrate.store.shared_file import SYNC_FOLDER
from orchestrate.text import one_line
from orchestrate.worktrees.apply.proposal import Proposal
from orchestrate.worktrees.checkout import Checkout

_NAME = "@apply"
"""No agent can have this name."""
_TO_SKIP = "To apply it unchecked, add: --no-verify"


@dataclass(frozen=True)
class SpareWorktree:
    commands: ProjectCommands
    announce: Callable[[str], None]

    async def failures(self, commit: str, what: str, checks: Sequence[str]) -> dict[str, str]:
        """What went wrong, by command. If the set-up fails, so does every check."""
        worktree, setup = self.commands.worktree, self.commands.run.options.setup
        commands = [setup, *checks] if setup else checks
        self.announce(f"Checking {what}: {one_line('; '.join(commands), 200)}")
        await worktree.remove()  # What was installed for another tree could hide a missing dependency.
        await worktree.reset(commit)
        if failure := await self.commands.set_up():
            return dict.fromkeys(commands, failure)
        return {check: failure for check in checks if (failure := await self.commands.check(check))}


async def check_merge(
    spare: SpareWorktree, proposal: Proposal, landed: str, own_checks: Sequence[str]
) -> tuple[str, ...]:
    """Returns the commands that passed, or raises. `landed` is the run's tip, and `own_checks` are its tasks'."""
    record = spare.commands.run.record
    setup, verify = record.options.setup, record.options.verify
    checks = [verify, *own_checks] if verify else own_checks
    failures = await spare.failures(proposal.to_check, "the merged files", checks)

    if failed := next((command for command in (setup, verify) if command and command in failures), None):
        on_own = await spare.failures(proposal.head, "your branch alone", [] if failed == setup else [failed])
        if failed not in on_own:
            raise _refusal(failures[failed], "It passes on your branch alone.")
        if failed == setup or not record.tolerated_failure:
            raise _refusal(failures[failed], "It fails on your branch alone too.")
        spare.announce("--verify fails with and without the run's work (--allow-failing-base).")

    # A task's check ran only as that task landed, and a later task may have outdated it.
    if suspects := [check for check in own_checks if check in failures]:
        outdated = await spare.failures(landed, "what the run landed", suspects)
        if broken := [check for check in suspects if check not in outdated or setup in outdated]:
            raise _refusal(failures[broken[0]], "It passed in the run.")
        spare.announce(f"Left aside, since it fails on the run's own result too: {one_line('; '.join(suspects), 200)}")
    return tuple(command for command in (setup, *checks) if command and command not in failures)


def _refusal(failure: str, comparison: str) -> OrchestrateError:
    return OrchestrateError(
        f"The merged files fail.\n{failure}\n\n{comparison} "
        f"Commit a fix to your branch or to the run's, and apply again.\n{_TO_SKIP}"
    )


@asynccontextmanager
async def spare_worktree(
    store: RunStore,
    record: RunRecord,
    checkout: Checkout,
    environment: Mapping[str, str],
    announce: Callable[[str], None],
    *,
    is_foreign: bool,
    to_skip: str = _TO_SKIP,
) -> AsyncIterator[SpareWorktree]:
    """It has a repository of its own, since the run may be going on, cleaned, or another machine's."""
    policy = await _policy(await store.policy.read(), record, checkout, environment, to_skip, is_foreign=is_foreign)
    store.make_folder()
    folder, sync = store.scratch / _NAME, store.folder / SYNC_FOLDER
    remove = partial(trio.to_thread.run_sync, partial(remove_tree, folder, within=store.folder))
    async with Mutex(sync / "apply.lock").held(), guarding(sync / "apply-processes", private=folder / SHELL_FOLDER):
        await remove()
        try:
            options, project = replace(record.options, remote=None, wait_for_approval=False), str(checkout.common_dir)
            here = replace(
                record, directory=str(checkout.root), project=project, options=options, has_repository=False, tip=None
            )
            run = await Run.load(store.detached(folder, replace(here, can_ask=False)), environment)
            if not is_foreign:  # The checks may need what the user opened the sandbox for.
                grants = await store.grants.read()
                await run.store.grants.update(lambda _: grants)
            run.policy, repository = policy, RunRepository(run)
            await repository.open()
            yield SpareWorktree(ProjectCommands.in_worktree(run, repository, _NAME), announce)
        finally:
            with trio.CancelScope(shield=True):
                await remove()


async def _policy(
    stored: Policy,
    record: RunRecord,
    checkout: Checkout,
    environment: Mapping[str, str],
    to_skip: str,
    *,
    is_foreign: bool,
) -> Policy:
    """The stored policy, unless it is for another checkout. From another machine's run, only deny rules are taken."""
    policy, may_do_without = stored, not stored.is_sandboxed
    if is_foreign or Path(stored.project) != checkout.root:
        names = ("deny",) if is_foreign else ("deny", "allow", "sandbox", "pass_env")
        chosen = {name: value for name in names if (value := getattr(record.options, name))}
        policy = (await Configurator(checkout.root, environment).configure(chosen, {}, stored.trusted_digest)).policy
        may_do_without &= chosen.get("sandbox") == "off" or policy.sandbox.enabled is False
    why_none = policy.no_sandbox_because or await why_unavailable(environment)
    if why_none and (policy.is_sandboxed or not may_do_without):
        raise OrchestrateError(
            f"The merged files have not been checked. That runs agents' code, and there is no sandbox. {why_none}\n"
            f"{to_skip}"
        )
    return policy
