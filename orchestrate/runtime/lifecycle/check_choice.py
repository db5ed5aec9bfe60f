"""Finding a check for a swarm that was given none. Trying a suggestion is the check of the base, and not one more."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from orchestrate.checks.suggestions import suggest_checks
from orchestrate.config.configuration import Configuration
from orchestrate.config.names import MERGE_QUEUE
from orchestrate.config.project_settings import add_project_settings, project_settings_path
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runs.record import Checks
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runtime.landing import base
from orchestrate.runtime.lifecycle.plan_approval import GoAhead, will_ask
from orchestrate.tasks.task import TaskSpec
from orchestrate.text import one_line
from orchestrate.worktrees.workdir.isolation import check_setup_is_local


async def first_suggestion(
    configuration: Configuration, tasks: Sequence[TaskSpec], environment: Mapping[str, str], user: GoAhead | None
) -> tuple[Checks | None, tuple[Checks, ...] | None]:
    """The pair to try first, if any, and those to fall back on.

    A set-up runs the repository's code with the network open. So it takes a yes or `--find-checks`, and not `--yes`.
    """
    options = configuration.options
    if options.verify or options.dry_run:
        return None, None
    found = suggest_checks(Path(configuration.policy.project), environment, options.setup)
    if options.find_checks:
        if not found:
            raise UsageError(
                "--find-checks found no sign of tests in this repository. Name its check: --verify COMMAND"
            )
        return found[0], tuple(found[1:])
    if not (found and user and will_ask(user, options)) or any(task.verify for task in tasks):
        return None, None
    chosen = await user.choose_checks(found, None)
    return (chosen, _after(chosen, found)) if chosen else (None, None)


async def try_suggestions(run: Run, repository: RunRepository, user: GoAhead | None) -> None:
    """Until a pair passes on the base. Those that are left are stored, so a run that is killed goes on from there."""
    if run.record.other_checks is None:
        return
    await base.say_what_agents_may_do(run)
    user = user if will_ask(user, run.options) and not run.options.find_checks else None
    while True:
        checks = Checks(run.options.verify or "", run.options.setup)
        await run.store.warn(f"Trying {checks.as_options}")
        try:
            await _try(run, repository)
            break
        except UsageError as error:
            await _move_on(run, repository, error, user)
    if run.record.tolerated_failure:  # It was resumed with --allow-failing-base.
        return
    if user and await user.wants_checks_saved(checks):
        await _save(run, checks)
    else:
        await run.store.warn(f"This passes, and later runs can use it: {checks.as_options}")


async def _try(run: Run, repository: RunRepository) -> None:
    check_setup_is_local(run.options.setup or "")  # The user may have typed it.
    repository.private.set_setup_command(run.options.setup)
    # No agent starts before a pair has passed.
    await base.try_commands(run, repository, await repository.private.tip(), is_untouched=True)


async def _move_on(run: Run, repository: RunRepository, error: UsageError, user: GoAhead | None) -> None:
    """Make the next pair the run's own, or raise `error`."""
    left, failure = run.record.other_checks or (), str(error)
    if isinstance(error, base.FailingBaseError):
        failure = error.failure
        if error.flag == "--setup":
            left = tuple(each for each in left if each.setup != run.options.setup)
    if user:
        chosen = await user.choose_checks(left, failure)
    elif chosen := left[0] if left and run.options.find_checks else None:
        await run.store.warn(_in_brief(failure))
    if not chosen:
        raise error
    if chosen.setup != run.options.setup:  # What one set-up installed must not help another to pass.
        await repository.worktree(MERGE_QUEUE).remove()
    options = replace(run.options, verify=chosen.verify, setup=chosen.setup)
    await run.amend(options=options, other_checks=_after(chosen, left))


def _after(chosen: Checks, suggestions: Sequence[Checks]) -> tuple[Checks, ...]:
    return tuple(suggestions[suggestions.index(chosen) + 1 :] if chosen in suggestions else suggestions)


def _in_brief(failure: str) -> str:
    """The command, and the end of its output."""
    first, *output = filter(str.strip, failure.splitlines())
    return "\n  ".join(one_line(line, 300) for line in (first, *output[-5:]))


async def _save(run: Run, checks: Checks) -> None:
    """A failure to save is no reason to stop the run."""
    home, project = run.store.home_path, Path(run.policy.project)
    settings = {"verify": checks.verify} | ({"setup": checks.setup} if checks.setup else {})
    try:
        await add_project_settings(home, project, settings)
    except (OrchestrateError, OSError) as error:
        await run.store.warn(f"The commands were not saved. {error}")
    else:
        await run.store.warn(f"Saved in {project_settings_path(home, project)}")
