"""The commit that a run starts from: its branch is opened and its checks are tried before any money is spent."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import trio

from orchestrate.checks.commands import ProjectCommands, starts_from_users_files
from orchestrate.checks.sandboxing import describe_sandbox
from orchestrate.checks.suggestions import suggest_checks, suggest_setup
from orchestrate.config.names import MERGE_QUEUE
from orchestrate.config.policy import Policy
from orchestrate.errors import UsageError
from orchestrate.policy.rules import EDITORS, READERS
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.text import listing, plural, well_formed
from orchestrate.worktrees.workdir.isolation import ImportProbe

# With no check for the whole run, this shows where the tasks' own checks would import from.
_ANY_PYTHON = "if [ -x .venv/bin/python ]; then .venv/bin/python -c ''; else python3 -c ''; fi"


class FailingBaseError(UsageError):
    def __init__(self, flag: Literal["--setup", "--verify"], failure: str, advice: str) -> None:
        super().__init__(f"{failure}\n\n{flag} fails in a fresh worktree, before any change.{advice}")
        self.flag, self.failure = flag, failure


async def open_branch(run: Run, repository: RunRepository, *, include_dirty: bool) -> None:
    """Check the user's repository and give the run its base and branch, unless it has them."""
    options, private = run.options, await repository.open()
    checkout = private.checkout
    if run.record.base:
        return
    branch = None if options.dry_run else options.branch or f"orchestrate/{run.store.id}"
    if chosen := branch or options.branch:
        await checkout.check_new_branch(chosen)

    head = await checkout.head()
    base = (await repository.snapshot_checkout()).commit if include_dirty else head
    await private.advance(await private.tip(), base)
    if base != run.record.shared_start:
        await repository.share_tip(base)
    started_on = well_formed(await checkout.current_ref())
    await run.amend(base=base, tip=base, base_is_snapshot=base != head, branch=branch, started_on=started_on)
    if not include_dirty and (dirty := await checkout.uncommitted_paths()):
        await run.store.warn(
            f"The run starts from HEAD, without your uncommitted changes to {listing(dirty, 3)}. "
            "To take them along, add --include-dirty."
        )


async def check_base(run: Run, repository: RunRepository) -> None:
    if not run.record.base_is_checked:
        await check_as_base(run, repository, await repository.private.tip())


async def check_as_base(run: Run, repository: RunRepository, commit: str) -> None:
    """Run `--setup` and `--verify` in a fresh worktree of the commit, which the merge queue then keeps."""
    await say_what_agents_may_do(run)
    # The package cache is made for the first command in the sandbox, whoever's that is.
    is_untouched = starts_from_users_files(run) and commit == run.record.base and not run.store.package_cache.exists()
    await try_commands(run, repository, commit, is_untouched=is_untouched)


