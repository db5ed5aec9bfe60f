"""What carries over from a run's earlier executions, and what may not change."""

import secrets
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from orchestrate.config.options import OPTIONS, flag_of
from orchestrate.config.policy import Policy
from orchestrate.errors import UsageError
from orchestrate.policy.hooks.hook import Function
from orchestrate.runs.home import Home
from orchestrate.runs.record import RunRecord
from orchestrate.store.files import StoreError
from orchestrate.text import listing


def with_news(verify: str | None, prompt: str | None, record: RunRecord) -> RunRecord:
    """One write, so that no kill leaves a new check that counts as having passed."""
    if verify != record.options.verify:
        record = replace(record, options=replace(record.options, verify=verify), base_is_checked=False)
    if prompt and prompt not in record.waiting_prompts.values():  # It may be the same command, typed again.
        record = replace(record, waiting_prompts={**record.waiting_prompts, f"prompt/{secrets.token_hex(8)}": prompt})
    return record


def lost_functions(before: Policy, now: Policy) -> list[str]:
    had, has = (
        {hook.handler.name for hook in each.hooks if isinstance(hook.handler, Function)} for each in (before, now)
    )
    lost = listing(sorted(had - has))
    return [f"The run goes on without the Python hooks {lost}. To keep them, pass hooks= again."] if lost else []


def check_can_resume(record: RunRecord, chosen: Mapping[str, Any]) -> None:
    if record.options.dry_run and record.state == "completed":
        what = shlex.quote(record.prompt) if record.prompt else "--plan FILE"
        raise UsageError(
            f"Run {record.id} was a dry run, and has finished. To do the work, run it again without --dry-run:\n"
            f"  orchestrate run {what}"
        )
    for name, value in chosen.items():
        if OPTIONS[name].on_resume == "fixed" and value != getattr(record.options, name):
            raise UsageError(f"{flag_of(name)} cannot be changed on resuming. Leave it out.")
    if chosen.get("remote") and not record.options.remote:
        raise UsageError(f"Run {record.id} was started without --remote, which cannot be added now. Leave it out.")
    if chosen.get("lead_model") and not (record.kind == "run" and record.prompt):
        raise UsageError(f"Run {record.id} has no lead. Leave out --lead-model.")
    if not Path(record.directory).is_dir():
        raise UsageError(
            f"Run {record.id} was started in {record.directory}, which is gone. "
            "If you have moved the project, resume it from its new place. Otherwise put it back to go on."
        )


async def trusted_digest(home: Home, record: RunRecord) -> str | None:
    with suppress(StoreError):  # Reopening the run repairs it.
        return (await (await home.open(record.id)).policy.read()).trusted_digest
    return None
