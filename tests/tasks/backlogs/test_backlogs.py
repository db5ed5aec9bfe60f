import json
import re
from pathlib import Path

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import orchestrate
from orchestrate.errors import UsageError
from orchestrate.tasks import planning
from orchestrate.tasks.backlogs.plan_file import read_plan
from orchestrate.tasks.state import BoardState

SPEC_KIT = """\
---
description: "Tasks for the garden planner"
---
# Tasks: garden planner

**Input**: Design documents from `/specs/002-garden/`

- **[P]**: may run beside its neighbours
<!--
- [ ] T900 Hidden in a comment
-->

## Phase 1: Soil

**Goal**: Beds can be stored.

- [X] T001 Make the package
- [ ] T002 [P] Add Bed in `garden/bed.py`
- [ ] **T003** [P] Add Seed in garden/seed.py (depends on T002, T404)
- [ ] T004: Store beds
  and seeds
  - [ ] one table each
- [x] T005 Choose a licence
- [-] T006 Print labels

## Phase 2: Sowing

### Commands

1. [ ] T007 [US1] Add `sow`, which requires T009
2. [ ] T008 [P] [US1] Add `water`
3. [ ] T009 [P] [US2] Add `weed`
4. [ ] T009 Tidy up (depends on T002-T004)

```
- [ ] T901 An example
```

## Validation Checklist

- [ ] Every task names its file
"""


def issue(name, *, kind="task", status="open", parent=None, blocked_by="", **fields):
    edges = [(each, "blocks") for each in blocked_by.split()] + ([(parent, "parent-child")] if parent else [])
    dependencies = [{"issue_id": name, "depends_on_id": other, "type": relation} for other, relation in edges]
    return {"id": name, "title": name, "issue_type": kind, "status": status, "dependencies": dependencies} | fields


def beads(*issues):
    return "".join(json.dumps(each) + "\n" for each in issues)


def master(number, *dependencies, status="pending", **fields):
    return {"id": number, "title": f"Do {number}", "status": status, "dependencies": dependencies} | fields


BEADS = beads(
    {"_type": "memory", "key": "style", "value": "tabs"},
    issue("old", status="closed", blocked_by="older"),
    issue("older", status="closed", blocked_by="old"),
    issue("base", priority=0, design="Keep it flat", assignee="Ann Smith", blocked_by="old"),
    issue("epic", kind="epic", description="Café menus", blocked_by="base epic.1"),
    issue("epic.1", status="in_progress", parent="epic", blocked_by="epic"),
    issue("inner", kind="epic", parent="epic"),
    issue("a/b ü", status="hooked", parent="inner"),
    issue("last", status="blocked", blocked_by="epic gone external:x:y"),
    issue("free", dependencies=[{"depends_on_id": "last", "type": "discovered-from"}], updated_at="2026-02-01"),
    issue("free", status="closed", updated_at="2026-01-01"),
    issue("gone", status="tombstone"),
    issue("note", kind="message"),
    issue("later", kind="epic", status="deferred"),
    issue("later.1", parent="later"),
    issue("then", blocked_by="later.1"),
    issue("stuck", status="blocked"),
    issue("odd", status="Needs Triage"),
    issue("empty", kind="epic"),
)
TASKS = [
    master(1, status="done", subtasks=[master(1)]),
    master(2, 1, details="Café rows", priority="high", subtasks=[master(1, 2), master("2.2"), master(3, "2.1", 5)]),
    master("3", "2", testStrategy=["empty", "full"]),
    master(4, status="deferred"),
    master(5, 6),
    master(6, status="cancelled"),
    master(7, 4),
]
TASK_MASTER = json.dumps({"trial": {"tasks": [master(9)]}, "master": {"tasks": TASKS, "metadata": {}}}, indent=2)


