"""The events of an execution as a whole. They fire once, in the process that drives the run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from orchestrate.checks.shell.snapshot import forget_snapshot
from orchestrate.concurrency import in_background
from orchestrate.config.home import user_home
from orchestrate.errors import OrchestrateError
from orchestrate.runs.run import Run
from orchestrate.runtime.hooks.firing import RunHooks, Stamps, changes_since, stamps_of

_SECONDS_BETWEEN_LOOKS = 2


@asynccontextmanager
async def session(hooks: RunHooks) -> AsyncIterator[None]:
    run = hooks.run
    settings = stamps_of(_settings_files(run) if hooks.has("ConfigChange") else ())
    forget_snapshot(run)  # One taken so far lacks what the hooks will export.
    try:
        async with hooks.engine.running(), in_background(*([partial(_watch, hooks, settings)] if settings else [])):
            await _start(hooks)
            yield
            await _report_changes(hooks, settings)
    finally:
        with trio.CancelScope(shield=True):  # Each hook has its timeout.
            await hooks.fire("SessionEnd", reason="prompt_input_exit" if run.record.kind == "chat" else "other")


async def _start(hooks: RunHooks) -> None:
    """What the hooks say is kept in the record, where agents on every host find it."""
    run, earlier = hooks.run, hooks.run.record.session_context
    verdicts = [await hooks.fire("Setup", trigger="init")] if earlier is None and run.options.setup else []
    source = "startup" if earlier is None else "resume"
    verdicts.append(await hooks.fire("SessionStart", source=source, model=run.options.model))
    if stop := next((verdict.stop for verdict in verdicts if verdict.stop), None):
        raise OrchestrateError(f"A hook stopped the run as it started. {stop}")
    if (context := tuple(text for verdict in verdicts for text in verdict.context)) or earlier is None:
        await run.amend(session_context=tuple(dict.fromkeys((*(run.record.session_context or ()), *context))))


async def _watch(hooks: RunHooks, settings: Stamps) -> None:
    while True:
        await trio.sleep(_SECONDS_BETWEEN_LOOKS)
        await _report_changes(hooks, settings)


async def _report_changes(hooks: RunHooks, settings: Stamps) -> None:
    for path in changes_since(settings):
        await hooks.fire("ConfigChange", source=_settings_files(hooks.run)[path], file_path=str(path))


def _settings_files(run: Run) -> dict[Path, str]:
    """Each with the name that Claude Code has for its kind."""
    folders = [Path(run.policy.project, name) for name in (".orchestrate", ".claude")]
    return {
        **{folder / "settings.json": "project_settings" for folder in folders},
        **{folder / "settings.local.json": "local_settings" for folder in folders},
        **{
            home / "settings.json": "user_settings"
            for home in (run.store.home_path, user_home(run.environment) / ".claude")
        },
    }
