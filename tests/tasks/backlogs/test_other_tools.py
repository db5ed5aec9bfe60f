"""Kiro's lists, Backlog.md, repeated ids in Task Master, Beads' dotted ids and Dolt, and a batch that is an array."""

import json
import re
from textwrap import indent

import pytest

from orchestrate.batch.file import read_batch
from orchestrate.errors import UsageError
from orchestrate.tasks.backlogs.plan_file import read_plan
from orchestrate.tasks.backlogs.ticking import ChecklistFile
from tests.support.repos import git

SAVED = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
}
PARTS = """\
- [-] 2.1 Parse a recipe
  - _Requirements: 1.2_
- [ ]* 2.2 Scale a recipe
  - [ ] round to quarters
"""
KIRO = """\
# Implementation Plan
- [x] 1. Start the package
- [-] 2. Handle recipes
  - Keep grams as the unit
{parts}- [ ] 3. Print a shopping list
- [ ] 20. Publish
"""


@pytest.fixture(params=SAVED)
def save(request, tmp_path):
    def save(name, text):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(SAVED[request.param](text))
        return path

    return save


def graph(plan):
    return {task.id: "done" if task.already_done else " ".join(task.blocked_by) for task in plan.tasks}


@pytest.mark.parametrize("margin", ["", "  "])
def test_a_numbered_list_runs_in_order_and_a_parent_is_ticked_with_its_last_part(save, margin):
    path = save("tasks.md", KIRO.format(parts=indent(PARTS, margin)))
    plan = read_plan(path)
    assert graph(plan) == {"1": "done", "2.1": "1", "2.2": "2.1", "3": "2.2", "20": "3"}
    _, parse, scale, *_ = plan.tasks
    assert "Keep grams as the unit" in parse.description
    assert "Scale a recipe" not in parse.description

    file, expected = ChecklistFile(path.read_bytes()), path.read_bytes().replace(b"[-] 2.1", b"[x] 2.1")
    assert file.tick(parse.checkbox)
    assert bytes(file) == expected
    assert file.tick(scale.checkbox)
    for old, new in ((b"[ ]* 2.2", b"[x]* 2.2"), (b"[ ] round", b"[x] round"), (b"[-] 2.", b"[x] 2.")):
        expected = expected.replace(old, new)
    assert bytes(file) == expected


def test_a_list_in_a_legacy_encoding_is_read_and_ticked(tmp_path):
    (path := tmp_path / "tasks.md").write_bytes(
        data := "- [ ] 合計金額を表示する\n- [ ] エラーを直す\n".encode("cp932")
    )
    first, second = read_plan(path).tasks
    assert (first.subject, second.blocked_by) == ("合計金額を表示する", ())
    assert (file := ChecklistFile(data)).tick(first.checkbox)
    assert bytes(file) == data.replace(b"[ ]", b"[x]", 1)


def task_file(name, status="To Do", more=""):
    return (
        f"---\nid: {name}\ntitle: Pantry: fix #{name}\nstatus: {status}\nassignee: @cook\n{more}---\n"
        "## Description\nStock runs out unnoticed.\n## Acceptance Criteria\n<!-- AC:BEGIN -->\n"
        "- [ ] #1 Low stock is listed\n- [x] #2 Units are shown\n<!-- AC:END -->\n"
    )


def test_a_backlog_md_file_is_one_task(save):
    plan = read_plan(save("task-4 - Pantry.md", task_file("task-4", more="labels: [stock]\npriority: high\n")))
    (task,) = plan.tasks
    assert (task.id, task.subject, task.priority) == ("task-4", "Pantry: fix #task-4", 1)
    assert (task.metadata, plan.checklist) == ({"labels": ["stock"]}, None)
    assert all(each in task.description for each in ("runs out", "Low stock is listed", "Units are shown"))
    assert "AC:" not in task.description


