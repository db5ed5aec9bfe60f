import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrate.errors import UsageError
from orchestrate.tasks.backlogs.plan_file import read_plan
from orchestrate.tasks.limits import MAX_PLAN_BYTES, MAX_TASKS, precheck_task_count
from orchestrate.tasks.plan import Plan
from orchestrate.tasks.task import TaskSpec


@pytest.fixture
def read(tmp_path):
    def read(text, kind="yaml"):
        (path := tmp_path / f"plan.{kind}").write_text(text, encoding="utf-8")
        return read_plan(path)

    return read


def graph(plan):
    return {task.id: list(task.blocked_by) for task in plan.tasks}


def test_every_key(read):
    plan = read("""
        verify: true
        setup: make deps
        tasks:
          - First
          - id: api
            subject: Serve invoices
            description: "  GET /invoices\\n"
            blockedBy: [1]
            files: [api/, 1.10]
            verify: pytest -q
            agent: reviewer
            model: opus
            owner: ann
            priority: 3
            activeForm: Serving invoices
            metadata: {Due: 2024-01-02, cost: 1.50, urgent: true}
    """)
    api = TaskSpec(
        id="api",
        subject="Serve invoices",
        description="  GET /invoices\n",
        blocked_by=("1",),
        files=("api/", "1.10"),
        verify="pytest -q",
        agent="reviewer",
        model="opus",
        assignee="ann",
        priority=3,
        active_form="Serving invoices",
        metadata={"Due": "2024-01-02", "cost": 1.5, "urgent": True},
    )
    assert plan == Plan((TaskSpec(id="1", subject="First"), api), verify="true", setup="make deps")


def test_the_documented_example(read):
    page = (Path(__file__).parents[2] / "docs/guides/plans.md").read_text()
    assert graph(read(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])) == {"model": [], "api": ["model"], "3": []}


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        *[("yaml", text) for text in ("1.10", "007", "no", "True", "0x1F", "1e3", "1_000", "12:30", "2024-01-02")],
        *[("json", text) for text in ("1.10", "7", "1E3", "-0", "12345678901234567890123")],
        *[("toml", text) for text in ("1.10", "7", "2024-01-02")],
    ],
)
def test_ids_stay_as_written(read, kind, written):
    template = {
        "yaml": "- id: ID\n  subject: a\n- subject: b\n  blockedBy: [ID]",
        "json": '[{"id": ID, "subject": "a"}, {"subject": "b", "blockedBy": [ID]}]',
        "toml": 'tasks = [{id = ID, subject = "a"}, {subject = "b", blockedBy = [ID]}]',
    }[kind]
    assert graph(read(template.replace("ID", written), kind)) == {written: [], "2": [written]}


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("[a, {id: x, subject: b}, c]", "1 x 3"),
        ("[a, {id: 1, subject: b}]", "2 1"),
        ("[a, b, {id: 1, subject: c}]", "3 2 1"),
        ("[a, b, {id: 2, subject: c}, {id: 1, subject: d}, {id: 3, subject: e}]", "4 5 2 1 3"),
    ],
)
def test_tasks_without_ids_are_numbered(read, text, ids):
    assert [task.id for task in read(text).tasks] == ids.split()


def test_blocks_is_folded_into_the_other_task(read):
    plan = read("[{subject: a, blocks: [2, 3]}, {subject: b, blocks: 3}, {subject: c, blockedBy: [2, 2]}]")
    assert graph(plan) == {"1": [], "2": ["1"], "3": ["2", "1"]}


@pytest.mark.parametrize("key", ["blockedBy", "BLOCKEDBY", "blocked_by", "Blocked-By"])
def test_key_spellings(read, key):
    assert graph(read(f"TASKS: [a, {{Subject: b, {key}: 1}}]")) == {"1": [], "2": ["1"]}


def test_single_values_and_nulls(read):
    plan = read(
        "verify:\nsetup: ''\ntasks: {id: ~, subject: a, files: x.py, blockedBy: [null], owner: '', metadata: ~}"
    )
    assert plan == Plan((TaskSpec(id="1", subject="a", files=("x.py",)),))


@pytest.mark.parametrize(("written", "priority"), [("High", 1), ("medium", 0), ("low", -1), ("'-7'", -7), ("2.0", 2)])
def test_priorities(read, written, priority):
    assert read(f"- {{subject: a, priority: {written}}}").tasks[0].priority == priority


