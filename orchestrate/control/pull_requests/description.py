"""The title and the body of a run's pull request."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from markdown_it import MarkdownIt

from orchestrate.analysis.results import RunResult, TaskResult
from orchestrate.forges.references import inert
from orchestrate.runs.record import RunRecord
from orchestrate.tasks.task import HELD
from orchestrate.text import decode_text, listing, one_line, plural
from orchestrate.worktrees.git import Git

_BEGIN, _END = "<!-- orchestrate: this part is rewritten -->", "<!-- orchestrate: end -->"
_OUR_PART = re.compile(f"{_BEGIN}.*{_END}", re.DOTALL)
_TEMPLATE_FOLDERS = (".forgejo/", ".gitea/", ".github/", "", "docs/")
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)
_SUMMARY_HEADING = re.compile(r"summary|descri|what|overview|^\W*(proposed )?changes", re.IGNORECASE)
# GitHub takes 65,536 characters in all.
_TEMPLATE_CHARACTERS = 15_000
_FACTS_CHARACTERS = 30_000
_TASKS_SHOWN = 100


def is_finished(run: RunResult) -> bool:
    """A task can be added or reopened after the run has completed."""
    return run.state == "completed" and not any(task.status in ("pending", *HELD) for task in run.tasks)


def title_of(record: RunRecord, run: RunResult) -> str:
    landed = [task.subject for task in run.tasks if task.commit and task.status == "completed"]
    subjects = landed or [f"Run {record.id}"]
    more = f", and {plural(len(subjects) - 1, 'more task')}" if subjects[1:] else ""
    return inert(one_line(record.prompt.strip().split("\n")[0]) if record.prompt else one_line(subjects[0], 80) + more)


def describe(record: RunRecord, run: RunResult, closed: Sequence[int]) -> str:
    """The part of the body that is ours. Its `Closes` lines are all that can close an issue."""
    facts = "\n\n".join(_facts(record, run))
    closes = "\n".join(f"Closes #{number}" for number in closed)
    return "\n\n".join(filter(None, [_BEGIN, closes, facts[:_FACTS_CHARACTERS], _END]))


def with_description(body: str, description: str) -> str:
    """`body` is the template, or what people have since made of it. All of that is kept."""
    if _OUR_PART.search(body):
        return _OUR_PART.sub(lambda _: description, body)
    lines, tokens = body.replace("\r\n", "\n").split("\n"), MarkdownIt().parse(body)
    headings = (
        opening.map[1]
        for opening, text in pairwise(tokens)
        if opening.type == "heading_open" and opening.map and _SUMMARY_HEADING.search(text.content)
    )
    line = next(headings, 0)
    return "\n\n".join(filter(None, ["\n".join(lines[:line]), description, "\n".join(lines[line:]).strip("\n")]))


async def read_template(git: Git, commit: str) -> str:
    """From a commit that no agent wrote."""
    listed = await git.run("ls-tree", "-z", "--full-tree", commit, "--", ".", *filter(None, _TEMPLATE_FOLDERS))
    entries = (entry.partition("\t") for entry in listed.fields)
    blobs = {path.lower(): facts.split()[2] for facts, _, path in entries if facts.startswith("100")}
    for path in (f"{folder}pull_request_template{end}" for folder in _TEMPLATE_FOLDERS for end in (".md", ".txt", "")):
        if path in blobs:
            text = decode_text((await git.run("cat-file", "blob", blobs[path])).stdout, errors="replace")
            return _FRONT_MATTER.sub("", text.replace("\r\n", "\n"))[:_TEMPLATE_CHARACTERS]
    return ""


def quotation(text: str, most: int = 4_000) -> str:
    """A code fence that the text leaves open ends with the quotation."""
    shortened = text.strip() if len(text) <= most else f"{text[:most]}…"
    return "\n".join(f"> {line}".rstrip() for line in inert(shortened).splitlines())


def _facts(record: RunRecord, run: RunResult) -> Iterator[str]:
    tasks = [task for task in run.tasks if not task.already_done]
    if record.prompt:
        yield "\n\n".join(["**Goal**", *(quotation(each, 2_000) for each in (record.prompt, *record.feedback[-4:]))])
    if run.state != "completed":
        yield f"**Not finished:** the run {'has failed' if run.state == 'failed' else f'is {run.state}'}."
    elif not is_finished(run):
        yield "**Not finished:** some tasks have yet to be done."
    yield f"**Verdict:** {_verdict(run)}"
    yield f"**Checks:** {_checks(record, tasks)}"
    if run.changed_checks:
        yield "**Changed checks.** The check, as it stood before, fails on these tasks' code:"
        yield "\n".join(
            f"- {_cell(each.task)}: {_cell(listing(each.files, 5))} "
            f"({'the task asks for that' if each.verified else 'not verified'})"
            for each in run.changed_checks[:_TASKS_SHOWN]
        )
    if run.deleted_tests:
        yield f"**Deleted tests:** {_cell(listing(run.deleted_tests), 2_000)}"
    cost = "unknown" if run.total_cost_usd is None else f"${run.total_cost_usd:,.2f}"
    yield f"**Cost:** {cost}. Written by coding agents, in run {run.run_id} of orchestrate."
    rows = (
        f"| {_cell(task.id, 40)} | {_cell(task.subject)} | {_outcome(task)} | {(task.commit or '')[:10]} |"
        for task in tasks[:_TASKS_SHOWN]
    )
    yield "\n".join(["| Task | Subject | Outcome | Commit |", "|---|---|---|---|", *rows])
    if tasks[_TASKS_SHOWN:]:
        yield f"And {plural(len(tasks) - _TASKS_SHOWN, 'more task')}."


def _verdict(run: RunResult) -> str:
    if run.verdict.met is None:
        return "none. No reviewer has judged this result against a goal."
    if run.verdict.met:
        return "a reviewing agent found the goal met."
    return "the goal is not met.\n\n" + "\n".join(f"- {_cell(gap, 500)}" for gap in run.verdict.gaps[:20])


def _checks(record: RunRecord, tasks: Sequence[TaskResult]) -> str:
    landed = [task for task in tasks if task.status == "completed" and task.commit]
    commands = dict.fromkeys(filter(None, [record.options.verify, *(task.verify for task in landed)]))
    if not commands:
        return "none were run, so this work is not verified."
    verified = f"{sum(task.verified for task in landed)} of {plural(len(landed), 'landed task')} verified"
    still_fails = " The run's check still fails." if record.tolerated_failure else ""
    return f"{listing(map(_code, commands))}; {verified}.{still_fails}"


def _outcome(task: TaskResult) -> str:
    if task.status != "completed":
        return task.status.replace("_", " ")
    if not task.commit:
        return "no change"
    return f"landed, {'verified' if task.verified else 'not verified'}{', reviewed' if task.reviewed else ''}"


def _cell(text: str, width: int = 120) -> str:
    return re.sub(r"[\\|*_`\[]", r"\\\g<0>", inert(one_line(text, width)))


def _code(text: str) -> str:
    text = inert(one_line(text, 200))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
