"""Runs as text: the closing summary, `status`, and a plan's graph."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from orchestrate.analysis.results import ChangedCheckResult, Estimate, RunResult, TaskResult, Unconfirmed
from orchestrate.cli.output.questions import question_lines, refusal_lines
from orchestrate.cli.output.terminal import cell, console, duration, money, plain, state_label, task_label
from orchestrate.runs.advice import with_store_flag
from orchestrate.tasks.graph import depths
from orchestrate.text import listing, plural

_ERROR_LINES = 12


def run_report(run: RunResult, *, with_agents: bool = False) -> Iterator[RenderableType]:
    own = [task for task in run.tasks if not task.already_done]
    landed = [task for task in own if task.status == "completed"]
    wanted = plural(sum(not task.dropped for task in own), "task")
    tally = f": {len(landed):,} of {wanted} landed on {run.branch}" if run.branch else ""
    yield Text.assemble((f"Run {run.run_id} ", "bold"), state_label(run.state), plain(tally))
    if run.reason:
        yield plain(with_store_flag(run.reason if run.verdict.gaps else _shortened(run.reason)))
    if run.verdict.met:
        yield plain("A reviewer used the result, and found the goal met.", "green")
    if run.verdict_error:
        yield plain(f"The goal was not judged. {_shortened(run.verdict_error)}", "yellow")
    if own:
        has_reviews = any(task.findings or task.reviewed for task in own)
        yield from (
            "",
            task_table(run.tasks, has_branch=bool(run.branch), with_already_done=False, has_reviews=has_reviews),
        )
    yield from _rest_of_backlog(run)
    for task in run.tasks:
        yield from _what_went_wrong(task)
    if with_agents and run.agents:
        yield from ("", _agent_table(run))
    yield from _questions_and_refusals(run)
    yield from changed_check_notes(run.changed_checks)
    if run.deleted_tests:
        yield from ("", plain("Tests that were deleted:", "yellow"))
        yield from (f"  {test}" for test in run.deleted_tests)
    for failure in run.flaky_checks.values():
        yield from ("", plain("A check is flaky: it failed, and then passed on the same files.", "yellow"))
        yield "  " + _shortened(failure).replace("\n", "\n  ")
    if run.result:
        yield from ("", run.result)
    yield from ("", plain(_spending(run), "dim"))
    yield from unconfirmed_notes(run.unconfirmed)
    yield from _next_steps(run, landed)


def changed_check_notes(changed: Sequence[ChangedCheckResult]) -> Iterator[Text]:
    if changed:
        yield plain("\nThese tasks changed what is required. The check as it stood fails on their code:", "yellow")
    for each in changed:
        how = "the task asks for that" if each.verified else "not verified"
        yield plain(f"  {each.task}: {listing(each.files, 5)} ({how})")


def unconfirmed_notes(unconfirmed: Unconfirmed) -> Iterator[Text]:
    if unconfirmed.interrupted_usd:
        yield plain(f"Replies that broke off may have cost up to {money(unconfirmed.interrupted_usd)} more.", "dim")
    if unconfirmed.lost_calls:
        cost = f", which may have cost up to {money(unconfirmed.lost_usd)} more" if unconfirmed.lost_usd else ""
        yield plain(f"A crash lost {plural(unconfirmed.lost_calls, 'model call')}{cost}.", "dim")


def resume_command(run_id: str, cause: str | None, budget_usd: float | None) -> str:
    """What to type to go on with a stopped run. A budget is a total, so the same one would stop it again."""
    more = f" --budget {max(2 * budget_usd, 1):.10g}" if cause == "budget" and budget_usd else ""
    return with_store_flag(f"orchestrate resume {run_id}{more}")


def plan_report(run: RunResult) -> Iterator[RenderableType]:
    yield from plan_lines(run)
    yield from ("", "This was a dry run. To do the work, leave out --dry-run.")


def plan_lines(run: RunResult, *, in_full: bool = False) -> Iterator[RenderableType]:
    """Tasks by stage: each stage waits only for earlier ones, so its tasks can run side by side."""
    own = {task.id: task for task in run.tasks if not task.already_done}
    blockers = {task.id: [each for each in task.blocked_by if each in own] for task in own.values()}
    stage_of = depths(blockers)
    tasks = sorted((task for task in own.values() if task.status != "cancelled"), key=lambda task: stage_of[task.id])
    stages = [list(together) for _, together in groupby(tasks, lambda task: stage_of[task.id])]
    yield plain(f"Plan: {plural(len(tasks), 'task')} in {plural(len(stages), 'stage')}", "bold")
    for number, stage in enumerate(stages, 1):
        yield from ("", plain(f"Stage {number}", "dim"))
        for task in stage:
            after = f"  (after {listing(blockers[task.id])})" if blockers[task.id] else ""
            yield Text.assemble("  ", cell(task.id, "bold"), "  ", cell(task.subject), plain(after, "dim"))
            details = [task.description, task.files and f"Files: {', '.join(task.files)}"] if in_full else []
            for text in filter(None, [*details, task.verify and f"Check: {task.verify}"]):
                yield Padding.indent(plain(str(text), "dim"), 6)
    yield from _rest_of_backlog(run)
    if run.result:
        yield from ("", run.result, "", plain(_spending(run), "dim"))
    if run.estimate and tasks:
        yield from ("", *_estimate_lines(run.estimate, is_hard_limit=run.budget_usd is not None))


def _estimate_lines(estimate: Estimate, *, is_hard_limit: bool) -> Iterator[str]:
    if estimate.runs:
        low, high = money(estimate.low_usd), money(estimate.high_usd)
        basis = f"{plural(estimate.tasks, 'task')} of {plural(estimate.runs, 'earlier run')} here"
        basis += "" if estimate.is_same_model else " with another model"
        yield f"It may cost {f'about {low}' if low == high else f'{low} to {high}'}, going by {basis}, with reviews."
    else:
        yield "There is no estimate of the cost: no earlier run in this repository has a task with a known cost."
    if estimate.limit_usd is None:
        yield "There is no limit on spending (--budget)."
    else:
        may_stop = " It may stop there, unfinished." if (estimate.high_usd or 0) > estimate.limit_usd else ""
        yield f"The limit is {'' if is_hard_limit else 'about '}${estimate.limit_usd:,g} (--budget).{may_stop}"


def _rest_of_backlog(run: RunResult) -> Iterator[RenderableType]:
    parts = {"Already done": [task.id for task in run.tasks if task.already_done], "Left out": list(run.left_out)}
    if lines := [plain(f"{label} ({len(ids):,}): {listing(ids)}", "dim") for label, ids in parts.items() if ids]:
        yield ""
        yield from lines


def grid(*columns: Column) -> Table:
    return Table(*columns, box=None, show_header=any(column.header for column in columns), header_style="dim")


def task_table(
    tasks: Sequence[TaskResult], *, has_branch: bool, with_already_done: bool = True, has_reviews: bool = False
) -> Table:
    done = {task.id for task in tasks if task.status == "completed"}
    table = grid(
        Column(no_wrap=True, max_width=30), Column(no_wrap=True), Column(ratio=1), Column(style="dim", no_wrap=True)
    )
    table.expand = console().is_terminal  # So that a long subject gives way to the notes.
    for task in tasks:
        notes = []
        if task.already_done:
            if not with_already_done:
                continue
            notes.append("before this run")
        elif task.status == "completed":
            notes += [task.commit[:8] if task.commit else "no changes", "verified" if task.verified else "unverified"]
            notes += ["not reviewed"] if has_reviews and task.attempts and not task.reviewed else []
        elif task.dropped:
            notes.append("dropped")
        elif waits := [blocker for blocker in task.blocked_by if blocker not in done]:
            notes.append(f"waits for {listing(waits, 3)}")
        elif task.owner:
            notes.append(task.owner)
        if task.attempts > 1:
            notes.append(plural(task.attempts, "attempt"))
        label = task_label(task.status, has_branch=has_branch and not task.already_done)
        table.add_row(cell(task.id, "bold"), label, cell(task.subject), cell(", ".join(notes)))
    return table


def _agent_table(run: RunResult) -> Table:
    table = grid(Column(no_wrap=True), Column(no_wrap=True), Column(), Column(justify="right"))
    for agent in run.agents:
        name = Text.assemble(cell(agent.name, "bold"), (" on ", "dim") if agent.host else "", cell(agent.host, "dim"))
        table.add_row(name, state_label(agent.state), cell(agent.task), money(agent.cost_usd))
    return table


def _questions_and_refusals(run: RunResult) -> Iterator[RenderableType]:
    for question in run.questions:
        if question.block:
            yield ""
            yield from question_lines(question)
        else:
            yield from ("", plain(f"{question.agent} asks to use {question.tool}: {question.reason}", "magenta"))
            yield "  " + question.detail.replace("\n", "\n  ")
        how = with_store_flag(f"orchestrate approve {question.id}, or orchestrate deny {question.id}")
        yield plain(f"  To answer: {how}", "dim")
    if run.sandbox_refusals:
        yield ""
        yield from refusal_lines(run.sandbox_refusals)


def _what_went_wrong(task: TaskResult) -> Iterator[RenderableType]:
    if task.status != "completed" and (task.error or task.branch):
        yield from ("", Text.assemble(cell(f"Task {task.id}", "bold"), " ", state_label(task.status)))
        if task.error:
            yield "  " + _shortened(task.error).replace("\n", "\n  ")
        if task.branch:
            yield f"  Its work is kept on the branch {task.branch}"


def _shortened(text: str) -> str:
    lines = text.strip().split("\n")
    if len(lines) <= _ERROR_LINES:
        return "\n".join(lines)
    return "\n".join(
        [lines[0], f"[… {len(lines) - _ERROR_LINES} lines; --json has them …]", *lines[1 - _ERROR_LINES :]]
    )


def _spending(run: RunResult) -> str:
    usage = run.usage
    cached = f" ({usage.cache_read_input_tokens / usage.prompt_tokens:.0%} from cache)" if usage.prompt_tokens else ""
    time = f" · {duration(run.duration_ms / 1000)}" if run.duration_ms else ""
    reviews = f" ({money(run.review_cost_usd)} for reviews)" if run.review_cost_usd else ""
    tokens = f"{usage.prompt_tokens:,} tokens in{cached}, {usage.output_tokens:,} out"
    return f"{money(run.total_cost_usd)}{reviews} · {tokens}{time}"


def _next_steps(run: RunResult, landed: Sequence[TaskResult]) -> Iterator[RenderableType]:
    steps = []
    if run.pull_request_error:
        yield plain(f"The pull request failed. {run.pull_request_error}", "red")
        steps.append(("pr", "try again"))
    if run.pull_request:
        yield plain(f"Pull request: {run.pull_request}")
        steps.append(("pr --watch", "answer its CI and its reviews"))
    if any(task.commit for task in landed):
        steps += [("review", "go through it task by task"), ("diff", "see what changed")]
        steps += [("apply", "merge it into your branch")]
    if run.state != "completed":
        steps.append(("logs", "read what the agents did"))
    if run.tasks:
        steps.append(("report", "see where the time and money went"))
    commands = [(with_store_flag(f"orchestrate {command} {run.run_id}"), purpose) for command, purpose in steps]
    if run.state == "stopped":
        purpose = "go on, up to a higher total" if run.cause == "budget" and run.budget_usd else "go on"
        commands.append((resume_command(run.run_id, run.cause, run.budget_usd), purpose))
    width = max((len(typed) for typed, _ in commands), default=0)
    for number, (typed, purpose) in enumerate(commands):
        yield Text.assemble(
            "Next: " if number == 0 else "      ", (typed.ljust(width), "bold"), (f"  # {purpose}", "dim")
        )
