"""Tools to start, watch and stop runs."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

import msgspec
import trio
from msgspec import Meta

from orchestrate.analysis.notable import describe
from orchestrate.analysis.observer import Observer
from orchestrate.concurrency import race
from orchestrate.config.names import RUNTIME
from orchestrate.control import steering
from orchestrate.errors import UsageError
from orchestrate.mcp_server.board_tools import TaskFields
from orchestrate.mcp_server.session import ClientSession
from orchestrate.mcp_server.tool import InRun, ServerTool, WaitArguments
from orchestrate.runs.record import CLIENT
from orchestrate.runs.store import RunStore
from orchestrate.runtime.prompts.board import describe_board
from orchestrate.tasks.backlogs.plan_file import read_plan
from orchestrate.tasks.plan import plan_from
from orchestrate.text import one_line
from orchestrate.tools.contract import Arguments

_RUNS_SHOWN = 30
_TASKS_SHOWN = 100
_NEWS_SHOWN = 50


class StartArguments(Arguments, kw_only=True):
    goal: Annotated[str | None, Meta(description="What to build. A lead turns it into tasks")] = None
    tasks: Annotated[tuple[TaskFields, ...], Meta(description="Tasks that you have planned yourself")] = ()
    plan_file: Annotated[str | None, Meta(description="In place of tasks: a plan or backlog in the repository")] = None
    verify: Annotated[str | None, Meta(description="The command that every landing must pass")] = None
    setup: Annotated[str | None, Meta(description="The command that installs a worktree's dependencies")] = None
    budget: Annotated[float, Meta(gt=0, description="The most to spend, in US dollars")] | None = None
    agents: Annotated[int, Meta(ge=1, description="How many work at once")] | None = None


async def start_run(session: ClientSession, arguments: StartArguments) -> object:
    """Have a team of coding agents work on this repository, from a goal, from tasks, or both. Each task is done in
    its own git worktree, from HEAD, then checked and merged onto a new branch. The user's files do not change. The
    run goes on after you disconnect. Follow it with wait_for_news. You can lower the user's limits, but not raise
    them, and your commands must pass the user's permission rules.
    """
    if arguments.tasks and arguments.plan_file:
        raise UsageError("Give tasks or plan_file, not both.")
    if not (arguments.tasks or arguments.plan_file or (arguments.goal or "").strip()):
        raise UsageError("Give a goal, tasks or plan_file.")
    plan = plan_from([task.written for task in arguments.tasks], "tasks") if arguments.tasks else None
    if arguments.plan_file:
        await (await session.limits()).check_reading(path := session.directory / arguments.plan_file)
        plan = await trio.to_thread.run_sync(read_plan, path)
    given = {name: getattr(arguments, name) for name in ("verify", "setup", "budget", "agents")}
    store = await session.start(arguments.goal, plan, {name: value for name, value in given.items() if value})
    return await _status(store)


async def list_runs(session: ClientSession, _arguments: Arguments) -> object:
    """This repository's latest runs, newest first."""
    latest = (await session.records())[:_RUNS_SHOWN]
    records = [await Observer(await session.home.open(each.id)).record() for each in latest]
    return {
        "runs": [
            {"run_id": each.id, "state": each.state, "goal": one_line(each.prompt or "", 200), "branch": each.branch}
            for each in records
        ]
    }


async def run_status(session: ClientSession, arguments: InRun) -> object:
    """A run's state, branch, cost, agents and board. Only the user can answer the `questions` that it lists, with
    `orchestrate approve`, and merge its branch, with `orchestrate apply`.
    """
    return await _status(await session.find(arguments.run_id))


async def wait_for_news(session: ClientSession, arguments: WaitArguments) -> object:
    """Sleep until something happens that you have not heard of: a task is added, starts, lands or fails, mail comes
    for you, or the run ends. Use it in place of polling, and call it again while `state` is running.
    """
    store = await session.find(arguments.run_id)
    guest, news = session.guests.get(store.id), list[str]()

    async def hear(*, until_any: bool) -> None:
        while True:
            read = store.events.wait if until_any else store.events.read
            events, session.cursors[store.id] = await read(session.cursors.get(store.id, 0))
            news.extend(f"{line[0]}: {line[2]}" for line in map(describe, events) if line)
            if news or not until_any:
                return

    waits: list[Callable[[], Awaitable[None]]] = [
        partial(hear, until_any=True),
        store.presence(RUNTIME).until_free,
    ]
    with trio.move_on_after(arguments.timeout_seconds):
        await race(*waits, *([guest.wait_for_mail] if guest else []))
    await session.find(store.id)  # It may have failed its first checks meanwhile.
    record = await Observer(store).record()
    await hear(until_any=False)
    earlier = [f"({len(news) - _NEWS_SHOWN} earlier items are left out)"] if len(news) > _NEWS_SHOWN else []
    return {
        "run_id": store.id,
        "state": record.state,
        "reason": record.reason,
        "news": earlier + news[-_NEWS_SHOWN:],
        "mail": await guest.read_mail() if guest else [],
    }


async def stop_run(session: ClientSession, arguments: InRun) -> object:
    """Stop a whole run. No work is lost, and the user can go on with `orchestrate resume`."""
    return await steering.stop(await session.find(arguments.run_id), by=CLIENT)


async def _status(store: RunStore) -> dict[str, Any]:
    """A board can hold thousands of tasks, so each gets a line and not all of its fields."""
    result, state = msgspec.to_builtins(await Observer(store).run_result()), await store.board.read()
    kept = ("run_id", "state", "reason", "branch", "result", "total_cost_usd", "budget_usd", "agents", "questions")
    board = describe_board(state, _TASKS_SHOWN).replace("TaskList shows", "list_tasks shows")
    return {name: result[name] for name in kept} | {"board": board}


TOOLS = [
    ServerTool(start_run),
    ServerTool(list_runs, read_only=True),
    ServerTool(run_status, read_only=True),
    ServerTool(wait_for_news, read_only=True),
    ServerTool(stop_run),
]
