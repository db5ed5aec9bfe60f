"""Where runs begin: from what a user asked for to a run that is ready to be driven."""

import dataclasses
import resource
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import trio
from msgspec.structs import replace

from orchestrate.config.configuration import AskTrust, Configuration, Configurator
from orchestrate.config.library import find_definitions
from orchestrate.config.names import LEAD, MAIN
from orchestrate.config.options import JOB_DEFAULTS, Chosen, flag_of, resumed_with
from orchestrate.config.policy import about_no_sandbox, check_can_work, check_keeps_sandbox, would_run_unconfined
from orchestrate.config.remote_options import settle_spreading
from orchestrate.config.validation import check_may_stay, check_task, find_definition
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition, Library
from orchestrate.policy.hooks import Hook
from orchestrate.policy.hooks.handlers import HookFunction
from orchestrate.runs.approvals import AskUser
from orchestrate.runs.home import Home
from orchestrate.runs.location import is_driven_from, moved_here
from orchestrate.runs.record import CLIENT, RunKind, RunRecord
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runs.store import Definitions, RunStore
from orchestrate.runs.ticks import tracked_path
from orchestrate.runtime.execution.execution import Caller
from orchestrate.runtime.execution.programs import check_is_no_program
from orchestrate.runtime.lifecycle import recovery
from orchestrate.runtime.lifecycle.check_choice import first_suggestion
from orchestrate.runtime.lifecycle.driver import Verdict, Work, drive
from orchestrate.runtime.lifecycle.job import job
from orchestrate.runtime.lifecycle.opening import Fill, new_run, reopen_run
from orchestrate.runtime.lifecycle.plan_approval import GoAhead, will_ask
from orchestrate.runtime.lifecycle.seats import check_seats, fill_seats
from orchestrate.runtime.lifecycle.swarm import only_sync, swarm
from orchestrate.runtime.roles.forking import inherit_conversation
from orchestrate.runtime.supervision.hosts.tmux import check_tmux
from orchestrate.runtime.tools.slash_commands import check_prompt, missing_skills
from orchestrate.runtime.tracing.switch import traced
from orchestrate.tasks import planning
from orchestrate.tasks.backlogs.plan_file import read_plan
from orchestrate.tasks.plan import Plan
from orchestrate.tasks.task import ANY_GUEST, TaskSpec
from orchestrate.tools.contract import AnyTool


@dataclass(frozen=True)
class Launch:
    """A run that exists in the store and has not begun, so that a view can attach first."""

    store: RunStore
    go: Callable[[], Awaitable[None]]
    """Afterwards the store says how it went. Raises `UsageError` if it could not start."""
    is_resumed: bool = False
    notify: Sequence[str] = dataclasses.field(default=(), repr=False)
    """The addresses that the user wants news at. They are never stored."""


