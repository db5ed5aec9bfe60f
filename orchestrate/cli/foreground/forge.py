"""What `run` does on the forge, before and after the work."""

from collections.abc import Sequence

from orchestrate.cli.foreground.attend import Attendant
from orchestrate.cli.output.terminal import plain, show
from orchestrate.control.pull_requests.issues import read_issues
from orchestrate.control.pull_requests.publisher import NothingLandedError, publishing
from orchestrate.control.pull_requests.remote import ForgeRemote
from orchestrate.errors import OrchestrateError
from orchestrate.forges.discovery import connect
from orchestrate.runs.advice import with_store_flag
from orchestrate.runs.store import RunStore
from orchestrate.tasks.plan import Plan
from orchestrate.worktrees.checkout import Checkout


async def ask_forge(
    attendant: Attendant, numbers: Sequence[int], labels: Sequence[str], *, will_push: bool
) -> Plan | None:
    """Returns the issues as a plan. A run that will push learns here, and not at its end, that it has no token."""
    if not (numbers or labels or will_push):
        return None
    launcher = attendant.launcher
    checkout = await Checkout.find(launcher.directory)
    remote = await ForgeRemote.of(checkout, await checkout.current_ref(), launcher.environment)
    async with connect(remote.target, launcher.environment, launcher.announce) as connection:
        return await read_issues(connection.forge, numbers, labels) if numbers or labels else None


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
        await store.warn(f"The pull request failed. {error}\n{advice}")  # A detached run has no stderr.
        return False
    return True
