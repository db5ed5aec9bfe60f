"""What `run` and `resume` do on the forge, before and after the work."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from orchestrate.cli.foreground.asking import ask_to_go_on
from orchestrate.cli.foreground.attend import Attendant
from orchestrate.cli.foreground.progress import Progress
from orchestrate.cli.output.terminal import plain, show, someone_is_there
from orchestrate.config.options import Chosen
from orchestrate.control.pull_requests.issues import read_issues
from orchestrate.control.pull_requests.publisher import NothingLandedError, UncommittedError, publishing
from orchestrate.control.pull_requests.remote import ForgeRemote
from orchestrate.errors import OrchestrateError
from orchestrate.forges.discovery import connect
from orchestrate.forges.forge import Forge
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.record import RunRecord
from orchestrate.runs.store import RunStore
from orchestrate.tasks.plan import Plan
from orchestrate.text import listing, well_formed
from orchestrate.worktrees.checkout import Checkout


async def ask_forge(
    attendant: Attendant, numbers: Sequence[int], labels: Sequence[str], *, will_push: bool
) -> Plan | None:
    """Returns the issues as a plan. A run that will push learns here, and not at its end, that it has no token."""
    if not (numbers or labels or will_push):
        return None
    checkout = await Checkout.find(attendant.launcher.directory)
    async with _forge_of(attendant, checkout, await checkout.current_ref()) as forge:
        return await read_issues(forge, numbers, labels) if numbers or labels else None


async def try_forge_again(attendant: Attendant, record: RunRecord, *, is_asked_for: bool) -> None:
    """Before a run resumes. A `--pr` that it has kept cannot be taken back, so that one must not hold up the work."""
    if not (is_asked_for or record.options.pr):
        return
    try:
        checkout = await Checkout.of_project(Path(record.project)) or await Checkout.find(attendant.launcher.directory)
        async with _forge_of(attendant, checkout, record.started_on):
            pass
    except OrchestrateError as error:
        if is_asked_for:
            raise
        attendant.launcher.announce(f"The work goes on, but its pull request may fail. {error}")


@asynccontextmanager
async def _forge_of(attendant: Attendant, checkout: Checkout, started_on: str | None) -> AsyncIterator[Forge]:
    launcher = attendant.launcher
    remote = await ForgeRemote.of(checkout, started_on, launcher.environment)
    async with connect(remote.target, launcher.environment, launcher.announce) as connection:
        yield connection.forge


async def may_push_dirty(options: Chosen, paths: Sequence[str]) -> bool:
    why = f"The pull request would publish your uncommitted changes to {listing(paths, 30)}."
    return bool(options.get("push_dirty")) or (someone_is_there() and await ask_to_go_on(Progress(), why))


async def with_consent_to_push(directory: Path, options: Chosen) -> Chosen:
    """For `run --pr --include-dirty`. The user is asked now, since at the end they may be away."""
    if not (options.get("pr") and options.get("include_dirty")) or options.get("dry_run"):
        return options
    if not (paths := await (await Checkout.find(directory)).uncommitted_paths()):
        return options
    if not await may_push_dirty(options, paths):
        raise UncommittedError(paths)
    return {**options, "push_dirty": True}


async def open_pull_request(attendant: Attendant, store: RunStore) -> bool:
    """For a run with `--pr`, unless the user has stopped it. Returns False if that failed."""
    record, launcher = await store.record.read(), attendant.launcher
    if not (record.options.pr and record.branch) or (record.state == "stopped" and not record.cause):
        return True
    try:
        async with publishing(store, launcher.directory, launcher.environment, launcher.announce) as publisher:
            await publisher.publish()
    except NothingLandedError as error:
        launcher.announce(str(error))
    except OrchestrateError as error:
        advice = with_store_flag(f"The work is on {record.branch}. To try again: orchestrate pr {store.id}")
        show(plain("Error: ", "bold red") + plain(f"{error}\n{advice}"), stderr=True)
        # A detached run has no stderr, so `status` and `watch` show it.
        await store.amend_record(pull_request_error=well_formed(str(error)))
        await store.warn(f"The pull request failed. {error}\n{advice}")
        return False
    return True
