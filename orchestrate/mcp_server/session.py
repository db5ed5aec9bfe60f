"""One MCP client's session: the runs that it has started or joined, and its share of the budget."""

import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import trio

from orchestrate.analysis.observer import Observer
from orchestrate.budget.rules import combined
from orchestrate.config.configuration import Configurator
from orchestrate.config.library import find_definitions
from orchestrate.errors import UsageError
from orchestrate.events import Warned
from orchestrate.mcp_server.client_limits import ClientLimits
from orchestrate.mcp_server.guest import GuestClient
from orchestrate.runs.home import Home
from orchestrate.runs.limits import why_at_default_limit
from orchestrate.runs.record import RunRecord
from orchestrate.runs.store import RunStore
from orchestrate.tasks.plan import Plan
from orchestrate.tasks.task import ANY_GUEST

_START_SECONDS = 40.0


class Order(msgspec.Struct, frozen=True):
    """For the process that drives a new run. It answers with a `Progress` per line, and closes once work begins."""

    goal: str | None
    plan: Plan | None
    chosen: dict[str, Any]


class Progress(msgspec.Struct, frozen=True):
    run_id: str | None = None
    error: str | None = None


@dataclass
class _Start:
    budget: float
    run_id: str | None = None
    error: str | None = None
    is_settled: trio.Event = field(default_factory=trio.Event)


