"""Asking the person at the terminal, before a swarm's work starts, about its check and about the lead's plan."""

import re
from functools import partial

from orchestrate.analysis.results import Observer
from orchestrate.cli.foreground.asking import asking, read_line
from orchestrate.cli.foreground.progress import Progress
from orchestrate.cli.output.reports import plan_lines
from orchestrate.cli.output.terminal import plain, show
from orchestrate.runs.store import RunStore
from orchestrate.runtime.lifecycle.plan_approval import GoAhead, PlanAnswer
from orchestrate.worktrees.manifests import Checks

_YES = re.compile(r"(y|yes|yeah|yep|ok|okay|go|go ahead|start)([ ,]+please)?[.!]?", re.IGNORECASE)
_NO = re.compile(r"(n|no|q|quit|stop|exit|cancel)[.!]?", re.IGNORECASE)
_DETAILS = ("d", "details")
_EMPTY_ANSWERS = 3


def at_terminal(progress: Progress) -> GoAhead:
    return GoAhead(partial(_offer_checks, progress), partial(_ask_about_plan, progress))


async def _offer_checks(progress: Progress, checks: Checks) -> bool:
    with asking(progress):
        show(
            plain("With no --verify, work lands unchecked. This repository seems to have a check:", "bold"),
            plain(f"  {checks.as_options}", "cyan"),
            stderr=True,
        )
        return bool(_YES.fullmatch(await _answer(progress, "Use it? [y]es, or [n]o to go on without: ")))


async def _ask_about_plan(progress: Progress, store: RunStore) -> PlanAnswer:
    plan = await Observer(store).run_result()
    with asking(progress):
        show("", *plan_lines(plan), "", stderr=True)
        question = "Start? [y]es, [n]o, [d]etails, or type what to change: "
        while (typed := await _answer(progress, question)).lower() in _DETAILS:
            show("", *plan_lines(plan, in_full=True), "", stderr=True)
    if _YES.fullmatch(typed):
        return PlanAnswer(starts=True)
    return PlanAnswer(starts=False, changes="" if _NO.fullmatch(typed) else typed)


async def _answer(progress: Progress, question: str) -> str:
    """A stray Enter decides nothing, but several in a row are a no."""
    for _ in range(_EMPTY_ANSWERS):
        if typed := await read_line(progress, question):
            return typed
    return ""
