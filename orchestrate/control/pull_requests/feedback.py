"""Failed CI jobs and writers' comments as tasks, and the answers that they get."""

import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from orchestrate.agents.framing import quoted
from orchestrate.control.pull_requests.description import quotation
from orchestrate.control.pull_requests.outside_text import IS_QUOTED, quoted_markdown
from orchestrate.forges.forge import Comment, Forge, Job, Place
from orchestrate.forges.references import inert, inert_message
from orchestrate.runs.record import Request
from orchestrate.tasks.backlogs.backlog import paragraphs
from orchestrate.tasks.task import Task, TaskSpec
from orchestrate.text import listing, one_line, printable, without_colours

_OURS = "<!-- orchestrate: answer "
"""How our own comments begin. Their author says nothing, since the token may be a reviewer's."""
_LOG_LINES = 150
_LOG_CHARACTERS = 12_000
_LOGS_PER_TASK = 3
_HUNK_LINES = 30
_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
_REPORT = "Your final report is posted as the answer, so write it for the pull request's readers."
_NO_CHANGE = "change nothing, and complete the task with TaskUpdate."


class Feedback(NamedTuple):
    task: TaskSpec
    """Its id follows from its source, so it is never added twice."""
    request: Request


async def read_comments(forge: Forge, number: int) -> list[Comment]:
    return [*await forge.review_comments(number), *await forge.comments(number)]


async def from_comments(
    forge: Forge, comments: Sequence[Comment], known: Collection[str]
) -> tuple[list[Feedback], list[Comment]]:
    """Also returns the new comments that were passed over, since their authors have no write access."""
    new = [each for each in comments if each.id not in known and not each.is_settled and not _is_ours(each)]
    new = [each for each in new if quoted_markdown(each.text)]
    authors = {each.author for comment in new for each in (comment, *_before(comment, comments))}
    writers = {author for author in sorted(authors) if await forge.can_write(author)}
    found = [
        _from_comment(comment, [each for each in _before(comment, comments) if each.author in writers])
        for comment in new
        if comment.author in writers
    ]
    return found, [comment for comment in new if comment.author not in writers]


async def from_ci(forge: Forge, commit: str, known: Collection[str]) -> list[Feedback]:
    """The jobs of one matrix, such as `test (3.11)` and `test (3.12)`, mostly need one fix, and share a task."""
    matrices: dict[str, list[Job]] = defaultdict(list)
    for job in await forge.failed_jobs(commit):
        if _source(job, commit) not in known:
            matrices[job.name.partition(" (")[0]].append(job)
    return [await _from_jobs(forge, jobs, commit) for jobs in matrices.values()]


def answer(request: Request, task: Task) -> str:
    if task.status != "completed":
        outcome = "this was called off." if task.status == "cancelled" else "no fix could be landed. It needs a person."
        return f"{_OURS}{request.mark} -->\n{request.about}: {outcome}"
    outcome = f"changed in {task.commit[:10]}." if task.commit else "nothing was changed."
    return paragraphs(f"{_OURS}{request.mark} -->\n{request.about}: {outcome}", quotation(task.result or ""))


def has_answer(request: Request, comments: Sequence[Comment]) -> bool:
    return any(request.mark in each.text for each in comments)


def _is_ours(comment: Comment) -> bool:
    return comment.text.startswith(_OURS)


def _writer_of(comment: Comment) -> str:
    return "this run" if _is_ours(comment) else comment.author


def _before(comment: Comment, comments: Sequence[Comment]) -> list[Comment]:
    thread = [each for each in comments if each.place and comment.place and each.place.thread == comment.place.thread]
    return thread[: thread.index(comment)] if thread else []


def _from_comment(comment: Comment, earlier: Sequence[Comment]) -> Feedback:
    place = comment.place
    where = _where(place) if place else "the pull request"
    hunk = "\n".join(place.hunk.splitlines()[-_HUNK_LINES:])[-_LOG_CHARACTERS:] if place else ""
    description = paragraphs(
        f"{comment.author}, who has write access, commented on {where}. {IS_QUOTED}",
        quoted_markdown(comment.text),
        hunk and f"The diff as they saw it. The file may have changed since.\n{quoted(printable(hunk))}",
        *(f"Earlier in that thread, {_writer_of(each)} wrote:\n{quoted_markdown(each.text)}" for each in earlier[-5:]),
        f"Make the change that it asks for. If it asks a question, or needs no change, {_NO_CHANGE} {_REPORT}",
    )
    task = TaskSpec(
        id=comment.id,
        subject=inert_message(f"Address {comment.author}'s comment on {where}"),
        description=description,
        files=(place.path,) if place else (),
        metadata={"url": comment.url},
    )
    about = f"On [{inert(comment.author)}'s comment]({comment.url})"
    return Feedback(task, Request(sources=(comment.id,), about=about, place=place, mark=secrets.token_hex(8)))


def _where(place: Place) -> str:
    path, first, last = printable(one_line(place.path, 300)), place.first_line, place.last_line
    if not last:
        return path
    lines = f"line {last}" if first == last else f"lines {first} to {last}"
    return f"{path}, {lines}{' of the old version' if place.is_removed else ''}"


async def _from_jobs(forge: Forge, jobs: Sequence[Job], commit: str) -> Feedback:
    names = printable(one_line(listing([job.name for job in jobs], 3), 150))
    outputs = []
    for job in jobs[:_LOGS_PER_TASK]:
        log = _end_of(await forge.end_of_log(job, commit)) or "[The forge has no log of this job.]"
        outputs.append(quoted(printable(paragraphs(f"{job.name} {job.url}", job.summary[:4_000], log))))
    description = paragraphs(
        f"CI failed on commit {commit[:10]} of the pull request. Here is the end of its output. {IS_QUOTED}",
        *outputs,
        "Find the cause and fix it, without weakening a test or CI. If it is already fixed, or lies outside the code, "
        f"as with an outage, {_NO_CHANGE} {_REPORT}",
    )
    sources = tuple(_source(job, commit) for job in jobs)
    task = TaskSpec(
        id=sources[0], subject=inert_message(f"Fix CI: {names}"), description=description, metadata={"url": jobs[0].url}
    )
    about = f"On the failure of {inert(names)} at {commit[:10]}"
    return Feedback(task, Request(sources=sources, about=about, mark=secrets.token_hex(8)))


def _source(job: Job, commit: str) -> str:
    return f"ci-{hashlib.sha256(f'{commit} {job.name}'.encode()).hexdigest()[:8]}"


def _end_of(log: str) -> str:
    """What follows the last error in a log of Actions is only the clean-up."""
    lines = _TIMESTAMP.sub("", without_colours(log)).splitlines()
    end = max((number for number, line in enumerate(lines, 1) if line.startswith("##[error]")), default=len(lines))
    return "\n".join(lines[:end][-_LOG_LINES:])[-_LOG_CHARACTERS:]