def test_tasks_share_values_through_merge_keys(read):
    plan = read("- {<<: &shared {model: opus, verify: true}, subject: a}\n- {<<: *shared, subject: b, model: haiku}")
    assert [(task.model, task.verify) for task in plan.tasks] == [("opus", "true"), ("haiku", "true")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no tasks"),
        ("tasks: []", "no tasks"),
        ("Just a sentence", "a list of tasks"),
        ("taks: [a]", "unknown key 'taks'. Did you mean 'tasks'?"),
        ("- {id: x, subject: a, blokedBy: ~}", "task 1 ('x'): unknown key 'blokedBy'. Did you mean 'blockedBy'?"),
        ("- {title: a}", "unknown key 'title'. Did you mean 'subject'?"),
        ("- {subject: a, depends_on: b}", "Did you mean 'blockedBy'?"),
        ("- {zzz: a}", "unknown key 'zzz'. A task takes id, subject"),
        ("- Fix the bug: now", "put the text in quotes"),
        ("- subject:a", "space after the colon"),
        ("- {subject: a, blockedBy: [], blocked_by: []}", "'blockedBy' and 'blocked_by' are the same key"),
        ("- {id: x}", "task 1 ('x'): 'subject' is missing"),
        ("[a, ' ']", "task 2: 'subject' is missing or blank"),
        ("- [a]", "task 1: bad 'subject': expected text, found a list"),
        ("- {subject: a, files: [{b: c}]}", "task 1 ('a'): bad 'files': expected text, found an object"),
        ("- {subject: a, priority: 1.5}", "bad 'priority': found '1.5'"),
        ("- {subject: a, priority: true}", "bad 'priority': found 'true'"),
        ("- {subject: a, metadata: b}", "bad 'metadata': expected an object"),
        ("- {subject: a, owner: ../b}", "bad 'owner': '../b' cannot name an agent"),
        ('- {subject: a, id: "b\\nc"}', "cannot be a task id"),
        ('- {subject: a, verify: "b\\0"}', "bad 'verify': it holds a NUL"),
        ('{tasks: a, setup: "b\\0"}', "bad 'setup': it holds a NUL"),
        ("{tasks: a, verify: pytest\xa0-q}", "no-break space"),
        ("[{id: 1, subject: a}, b, {id: '1', subject: c}]", "the id '1' is repeated, on tasks 1 and 3"),
        ("[{id: api, subject: a}, {subject: b, blockedBy: apo}]", "in 'blockedBy': 'apo'. Did you mean 'api'?"),
        ("- {subject: a, blocks: [x, y]}", "task '1' has an unknown id in 'blocks': 'x', 'y'"),
        ("[a, b, {subject: c, blockedBy: '1, 2'}]", "as a list"),
        ("- {id: x, subject: a, blockedBy: x}", "task 'x' depends on itself"),
        ("- {id: x, subject: a, blocks: x}", "task 'x' depends on itself"),
        ("[{subject: a, blockedBy: 2, blocks: 3}, {subject: b, blockedBy: 3}, c]", "cycle: 1 -> 2 -> 3 -> 1"),
    ],
)
def test_faults_name_the_file_and_the_cause(read, text, message):
    with pytest.raises(UsageError, match=rf"plan\.yaml: .*{re.escape(message)}"):
        read(text)


def test_a_long_chain(read):
    chain = [{"subject": "a", "blockedBy": position + 1} for position in range(1, 5000)]
    assert read(json.dumps([*chain, "last"]), "json").tasks[-2].blocked_by == ("5000",)


def test_limits(read, tmp_path):
    too_many = ["a"] * (MAX_TASKS + 1)
    # All but the first two end in a syntax error, which shows that they are refused before they are parsed.
    for kind, text in [
        ("json", json.dumps(too_many)),
        ("json", json.dumps({"TASKS": too_many})),
        ("yaml", "verify: a\ntasks:\n  # all\n" + "  - a\n" * len(too_many) + "]"),
        ("yaml", "tasks: [ # ]\n" + "{a: don't, b: [']', \"\\\"}\"]}, " * len(too_many) + "}"),
        ("toml", "tasks = [" + "'a'," * len(too_many) + "}"),
        ("toml", '\n[[tasks]]\nsubject = "a"' * len(too_many) + "]"),
    ]:
        with pytest.raises(UsageError, match=f"plan.{kind}: it has more tasks than the limit of 100,000"):
            read(text, kind)
    precheck_task_count("[" + "'a, b', # c, d\n" * MAX_TASKS + "]")
    with (tmp_path / "big.json").open("wb") as file:
        file.truncate(MAX_PLAN_BYTES + 1)
    with pytest.raises(UsageError, match=r"big\.json is larger than the limit of 32 MB"):
        read_plan(tmp_path / "big.json")


KEYS = st.sampled_from(["tasks", "id", "subject", "blockedBy", "blocks", "files", "verify", "owner", "priority", "x"])
SCALARS = st.none() | st.booleans() | st.integers(1, 3) | st.floats() | st.text(max_size=3)
JUNK = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(KEYS, SCALARS, max_size=2)
TASKS = st.lists(st.dictionaries(KEYS, JUNK, max_size=2).map(lambda task: {"subject": "a"} | task), max_size=4)


@settings(max_examples=100)
@given(junk=JUNK | TASKS)
def test_junk_gives_a_sound_plan_or_a_usage_error(read, junk):
    try:
        plan = read(json.dumps(junk), "json")
    except UsageError:
        return
    edges = graph(plan)
    assert len(edges) == len(plan.tasks) > 0
    assert all(task.id and task.subject and set(task.blocked_by) <= edges.keys() - {task.id} for task in plan.tasks)