class ClientSession:
    def __init__(
        self, directory: Path, environment: Mapping[str, str], chosen: Mapping[str, Any], nursery: trio.Nursery
    ) -> None:
        """`chosen` holds the options that the user gave to `mcp serve`."""
        self.directory = directory
        self.home = Home.locate(environment)
        self.environment = environment
        self.guests: dict[str, GuestClient] = {}
        self.cursors: dict[str, int] = {}
        """By run: how far the client has been told of the events."""
        self._chosen = chosen
        self._nursery = nursery
        self._starts: list[_Start] = []
        self._stores: dict[str, RunStore] = {}
        self._joining = trio.Lock()
        self._starting = trio.Lock()
        self._latest: str | None = None

    async def limits(self) -> ClientLimits:
        configuration = await Configurator(self.directory, self.environment).configure(self._chosen, {})
        library = await find_definitions(self.directory, self.environment, (), self._chosen.get("plugin_dir", ()))
        return ClientLimits(configuration.options, configuration.policy, library.definitions, self.environment)

    async def limits_in(self, store: RunStore) -> tuple[ClientLimits, ClientLimits]:
        """Both must hold: the run may have been started with other options than the server."""
        options, definitions = (await store.record.read()).options, (await store.definitions.read()).by_name
        own = await self.limits()
        return (
            ClientLimits(own.options, own.policy, definitions, self.environment),
            ClientLimits(options, await store.policy.read(), definitions, self.environment),
        )

    async def records(self) -> list[RunRecord]:
        """Only this repository's swarms. A chat or a job is the user's own conversation."""
        return [record for record in await self.home.records(self.directory) if record.kind == "run"]

    async def find(self, run_id: str | None) -> RunStore:
        """By default, the run that this client last started or joined, or else the latest."""
        run_id = run_id or self._latest
        if error := next((each.error for each in self._starts if run_id and each.run_id == run_id), None):
            raise UsageError(f"Run {run_id} could not start. {error}")
        if run_id not in self._stores:
            found = [record.id for record in await self.records() if record.id.startswith((run_id or "").lower())]
            if not found or (run_id and len(found) > 1):
                what = f"no single run {run_id!r}" if run_id else "no run yet"
                raise UsageError(f"This repository has {what}. See list_runs and start_run.")
            run_id = found[0]
            self._stores.setdefault(run_id, await self.home.open(run_id))
        assert run_id
        return self._stores[run_id]

    async def start(self, goal: str | None, plan: Plan | None, wanted: Mapping[str, Any]) -> RunStore:
        """Returns when the run has passed its checks, or when those take long."""
        limits = await self.limits()
        of_plan = {name: command for name in ("verify", "setup") if plan and (command := getattr(plan, name))}
        wanted = {**of_plan, **wanted}
        await limits.check_options(wanted)
        await limits.check_tasks(plan.tasks if plan else ())
        goal = f" {goal}" if goal and goal.startswith("/") else goal  # Or it would be a command that the user typed.
        async with self._starting:
            if (budget := limits.options.hard_budget) is not None:
                wanted["budget"] = await self._share_of(budget, wanted.get("budget"))
            elif limits.options.budget is None:
                await self._check_default_limit()
            self._starts.append(start := _Start(wanted.get("budget", 0.0)))
        self._nursery.start_soon(self._launch, Order(goal, plan, {**self._chosen, **wanted}), start)
        with trio.move_on_after(_START_SECONDS):
            await start.is_settled.wait()
        if start.error or not start.run_id:
            raise UsageError(start.error or "The run has not started. To see whether it does, call list_runs.")
        self._latest = start.run_id
        return await self.find(start.run_id)

    async def join(self, run_id: str | None, stem: str = ANY_GUEST) -> GuestClient:
        """Join the run as a guest, unless the client is one already."""
        store = await self.find(run_id)
        async with self._joining:
            guest = self.guests.get(store.id)
            if guest is None or await guest.has_left():
                self.guests[store.id] = guest = await GuestClient.join_run(store, stem, self._nursery)
                is_first = sum(each.is_guest for each in (await store.roster.read()).members.values()) == 1
                if is_first and (await store.record.read()).options.hard_budget:
                    await store.events.append(Warned("--budget does not cover what guests spend."))
            self._latest = store.id
            return guest

    async def _share_of(self, budget: float, wanted: float | None) -> float:
        """The user's budget is for all the runs that this client starts, or it could have any amount."""
        left = round(budget - sum([await self._taken_by(start) for start in self._starts]), 6)
        if left <= 0 or (wanted and wanted > left):
            raise UsageError(
                f"The user's budget of ${budget:g} is for all your runs, and ${max(left, 0):g} of it is free. "
                "A run holds its whole budget until it ends, so give smaller ones to run several at once."
            )
        return wanted or left

    async def _check_default_limit(self) -> None:
        """Each run stops at the limit, and starting another must not be a way round that."""
        known = {record.id for record in await self.records()}
        stores = [await self.home.open(start.run_id) for start in self._starts if start.run_id in known]
        if why := why_at_default_limit(combined([await store.account.read() for store in stores]), "client"):
            raise UsageError(f"{why} Only the user can allow more, by starting the server anew or with --budget.")

    async def _taken_by(self, start: _Start) -> float:
        if start.run_id not in [record.id for record in await self.records()]:
            return 0.0 if start.is_settled.is_set() and (start.error or not start.run_id) else start.budget
        observer = Observer(await self.home.open(start.run_id or ""))
        if (await observer.record()).state == "running":
            return start.budget
        cost, unconfirmed = (await observer.spending()).total.cost_usd, await observer.unconfirmed()
        return start.budget if cost is None else cost + unconfirmed.interrupted_usd + unconfirmed.lost_usd

    async def _launch(self, order: Order, start: _Start) -> None:
        """In a session of its own, so that it outlives the client. Cancelling this leaves it running."""
        process = await trio.lowlevel.open_process(
            [sys.executable, "-P", "-m", "orchestrate", "detached"],
            cwd=self.directory,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdin
        assert process.stdout
        async with process.stdin, process.stdout:
            with suppress(trio.BrokenResourceError):
                await process.stdin.send_all(msgspec.json.encode(order) + b"\n")
            received = b""
            async for chunk in process.stdout:
                *lines, received = (received + chunk).split(b"\n")
                for news in (msgspec.json.decode(line, type=Progress) for line in lines):
                    start.run_id, start.error = news.run_id or start.run_id, news.error
        start.is_settled.set()
        await process.wait()