@pytest.fixture
def read(tmp_path):
    def read(text, tag=None, name="backlog", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_plan(tmp_path / name, tag)

    return read


def graph(plan):
    return {task.id: "done" if task.already_done else " ".join(task.blocked_by) for task in plan.tasks}


def test_a_spec_kit_file(read):
    plan = read(SPEC_KIT)
    assert graph(plan) == {
        "T001": "done",
        "T002": "T001",
        "T003": "T001 T002",
        "T004": "T002 T003",
        "T005": "done",
        "T007": "T008 T009",
        "T008": "T005 T004",
        "T009": "T005 T004",
        "T009~2": "T007 T002 T003 T004",
    }
    assert list(plan.left_out) == ["T006", "11"]
    assert all(words in " ".join(plan.notes) for words in ("line 10, line 36", "T003 on T404", "marked [-]", "T009~2"))
    _, bed, seed, store, _, sow, *_ = plan.tasks
    assert (bed.files, seed.files, sow.metadata) == (("garden/bed.py",), ("garden/seed.py",), {"story": "US1"})
    assert store.subject == "Store beds and seeds"
    assert all(words in store.description for words in ("one table each", "Beds can be stored", "002-garden"))
    assert "Beds can be stored" not in sow.description


def test_the_documented_checklist(read):
    page = (Path(__file__).parents[3] / "docs/guides/plans.md").read_text()
    plan = read(re.search(r"```markdown\n(.*?)```", page, re.DOTALL)[1])
    assert list(graph(plan).values()) == ["done", "T001", "T001", "T002 T003", "T004 T002"]


def test_a_plain_checklist(read):
    plan = read(
        "Tasks:\n\n    - [ ] S3 uploads\n    - [] UTF-8 names, after 1.5 seconds\n\n"
        "Then\n---\n    - Later:\n      + [ ] c\n\n[ ] d"
    )
    assert graph(plan) == {"1": "", "2": "", "3": "1 2"}
    assert plan.tasks[0].subject == "S3 uploads"
    assert "line 11" in plan.notes[0]
    assert graph(read("- [ ] 1.1 a\n- [ ] 1.2. b\n  Depends on: 1.1")) == {"1.1": "", "1.2": "1.1"}


def test_boxes_that_were_typed_in_haste_or_struck_out(read):
    plan = read(
        "-[ ] T1 a\n-[ ] T2 b\n- [ ]T3 c\n- [ x] T4 d\n- [ ] ~~T5 e~~\n- [ ] T6 ~~f~~\n- [ ] T7 ~~g~~ h\n- [x](url)"
    )
    assert graph(plan) == {"T1": "", "T2": "", "T3": "", "T4": "done", "T7": ""}
    assert plan.left_out == {"T5": "struck out", "T6": "struck out"}


def test_checkboxes_in_a_description_are_no_checklist(read):
    for text in (
        "- subject: a\n  description: |\n    - [ ] b",
        '[[tasks]]\nsubject = "a"\ndescription = """\n- [ ] b"""',
    ):
        assert [(task.subject, task.description) for task in read(text).tasks] == [("a", "- [ ] b")]
    with pytest.raises(UsageError, match="invalid YAML"):
        read("- subject: a: b\n  description: |\n    - [ ] b")


def test_beads(read):
    plan = read(BEADS)
    assert graph(plan) == {
        "old": "done",
        "older": "done",
        "base": "old",
        "epic.1": "base",
        "a/b ü": "base",
        "last": "epic.1 a/b ü",
        "free": "",
    }
    assert list(plan.left_out) == ["gone", "note", "later", "later.1", "then", "stuck", "odd", "empty"]
    assert all(words in " ".join(plan.notes) for words in ("last on external:x:y", "'needs triage'): odd", "1 line"))
    base, part = plan.tasks[2], plan.tasks[4]
    assert (base.priority, base.assignee, base.description) == (2, None, "Design:\nKeep it flat")
    assert "Café menus" in part.description
    assert "sooner" in read(beads(issue("a", dependencies=[{"depends_on_id": "b", "type": "waits-for"}]))).notes[0]
    misspelt = read(beads(issue("a"), issue("b", dependencies=[{"depends_on_id": "a", "type": "bloks"}])))
    assert misspelt.notes[0].endswith("'bloks' is not known, so it does not block b. Did you mean 'blocks'?")
    assert "edge type" not in " ".join(plan.notes)
    assert graph(read(beads(issue("a")))) == graph(read(json.dumps([issue("a")], indent=1))) == {"a": ""}


def test_task_master(read):
    plan = read(TASK_MASTER)
    assert graph(plan) == {
        "1.1": "done",
        "2.1": "2.2 1.1",
        "2.2": "1.1",
        "2.3": "2.1 5 1.1",
        "3": "2.1 2.2 2.3",
        "5": "",
    }
    assert list(plan.left_out) == ["4", "6", "7"]
    assert "trial" in plan.notes[0]
    assert (plan.tasks[1].priority, "Café rows" in plan.tasks[1].description) == (1, True)
    assert plan.tasks[4].description == "How to test it:\n- empty\n- full"
    assert read(json.dumps({"meta": {}, "tasks": TASKS})).tasks == plan.tasks
    assert read(re.sub(r"(?m)(?<= )(\d)(?=,?$)", r"\1.0", TASK_MASTER)).tasks == plan.tasks
    assert graph(read(TASK_MASTER, "Trial")) == {"9": ""}


@pytest.mark.parametrize("text", [SPEC_KIT, BEADS, TASK_MASTER], ids=["checklist", "beads", "task master"])
def test_neither_the_name_nor_the_way_of_saving_matters(read, text):
    tasks = read(text).tasks
    for name, encoding in (("a.json", "utf-8-sig"), ("a.md", "utf-16"), ("a.yaml", "cp1252")):
        assert read(f"\n\n{text}\n".replace("\n", "\r\n"), None, name, encoding).tasks == tasks
    shouted = re.sub(
        r'"(title|status|dependencies|tasks|closed|done|blocks|epic(?=", "status))"', lambda m: m[0].upper(), text
    )
    assert graph(read(shouted.replace("[P]", "[p]"))) == graph(read(text))


@pytest.mark.parametrize(
    ("text", "tag", "message"),
    [
        ("- [ ] T1 a (after T2)\n- [ ] T2 b (after T1)", None, "cycle: T1 -> T2 -> T1"),
        (beads(issue("a", blocked_by="b"), issue("b", blocked_by="a")), None, "cycle: a -> b -> a"),
        (beads(issue("a", parent="b"), issue("b", parent="a")), None, "'a' is its own parent"),
        (beads(issue("a"), {"id": "b"}), None, "line 2, read as an issue of Beads: 'title' is missing"),
        (beads(issue("a")) + "<<<<<<< HEAD\n", None, "line 2: .*Resolve git's conflict"),
        ("My issues\n\n" + BEADS, None, "line 1: invalid JSON"),
        (beads(issue("a\nb")), None, "cannot be a task id"),
        (beads(issue("a", status="deferred")), None, "no task that can be done.*'deferred'"),
        (json.dumps({"a": {"tasks": TASKS}, "b": {"tasks": TASKS}}), None, "no tag 'master'. Give --tag one of: a, b"),
        (TASK_MASTER, "trail", "Did you mean 'trial'?"),
        (SPEC_KIT, "trial", "Leave out --tag"),
        ("# Plans\n\nNone yet.", None, "has no checklist"),
        ("".join(f"{'  ' * level}- [ ] a\n" for level in range(65)), None, "limit of 64 levels"),
        (beads(*(issue(str(n), parent=str(n + 1)) for n in range(66))), None, "limit of 64 levels"),
        ("- [ ] a\n" * 100_001, None, "limit of 100,000"),
        (beads(issue("a")) + "{}\n" * 100_000, None, "limit of 100,000"),
        (("# Phase\n" + "- [ ] a\n" * 1001) * 2, None, "limit of 1,000,000"),
        (f"## A\n{'a' * 100_000}\n\n" + "- [ ] a\n" * 400, None, "limit of 32 MB"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_faults_name_the_file_and_the_cause(read, text, tag, message):
    with pytest.raises(UsageError, match=rf"a\.md.*{message}"):
        read(text, tag, "a.md")


def test_long_chains(read):
    chain = [issue(f"n{n}", blocked_by=f"n{n + 1}") for n in range(2000)]
    assert len(read(beads(*chain)).tasks) == 2000
    assert len(read(beads(*chain, issue("n2000", status="deferred"), issue("x"))).left_out) == 2001


NAMES = st.sampled_from(["1", "2", "3", "1.1", 1, 2.1, "", None, [], {}])
STATUSES = st.sampled_from(["open", "open", "done", "blocked", "deferred", "cancelled", 7, None])
EDGES = st.fixed_dictionaries({"depends_on_id": NAMES, "type": st.sampled_from(["blocks", "parent-child", []])})
ISSUES = st.lists(
    st.builds(
        issue,
        st.sampled_from("123"),
        kind=st.sampled_from(["task", "task", "epic", "gate"]),
        status=STATUSES,
        dependencies=st.lists(EDGES, max_size=2) | NAMES,
    ),
    max_size=4,
)
SUBTASKS = st.lists(st.builds(master, NAMES, NAMES, status=STATUSES) | NAMES, max_size=2)
MASTERS = st.lists(st.builds(master, NAMES, NAMES, status=STATUSES, subtasks=SUBTASKS), max_size=3)
MARKDOWN = [
    "\n- [ ] ",
    "\n- [x] ",
    "\n- [~] ",
    "\n",
    "  ",
    "T1 ",
    "T2",
    "[P] ",
    "after ",
    "-",
    "## ",
    "```",
    "> ",
    "\0",
]


@settings(max_examples=150)
@given(
    junk=ISSUES.map(lambda issues: beads(*issues))
    | MASTERS.map(lambda tasks: json.dumps({"tasks": tasks}))
    | st.lists(st.sampled_from(MARKDOWN), min_size=4, max_size=20).map("".join)
)
def test_junk_gives_tasks_that_the_board_takes_or_a_usage_error(read, junk):
    try:
        plan = read(junk)
    except UsageError:
        return
    added = planning.add(BoardState(), plan.tasks).tasks
    assert added
    assert all(task.subject and task.id not in plan.left_out for task in added)


@pytest.mark.slow
def test_a_run_does_only_what_is_open(user, monkeypatch):
    text = "- [x] T1 Dig\n- [ ] T2 Sow, after T1\n- [~] T3 Prune\n"
    (path := Path.home() / "todo.md").write_text(text)
    ran = user("run", "--plan", path, "--verify", "true", code=0)
    assert all(words in ran.out for words in ("1 of 1 task landed", "Already done (1): T1", "Left out (1): T3"))
    status = user("status", "--json")
    facts = [(t["status"], t["already_done"], t["verified"], bool(t["commit"])) for t in status.json["tasks"]]
    assert facts == [("completed", True, False, False), ("completed", False, True, True)]
    assert "T1 (Dig): (done before this run)" in user.requests(task="T2")[0].text
    assert not user.requests(task="T1")
    user("report", "--out", page := Path.home() / "report.html", code=0)
    assert "Dig" not in page.read_text()
    assert path.read_text() == text

    path.write_text("- [x] T1 Dig\n")
    assert "No task is left" in user("run", "--plan", path, code=0).err

    monkeypatch.delenv("ANTHROPIC_API_KEY")
    path.write_text(TASK_MASTER)
    ran = user("run", "--plan", path, "--dry-run", "--json", code=0)
    assert (ran.tasks["3"]["blockedBy"], ran.json["left_out"]["4"]) == (["2.1", "2.2", "2.3"], "status 'deferred'")
    assert "Left out (status 'deferred'): 4." in ran.err
    assert "1 task in 1 stage" in user("run", "--plan", path, "--dry-run", "--tag", "trial", code=0).out
    assert "--tag picks" in user("run", "Go", "--tag", "trial", code=2).err

    async def through_python():
        async with orchestrate.open_run(plan=path, tag="trial", dry_run=True) as run:
            return await run.result()

    assert [task.id for task in trio.run(through_python).tasks] == ["9"]