@dataclass(frozen=True)
class Launcher:
    directory: Path
    environment: Mapping[str, str]
    ask: AskUser | None = None
    own_tools: Sequence[AnyTool] = ()
    ask_trust: AskTrust | None = None
    accepts_no_sandbox: Callable[[str], Awaitable[bool]] | None = None
    """Gets why there is none, and what follows from that."""
    own_hooks: Sequence[Hook] = ()
    hook_functions: Sequence[HookFunction] = ()
    ask_is_yes_or_no: bool = False
    go_ahead: GoAhead | None = None
    announce: Callable[[str], None] = lambda _: None
    """Tells the user of a wait for the database, the remote or an earlier driver."""
    editors_servers: Path | None = None
    """A file like `.mcp.json`. Unlike `--mcp-config`, it is forgotten when the execution ends."""

    @property
    def home(self) -> Home:
        return dataclasses.replace(Home.locate(self.environment), announce=self.announce)

    @asynccontextmanager
    async def swarm(
        self,
        goal: str | None,
        plan: Path | Plan | None,
        chosen: Chosen,
        tag: str | None = None,
        *,
        is_clients: bool = False,
    ) -> AsyncIterator[Launch]:
        goal = goal if goal and goal.strip() else None
        if goal is None and plan is None:
            raise UsageError(
                'Give a goal or a plan, such as:\n  orchestrate run "Add a --json flag" --verify "pytest -q"'
            )
        if chosen.get("lead_model") and goal is None:
            raise UsageError("--lead-model needs a goal: a plan alone runs with no lead.")
        if chosen.get("review") == "off" and (unused := sorted({"review_model", "review_rounds"} & chosen.keys())):
            raise UsageError(f"{flag_of(unused[0])} has no effect with --review off. Leave one of them out.")
        if tag is not None and not isinstance(plan, Path):
            raise UsageError("--tag picks a part of Task Master's tasks.json. Give that file as the plan.")
        library = await self._library(chosen)
        seated = check_seats(chosen, library.definitions, has_goal=bool(goal))
        planned = _checked_plan(self.directory / plan if isinstance(plan, Path) else plan, tag, library)
        of_plan = {name: command for name in ("verify", "setup") if (command := getattr(planned, name)) is not None}
        configuration = await self._configurator(self.directory).configure({**of_plan, **chosen}, {})
        suggested, others = await first_suggestion(configuration, planned.tasks, self.environment, self.go_ahead)
        if suggested:
            options = replace(configuration.options, verify=suggested.verify, setup=suggested.setup)
            configuration = dataclasses.replace(configuration, options=options)
        options = await fill_seats(
            configuration.options, configuration.policy, library.definitions, self.environment, has_goal=bool(goal)
        )
        configuration = dataclasses.replace(configuration, options=options)
        runs_code = any(role.command for role in seated) or _run_code(planned.tasks, library.definitions)
        await self._check_is_confined(configuration, "run", runs_code)
        check_can_work(configuration.options, configuration.policy, is_attended=self.ask is not None)

        async def fill(store: RunStore) -> None:
            await store.board.commit(planning.add, planned.tasks, reviewer=LEAD if goal else None)
            if is_clients:
                await store.board.commit(planning.attribute_all, CLIENT)
            checklist = await tracked_path(Path(planned.checklist), self.directory) if planned.checklist else None
            # One write, since the first makes it a run that can be resumed.
            awaits_approval = bool(goal) and will_ask(self.go_ahead, configuration.options)
            await store.amend_record(
                left_out=planned.left_out,
                checklist=checklist,
                plan_awaits_approval=awaits_approval,
                is_clients=is_clients,
                other_checks=others,
            )

        async with self._new_run("run", goal, configuration, library, fill) as run:
            for note in planned.notes:
                await run.store.warn(note)
            yield self._launch(run, partial(swarm, user=self.go_ahead), notify=configuration.notify)

    @asynccontextmanager
    async def job(
        self, prompt: str | None, chosen: Chosen, input_closed: trio.Event | None = None
    ) -> AsyncIterator[Launch]:
        """With `input_closed`, the job waits for mail from the user until that is set, and needs no prompt."""
        if not (prompt and prompt.strip()) and input_closed is None:
            raise UsageError('The prompt is empty. Try: orchestrate exec "Explain this project"')
        async with self._new_job("exec", prompt, chosen, input_closed) as launch:
            yield launch

    @asynccontextmanager
    async def chat(self, chosen: Chosen, resume: str | None = None, *, fork: bool = False) -> AsyncIterator[Launch]:
        """It goes on until `ChatControls.leave`. `resume` names the chat or job to go on with, or to `fork`."""
        if resume is None and not fork:
            opening = self._new_job("chat", None, chosen)
        else:
            record = await self._find_job(resume or await self.latest_chat())
            chosen = {**chosen, "json_schema": None}
            opening = self._forked("chat", record, None, chosen) if fork else self._resumed("chat", record, chosen)
        async with opening as launch:
            yield launch

    async def latest_chat(self) -> str:
        return (await self.home.find(None, self.directory, only="chat")).id

    @asynccontextmanager
    async def _new_job(
        self, kind: RunKind, prompt: str | None, chosen: Chosen, input_closed: trio.Event | None = None
    ) -> AsyncIterator[Launch]:
        library = await self._library(chosen)
        role = find_definition(library.definitions, chosen["agent"]) if chosen.get("agent") else None
        configuration = await self._configurator(self.directory).configure({**_from_role(role), **chosen}, JOB_DEFAULTS)
        if role:
            self._configurator(self.directory).check_main_role(role, configuration, chosen)
        await self._check_is_confined(configuration, kind)
        async with self._new_run(kind, prompt, configuration, library) as run:
            yield self._launch(run, partial(job, input_closed=input_closed, chosen=chosen))

    @asynccontextmanager
    async def resumed_job(
        self, prefix: str | None, prompt: str | None, chosen: Chosen, input_closed: trio.Event | None = None
    ) -> AsyncIterator[Launch]:
        """Go on with a job's conversation. With no prompt, it reads the mail that has queued up."""
        record = await self._find_job(prefix)
        async with self._resumed(
            "exec", record, chosen, prompt if prompt and prompt.strip() else None, input_closed
        ) as launch:
            yield launch

    @asynccontextmanager
    async def resumed(self, prefix: str | None, chosen: Chosen, feedback: str | None = None) -> AsyncIterator[Launch]:
        """Go on with a swarm or a job. `feedback` gives its first agent more to do."""
        if feedback is not None and not feedback.strip():
            raise UsageError("--feedback is empty. Say what to change, or leave the option out.")
        record = await (await self.home.find(prefix, self.directory)).record.read()
        if record.kind == "chat":
            raise UsageError(
                f"Run {record.id} is a chat.\n  To go on at a terminal: orchestrate chat --resume {record.id}\n"
                f'  To go on without one: orchestrate exec --resume {record.id} "PROMPT"'
            )
        async with self._resumed(record.kind, record, chosen, feedback) as launch:
            yield launch

    @asynccontextmanager
    async def syncing(self, run_id: str) -> AsyncIterator[Launch]:
        """Land what `queue_sync` has queued on a swarm that is not running. No agent starts, so it needs no key."""
        record = await (await self.home.open(run_id)).record.read()
        async with self._resumed("run", record, {}, only_syncs=True) as launch:
            yield launch

    @asynccontextmanager
    async def forked_job(
        self, prefix: str | None, prompt: str | None, chosen: Chosen, input_closed: trio.Event | None = None
    ) -> AsyncIterator[Launch]:
        """A new job that starts with an old one's conversation and options. The old one is not changed."""
        if not (prompt and prompt.strip()):
            raise UsageError('A fork needs a prompt of its own. Try: orchestrate exec --fork "Try it another way"')
        async with self._forked("exec", await self._find_job(prefix), prompt, chosen, input_closed) as launch:
            yield launch

    @asynccontextmanager
    async def _forked(
        self,
        kind: RunKind,
        record: RunRecord,
        prompt: str | None,
        chosen: Chosen,
        input_closed: trio.Event | None = None,
    ) -> AsyncIterator[Launch]:
        library = await self._library(resumed_with(record.options, chosen))
        configuration = await self._configurator(self.directory).configure(
            resumed_with(record.options, {"branch": None, **chosen}), {}
        )
        if role := configuration.options.agent:
            find_definition(library.definitions, role)
        await self._check_is_confined(configuration, kind)
        fill = partial(inherit_conversation, await self.home.open(record.id), prompt)
        async with self._new_run(kind, prompt, configuration, library, fill) as run:
            yield self._launch(run, partial(job, input_closed=input_closed, chosen=chosen))

    async def _find_job(self, prefix: str | None) -> RunRecord:
        found = await self.home.find(prefix, self.directory, only="exec")
        record = await found.record.read()
        if record.kind == "run":
            raise UsageError(f"Run {record.id} is a swarm, not a job. To go on with it: orchestrate resume {record.id}")
        return record

    @asynccontextmanager
    async def _resumed(
        self,
        kind: RunKind,
        record: RunRecord,
        chosen: Chosen,
        prompt: str | None = None,
        input_closed: trio.Event | None = None,
        *,
        only_syncs: bool = False,
    ) -> AsyncIterator[Launch]:
        home = self.home
        if not is_driven_from(home.runs / record.id, record):
            record = await moved_here(record, self.directory)
        recovery.check_can_resume(replace(record, prompt=record.prompt or prompt), chosen)
        configurator = self._configurator(Path(record.directory))
        trusted_before = await recovery.trusted_digest(home, record)
        configuration = await configurator.configure(resumed_with(record.options, chosen), {}, trusted_before)
        options = await settle_spreading(configuration.options, self.directory, self.environment, record.options.remote)
        await self._check_is_confined(configuration, record.kind)
        if record.kind == "run":
            check_can_work(options, configuration.policy, is_attended=self.ask is not None)
        check_prompt(prompt, configuration.policy.extensions.skills, configuration.warnings)
        with_old_check = replace(record, options=replace(options, verify=record.options.verify))
        async with reopen_run(home, with_old_check, kind, can_ask=self.ask is not None) as store:
            was_cut_off = record.state in ("running", "stopped")
            await store.record.update(partial(recovery.with_news, options.verify, prompt, was_cut_off=was_cut_off))
            earlier = await store.policy.read()
            if chosen.get("sandbox") != "off":
                check_keeps_sandbox(earlier, configuration.policy)
            lost = recovery.lost_functions(earlier, configuration.policy)
            await store.policy.update(lambda _: configuration.policy)
            if chosen.get("permission_mode") == "plan" and kind != "run":
                await store.amend_assignment(MAIN, plan_approved_for=None)
            run = await Run.load(store, self.environment)
            for warning in (*configuration.warnings, *lost):
                await run.store.warn(warning)

            async def work(run: Run, repository: RunRepository, caller: Caller) -> Verdict:
                if only_syncs:
                    await recovery.recover_repository(run, repository)
                    return await only_sync(run, repository, record)
                await recovery.recover(run, repository)
                if record.kind == "run":
                    return await swarm(run, repository, caller, user=self.go_ahead)
                return await job(run, repository, caller, input_closed=input_closed, chosen=chosen)

            yield self._launch(run, work, is_resumed=True, notify=configuration.notify)

    async def check_job_options(self, chosen: Chosen) -> None:
        """Refuse what would fail every job of a batch."""
        configuration = await self._configurator(self.directory).configure(chosen, JOB_DEFAULTS)
        await self._check_is_confined(configuration, "exec")
        options = configuration.options
        if options.remote is not None or options.backend == "remote":
            raise UsageError(
                "A batch keeps its progress and its budget on this machine, so its jobs cannot go to workers. "
                'Use another --backend, and no "remote" in your settings.'
            )
        await settle_spreading(options, self.directory, self.environment)

    async def _check_is_confined(
        self, configuration: Configuration, kind: RunKind, tasks_run_code: bool = False
    ) -> None:
        """A yes holds until the run stops, so one that is resumed later takes up a sandbox that has been installed."""
        options, policy = configuration.options, configuration.policy
        if not would_run_unconfined(options, policy, is_swarm=kind == "run", tasks_run_code=tasks_run_code):
            return
        if not (self.accepts_no_sandbox and await self.accepts_no_sandbox(about_no_sandbox(policy))):
            raise UsageError(f"{about_no_sandbox(policy)} To accept that, add: --sandbox off")

    def _launch(self, run: Run, work: Work, *, is_resumed: bool = False, notify: Sequence[str] = ()) -> Launch:
        if run.options.backend == "tmux":
            check_tmux(run)
        allow_many_open_files()
        caller = Caller(self.ask, self.ask_is_yes_or_no, self.own_tools, self.hook_functions)
        return Launch(run.store, partial(traced, run, partial(drive, run, caller, work)), is_resumed, notify)

    async def _library(self, chosen: Chosen) -> Library:
        return await find_definitions(self.directory, self.environment, self.own_tools, chosen.get("plugin_dir", ()))

    def _configurator(self, directory: Path) -> Configurator:
        tools = [tool.name for tool in self.own_tools]
        return Configurator(
            directory, self.environment, tools, self.ask_trust, self.own_hooks, editors_servers=self.editors_servers
        )

    @asynccontextmanager
    async def _new_run(
        self,
        kind: RunKind,
        prompt: str | None,
        configuration: Configuration,
        library: Library,
        fill: Fill | None = None,
    ) -> AsyncIterator[Run]:
        home, skills = self.home, configuration.policy.extensions.skills
        options = await settle_spreading(configuration.options, self.directory, self.environment)
        check_prompt(prompt, skills, configuration.warnings)

        async def fill_all(store: RunStore) -> None:
            await store.definitions.update(lambda _: Definitions(library.definitions))
            await store.policy.update(lambda _: configuration.policy)
            if fill:
                await fill(store)

        directory, can_ask = self.directory.resolve(), self.ask is not None
        async with new_run(home, kind, prompt, options, directory, fill_all, can_ask=can_ask) as store:
            run = await Run.load(store, self.environment)
            for warning in (
                *configuration.warnings,
                *library.warnings,
                *missing_skills(library.definitions.values(), skills),
            ):
                await run.store.warn(warning)
            yield run