def test_a_backlog_md_folder(save, tmp_path):
    for name, text in {
        "completed/task-1 - a.md": task_file("task-1", "Done"),
        "tasks/task-2 - b.md": task_file("TASK-2", more="dependencies:\n  - task-001\n"),
        "tasks/task-2.1 - c.md": task_file("task-2.1", "In Progress", "parent_task_id: task-2\n"),
        "tasks/task-2.10 - d.md": task_file("task-2.10", more="parent_task_id: task-2\n"),
        "tasks/task-3 - e.md": task_file("task-3", more="dependencies: [2.10]\n"),
        "tasks/task-10 - f.md": task_file("task-10", more="dependencies: ['task-2']\n"),
        "tasks/readme.md": "# Tasks\n",
        "drafts/draft-1 - g.md": task_file("draft-1"),
    }.items():
        save(f"backlog/{name}", text)
    for folder in ("backlog", "backlog/tasks"):
        assert list(graph(read_plan(tmp_path / folder)).items()) == [
            ("task-1", "done"),
            ("task-2.1", "task-1"),
            ("task-2.10", "task-1"),
            ("task-3", "task-2.10"),
            ("task-10", "task-2.1 task-2.10"),
        ]
    save("backlog/tasks/task-5 - h.md", task_file("task-5", more="dependencies: [task-1\n"))
    with pytest.raises(UsageError, match=r"task-5 - h.md: 'dependencies' cannot be read"):
        read_plan(tmp_path / "backlog")
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match="a folder with no tasks"):
        read_plan(tmp_path / "empty")


def test_task_masters_repeated_ids_are_all_tasks(save):
    def task(number, *dependencies, **more):
        return {"id": number, "title": "Cook", "status": "pending", "dependencies": dependencies, **more}

    tasks = [task(1, subtasks=[task(1), task(1), task(2, 1)]), task(2, 1), task(2), task(3, 2)]
    plan = read_plan(save("tasks.json", json.dumps({"tasks": tasks}, indent=1)))
    assert graph(plan) == {"1.1": "", "1.1~2": "", "1.2": "1.1 1.1~2", "2": "1.1 1.1~2 1.2", "2~2": "", "3": "2 2~2"}
    assert plan.notes == ("tasks.json: Repeated ids have been told apart: 1.1~2, 2~2.",)


def test_beads_dotted_ids_are_children_and_dolt_is_to_be_exported(save, tmp_path):
    kinds = {"k-1": "epic", "k-1.1": "task", "k-1.2": "epic", "k-1.2.1": "bug", "k-11": "task"}
    issues = [{"id": name, "title": name, "issue_type": kind} for name, kind in kinds.items()]
    issues.append({"id": "k-2", "title": "Last", "issue_type": "task", "dependencies": [{"depends_on_id": "k-1"}]})
    path = save(".beads/issues.jsonl", "".join(json.dumps(each) + "\n" for each in issues))
    assert graph(plan := read_plan(path)) == {"k-1.1": "", "k-1.2.1": "", "k-11": "", "k-2": "k-1.1 k-1.2.1"}
    assert plan.notes == ()

    (tmp_path / ".beads/embeddeddolt").mkdir()
    assert "may be out of date" in read_plan(path).notes[0]
    path.unlink()
    for named in (path, path.parent, path.with_name("embeddeddolt")):
        with pytest.raises(UsageError, match=r"bd export \| orchestrate run --plan -"):
            read_plan(named)


def test_a_batch_may_be_an_array(save, tmp_path):
    jobs = ['{"id": 1.10, "prompt": "Salt"}', '{"id": "b", "prompt": "Stir", "model": "haiku"}']
    read = read_batch(save("jobs.json", "[\n" + ",\n".join(jobs) + "\n]\n"), tmp_path)
    assert [job.id for job in read] == ["1.10", "b"]
    assert read == read_batch(save("jobs.jsonl", "\n".join(jobs)), tmp_path)
    for text, problem in (
        ("[]", "has no jobs"),
        (f"[{jobs[1]}, {jobs[1]}]", "job 2: the id 'b' is repeated from job 1"),
    ):
        with pytest.raises(UsageError, match=problem):
            read_batch(save("jobs.json", text), tmp_path)


@pytest.mark.slow
def test_a_run_ticks_all_of_a_numbered_list(user):
    (user.repo / "tasks.md").write_text(KIRO.format(parts=PARTS))
    git(user.repo, "add", "tasks.md")
    git(user.repo, "commit", "-m", "Plan")
    ran = user("run", "--plan", "tasks.md", "--json", code=0)
    assert re.findall(r"\[(.)\]", user.show(ran.json["branch"], "tasks.md")) == ["x"] * 7
