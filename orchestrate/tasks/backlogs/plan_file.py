"""Reading a plan file, whose content tells whether it is one of ours or another tool's backlog."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from orchestrate.errors import UsageError
from orchestrate.formats import json_lines, parse_spelled
from orchestrate.tasks.backlogs.backlog import Backlog
from orchestrate.tasks.backlogs.backlog_md import is_task_file, read_task_file, read_task_folder, tasks_folder_in
from orchestrate.tasks.backlogs.beads import about_staleness, is_issue, read_beads, refuse_database
from orchestrate.tasks.backlogs.checklist import is_checklist, read_checklist
from orchestrate.tasks.backlogs.resolution import resolve
from orchestrate.tasks.backlogs.task_master import read_task_master, tags_of
from orchestrate.tasks.limits import MAX_PLAN_BYTES, MAX_TASKS, precheck_task_count
from orchestrate.tasks.plan import Plan, check_acyclic, naming, plan_from
from orchestrate.text import MB, decode_user_text, read_user_file, well_formed

# A whole object on a line, and then another one or git's conflict marker. A title on top is an error later.
_JSON_LINES = re.compile(r'\s*+(?:[^{\[].*+\n\s*+)?\{[ \t]*+".*\}[ \t]*+\n\s*+\ufeff?(?:\{|[<=]{7})')
_CHECKLIST_SHAPE = "In Markdown, each task is a line like '- [ ] Add a test'."


def read_plan(path: Path, tag: str | None = None) -> Plan:
    """Every task comes back with an id and all its blockers. Any fault is a `UsageError` that names the file."""
    refuse_database(path)
    if path.is_dir():
        return _imported(path, tag, partial(read_task_folder, tasks_folder_in(path)))
    plan = _parse(read_user_file(path, max_bytes=MAX_PLAN_BYTES), path, tag)
    plan = replace(plan, notes=(*plan.notes, *about_staleness(path)))
    is_from_checklist = any(task.checkbox for task in plan.tasks)
    return replace(plan, checklist=well_formed(str(path))) if is_from_checklist else plan


def read_piped_plan(stream: BinaryIO, tag: str | None) -> Plan:
    if len(data := stream.read(MAX_PLAN_BYTES + 1)) > MAX_PLAN_BYTES:
        raise UsageError(f"The plan on stdin is larger than the limit of {MAX_PLAN_BYTES // MB} MB. Split it.")
    if not (text := decode_user_text(data, "stdin")).strip():
        raise UsageError("--plan - reads the plan from stdin, which is empty. Try: orchestrate run --plan - < FILE")
    return _parse(text, Path("stdin"), tag)


def _parse(text: str, path: Path, tag: str | None) -> Plan:
    if _JSON_LINES.match(text):
        lines = json_lines(text, str(path), most=MAX_TASKS, noun="issues")
        return _imported(path, tag, partial(read_beads, [(f"line {number}", each) for number, each in lines]))
    if is_task_file(text):
        return _imported(path, tag, partial(read_task_file, text))
    if is_checklist(text):
        return _imported(path, tag, partial(read_checklist, text))
    with naming(path):
        precheck_task_count(text)
    try:
        return _from_data(parse_spelled(text, path, max_bytes=MAX_PLAN_BYTES), path, tag)
    except UsageError as error:
        if path.suffix.lower() in (".md", ".markdown") and not text.lstrip().startswith("{"):
            raise UsageError(f"{path} has no checklist. {_CHECKLIST_SHAPE}\nNor is it a plan: {error}") from error
        raise


def _from_data(data: object, path: Path, tag: str | None) -> Plan:
    if tags := tags_of(data):
        return _imported(path, None, partial(read_task_master, tags, tag))
    records = data if isinstance(data, list) else [data]
    if records and is_issue(records[0]):
        return _imported(path, tag, partial(read_beads, ((f"entry {n}", each) for n, each in enumerate(records, 1))))
    _refuse_tag(path, tag)
    return plan_from(data, str(path))


def _imported(path: Path, unused_tag: str | None, read: Callable[[], Backlog]) -> Plan:
    _refuse_tag(path, unused_tag)
    with naming(path):
        tasks, left_out, notes = resolve(read())
        if not tasks:
            raise UsageError(" ".join(["the backlog has no task that can be done.", *notes]))
        check_acyclic(tasks)
    return Plan(tasks, left_out=left_out, notes=tuple(f"{path.name}: {note}" for note in notes))


def _refuse_tag(path: Path, tag: str | None) -> None:
    if tag is not None:
        raise UsageError(f"{path} is not a file of Task Master's, so it has no tags. Leave out --tag.")