def _from_role(role: Definition | None) -> dict[str, Any]:
    if role is None:
        return {}
    check_is_no_program(role)
    check_may_stay(role)
    return {"isolated": role.isolated} | ({"model": role.named_model} if role.named_model else {})


def _run_code(tasks: Sequence[TaskSpec], definitions: Mapping[str, Definition]) -> bool:
    """Whether one has a check of its own, or is for a program."""
    return any(task.verify or (task.agent and find_definition(definitions, task.agent).command) for task in tasks)


def _checked_plan(source: Path | Plan | None, tag: str | None, library: Library) -> Plan:
    plan = read_plan(source, tag) if isinstance(source, Path) else source or Plan(tasks=(), verify=None, setup=None)
    for task in plan.tasks:
        try:
            check_task(task, library.definitions)
        except UsageError as error:
            raise UsageError(f"{source}: {error}" if isinstance(source, Path) else str(error)) from error
    # Names are unique whatever their letter case, so `Ann` and `ann` are one teammate.
    owners = {ANY_GUEST: ANY_GUEST}
    tasks = (replace(t, assignee=t.assignee and owners.setdefault(t.assignee.lower(), t.assignee)) for t in plan.tasks)
    return replace(plan, tasks=tuple(tasks))


def allow_many_open_files() -> None:
    """Each agent holds a few locks, doorbells and a connection, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