async def try_commands(run: Run, repository: RunRepository, commit: str, *, is_untouched: bool) -> None:
    """Unless this raises `UsageError`, the base counts as checked."""
    commands = replace(
        ProjectCommands.in_worktree(run, repository, MERGE_QUEUE),
        keeps_output=False,
        shows_progress=True,
        is_untouched=is_untouched,
    )
    root = repository.private.checkout.root
    if empty := await commands.worktree.reset(commit):
        await run.store.warn(
            f"{plural(len(empty), 'submodule')} will be empty in worktrees: {listing(map(str, empty))}. "
            "To fill them: git submodule update --init --recursive"
        )
    if failure := await commands.set_up():
        hidden = await _about_hidden_paths(run.policy, commands.worktree.path)
        raise FailingBaseError("--setup", failure, f"{hidden}{_about_folder(run, root)}")

    has_own_checks = any(task.verify for task in (await run.store.board.read()).tasks.values())
    probe = ImportProbe(run.store.scratch / commands.name / "import-probe")
    probed = replace(commands, environment=await probe.arm(commands.worktree, root, commands.environment))
    if run.options.verify:
        failure = await probed.check(run.options.verify)
    elif has_own_checks:
        await probed.run_quietly(_ANY_PYTHON)
    probe.check()
    if failure and run.options.verify:  # It may be flaky. What the first try left behind must not help the second.
        await run.store.warn("The check fails on the base. It runs once more, in case it is flaky.")
        await commands.worktree.reset(commit)
        failure = await commands.set_up() or await probed.check(run.options.verify)
        probe.check()
    if failure and not run.options.allow_failing_base:
        hidden = await _about_hidden_paths(run.policy, commands.worktree.path)
        raise FailingBaseError("--verify", failure, _advice_on_failing_base(run, root, hidden))
    await run.amend(base_is_checked=True, tolerated_failure=failure, other_checks=None)
    if failure:
        await run.store.warn("--verify fails on the base. Work lands unverified until it first passes.")
    elif not run.options.verify and not has_own_checks:
        advice = ""
        if found := suggest_checks(root, run.environment, run.options.setup):
            advice = f" This may be the repository's check: {found[0].as_options}. To try it and others: --find-checks"
        await run.store.warn(f"There is no --verify, so work will land unchecked.{advice}")


async def say_what_agents_may_do(run: Run) -> None:
    mode, rules, tools = run.mode, run.policy.rules, run.options.tools
    will_ask = run.can_ask and mode != "dontAsk"
    allowed = [rule for rule in rules if not rule.restricts]
    await run.store.warn(describe_sandbox(run.policy))
    if any(rule.behaviour == "deny" and rule.matches_whole("Bash") for rule in rules) or (
        tools is not None and "Bash" not in tools
    ):
        await run.store.warn(
            "Agents have no Bash tool, so they can run no commands. The checks still run before each landing."
        )
    elif not run.lets_run_commands:
        what = ["read-only commands", *(["your --verify and --setup"] if run.own_commands else [])]
        what += [rule.text for rule in allowed if rule.is_about("Bash")]
        otherwise = "A model judges" if mode == "auto" else "They ask you about" if will_ask else "They are denied"
        await run.store.warn(
            f"Agents can run {listing(what)}. {otherwise} any other. To let them run any: --allow Bash"
        )
    if mode in ("default", "dontAsk") and not will_ask and not any(rule.tool in EDITORS for rule in allowed):
        await run.store.warn(f"In the mode {mode}, every edit will be denied. Use --permission-mode acceptEdits.")


def _advice_on_failing_base(run: Run, root: Path, hidden: str) -> str:
    advice = ""
    if not run.options.setup:
        suggestion = suggest_setup(root, run.environment) or "COMMAND"
        advice += (
            " Such a worktree has no installed dependencies and no ignored files."
            f"\n  To install dependencies, add: --setup {shlex.quote(suggestion)}"
            "\n  To copy in ignored files such as .env, list them in .worktreeinclude"
        )
    return f"{advice}{hidden}\n  If the goal is to make it pass, add: --allow-failing-base{_about_folder(run, root)}"


def _about_folder(run: Run, root: Path) -> str:
    folder = run.directory.relative_to(root)
    return (
        f"\n  Commands run at the repository's root. For this folder, start with: cd {shlex.quote(str(folder))} &&"
        if folder.parts
        else ""
    )


async def _about_hidden_paths(policy: Policy, worktree: Path) -> str:
    """A command that misses a hidden file seldom says which, and never why."""

    def lines() -> Iterator[str]:
        for rule in policy.rules:
            if rule.behaviour == "deny" and rule.tool in READERS and rule.globs:
                paths = (path.relative_to(worktree) for path in worktree.rglob("*"))
                if found := next((path for path in paths if rule.matches_path(policy.project / path)), None):
                    yield f"\n  The sandbox hides {found} because of {rule}. If the command needs it, narrow that rule."

    return await trio.to_thread.run_sync("".join, lines()) if policy.is_sandboxed else ""
