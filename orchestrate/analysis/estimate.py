"""What a plan may cost, judged by what tasks have cost in the same repository."""

import statistics
from contextlib import suppress
from pathlib import Path

from orchestrate.analysis.results import Estimate
from orchestrate.errors import OrchestrateError
from orchestrate.runs.home import Home
from orchestrate.runs.store import RunStore

_MOST_RUNS = 20


async def estimate(home: Home, store: RunStore) -> Estimate:
    """For the run's pending tasks. Earlier runs with the same model go before the others."""
    record = await store.record.read()
    costs_by_model: dict[str, list[list[float]]] = {}
    records = await home.records(Path(record.directory))
    real = [each for each in records if each.kind == "run" and not (each.is_demo or each.options.dry_run)]
    for earlier in [each for each in real if each.id != record.id][:_MOST_RUNS]:
        with suppress(OrchestrateError):  # A damaged run must not hold up a new one.
            if costs := await _costs_of_tasks(await home.open(earlier.id)):
                costs_by_model.setdefault(earlier.options.model, []).append(costs)
    runs = costs_by_model.get(record.options.model) or [run for each in costs_by_model.values() for run in each]
    limit = None if record.options.budget == "none" else record.options.spending_limit
    if not (costs := sorted(cost for run in runs for cost in run)):
        return Estimate(limit_usd=limit)
    mean, tenth = statistics.fmean(costs), len(costs) // 10
    tasks = (await store.board.read()).counts["pending"]
    return Estimate(
        low_usd=round(tasks * min(mean, costs[tenth]), 6),
        high_usd=round(tasks * max(mean, costs[-1 - tenth]), 6),
        runs=len(runs),
        tasks=len(costs),
        is_same_model=record.options.model in costs_by_model,
        limit_usd=limit,
    )


async def _costs_of_tasks(store: RunStore) -> list[float]:
    """Of those that landed or failed, each with an equal share of the rest, such as the lead and the reviews."""
    spending = await store.tally.read()
    if not (total := spending.total.cost_usd):
        return []
    tasks = (await store.board.read()).tasks
    costs = {name: each.cost_usd or 0.0 for name, each in spending.by_task.items() if name in tasks}
    ended = [cost for name, cost in costs.items() if tasks[name].status in ("completed", "failed")]
    return [cost + (total - sum(costs.values())) / len(costs) for cost in ended]
