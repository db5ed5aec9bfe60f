"""Where runs begin: from what a user asked for to a run that is ready to be driven."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from orchestrate.errors import UsageError
from orchestrate.models.catalogue import Catalogue
from orchestrate.runtime.driver import AskUser
from orchestrate.runtime.home import Home
from orchestrate.runtime.options import Options
from orchestrate.runtime.run import Run
from orchestrate.runtime.run_store import RunKind, RunStore
from orchestrate.runtime.settings import load_settings
from orchestrate.runtime.solo import run_solo
from orchestrate.runtime.swarm import run_swarm
from orchestrate.runtime.validation import check_task, settle_options
from orchestrate.tasks.plan import Plan, read_plan


@dataclass(frozen=True)
class Launch:
    """A run that exists in the store and has not begun, so that a view can attach first."""

    store: RunStore
    go: Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Launcher:
    directory: Path
    environment: Mapping[str, str]
    ask: AskUser | None = None

    @asynccontextmanager
    async def swarm(self, goal: str | None, plan_file: Path | None, options: Options) -> AsyncIterator[Launch]:
        goal = goal if goal and goal.strip() else None
        if goal is None and plan_file is None:
            raise UsageError(
                'Give a goal or a plan, such as:\n  orchestrate run "Add a --json flag" --verify "pytest -q"'
            )
        if options.lead_model and goal is None:
            raise UsageError("--lead-model needs a goal: a plan alone runs with no lead.")
        plan = _read_plan(self.directory / plan_file) if plan_file else Plan(tasks=(), verify=None, setup=None)
        verify = plan.verify if options.verify is None else options.verify
        setup = plan.setup if options.setup is None else options.setup
        async with self._new_run("run", goal, replace(options, verify=verify, setup=setup)) as run:
            yield Launch(run.store, partial(run_swarm, run, plan.tasks, self.ask))

    @asynccontextmanager
    async def solo(self, prompt: str, options: Options) -> AsyncIterator[Launch]:
        if not prompt.strip():
            raise UsageError('The prompt is empty. Try: orchestrate exec "Explain this project"')
        async with self._new_run("exec", prompt, options) as run:
            yield Launch(run.store, partial(run_solo, run, self.ask))

    @asynccontextmanager
    async def _new_run(self, kind: RunKind, prompt: str | None, options: Options) -> AsyncIterator[Run]:
        home = Home.locate(self.environment)
        catalogue = Catalogue.load(load_settings(home.path).models)
        options = settle_options(options, catalogue)
        async with home.new_run(kind, prompt, options, self.directory.resolve(), can_ask=self.ask is not None) as store:
            yield Run(home, store, await store.record.read(), self.environment, catalogue)


def _read_plan(path: Path) -> Plan:
    plan = read_plan(path)
    owners: dict[str, str] = {}
    for task in plan.tasks:
        try:
            check_task(task)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error
    # Names are unique whatever their letter case, so `Ann` and `ann` are one teammate.
    tasks = (replace(t, assignee=t.assignee and owners.setdefault(t.assignee.lower(), t.assignee)) for t in plan.tasks)
    return Plan(tasks=tuple(tasks), verify=plan.verify, setup=plan.setup)
