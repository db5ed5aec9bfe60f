"""A checklist's boxes are ticked in the commits that land its tasks."""

import codecs
import subprocess

import pytest

from orchestrate.tasks.backlogs.plan_file import read_plan
from orchestrate.tasks.backlogs.ticking import ChecklistFile
from tests.support.repos import commit, git
from tests.support.scripts import bash, call, reacts, team, write

LIST = """---
title: Café
---
## One
- [ ] Test it
- [/] Test it
  - [ ] a step
  - [-] not this step
  ```
  - [ ] an example
  ```
## Two
1. [] Test it
> * [ ] T009 Quoted [ ] box"""


@pytest.mark.parametrize(
    ("mark", "codec", "end"),
    [
        (b"", "utf-8", "\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (b"", "cp1252", "\r"),
    ],
)
def test_only_the_tasks_own_boxes_change_however_the_file_was_saved(tmp_path, mark, codec, end):
    def saved(text):
        return mark + text.replace("\n", end).encode(codec)

    (path := tmp_path / "tasks.md").write_bytes(saved(LIST))
    expected = [
        LIST.replace("- [ ] Test it", "- [x] Test it"),
        LIST.replace("[/]", "[x]").replace("[ ] a step", "[x] a step"),
        LIST.replace("[] Test", "[x] Test"),
        LIST.replace("[ ] T009", "[x] T009"),
    ]
    for task, text in zip(read_plan(path).tasks, expected, strict=True):
        assert (file := ChecklistFile(saved(LIST))).tick(task.checkbox)
        assert bytes(file) == saved(text)


def test_an_item_is_found_after_an_edit_and_no_other_is_taken_for_it(tmp_path):
    (path := tmp_path / "tasks.md").write_text(LIST)
    *_, under_two, quoted = (task.checkbox for task in read_plan(path).tasks)
    file = ChecklistFile(b"## New\n- [ ] T009 Reworded\n## One\n- [ ] Test it\n")

    assert (file.tick(quoted), file.tick(under_two)) == (True, False)
    assert bytes(file) == b"## New\n- [x] T009 Reworded\n## One\n- [ ] Test it\n"


def commit_list(user, text):
    (user.repo / "tests").mkdir()
    (user.repo / "tests/tasks.md").write_bytes(text.encode())
    git(user.repo, "add", ".")
    git(user.repo, "commit", "-m", "Plan")


def list_at(user, revision):
    return subprocess.check_output(["git", "show", f"{revision}:tests/tasks.md"], cwd=user.repo).decode()


def test_each_landing_ticks_its_box_with_no_conflict_and_no_changed_check(user):
    text = (
        "\ufeff# Work\r\n- [ ] Plain\r\n- [ ] Ticks its own\r\n- [ ] Adds a note\r\n- [ ] No change\r\n- [ ] Fails\r\n"
    )
    commit_list(user, text)
    (user.repo / "tests/tasks.md").write_bytes(mine := f"{text}- [ ] Not committed\r\n".encode())
    edit = "sed '{}' tests/tasks.md > new && mv new tests/tasks.md"
    tasks = {
        "2": [bash(edit.format("3s/\\[ \\]/[x]/"))],
        "3": [bash(edit.format("4{p;s/- .*note/  A note/;}"))],
        "4": [call("TaskUpdate", taskId="4", status="completed")],
        "5": ["I cannot."],
    }
    # It passes only where a box is ticked, so an old check with the list put back would fail.
    verify = "test ! -e 1.txt || grep -q 'x. Plain' tests/tasks.md"
    flags = ("--json", "-j", "6", "--allow", "Bash", "--verify", verify)

    ran = user("run", "--plan", "tests/tasks.md", *flags, script=team(tasks), code=1)

    done = text.replace("[ ]", "[x]", 4).replace("a note\r\n", "a note\r\n  A note\r\n")
    assert list_at(user, ran.json["branch"]) == done
    for task in map(ran.tasks.get, "1234"):
        assert f"[x] {task['subject']}" in list_at(user, task["commit"])
        assert f"[ ] {task['subject']}" in list_at(user, f"{task['commit']}^")
        assert (task["attempts"], task["verified"]) == (1, True)
    assert "returned" not in ran.err
    assert ran.json["changed_checks"] == []
    assert "Task 6 is not in tests/tasks.md" in ran.err
    assert (user.repo / "tests/tasks.md").read_bytes() == mine


@pytest.mark.slow
def test_no_tick_and_an_untracked_list_leave_the_boxes(user):
    commit_list(user, "- [ ] One\n")
    (user.repo / "mine.md").write_text("- [ ] One\n")

    for arguments in (("tests/tasks.md", "--no-tick"), ("mine.md",)):
        ran = user("run", "--json", "--plan", *arguments, code=0)
        assert git(user.repo, "diff", "--name-only", "HEAD", ran.json["branch"]) == "1.txt"
        assert "ticked" not in ran.err


@pytest.mark.slow
def test_dropping_a_task_takes_out_its_tick_and_no_other(user):
    commit_list(user, "- [ ] One\n- [ ] Two\n- [ ] Three\n")
    branch = user("run", "--json", "--plan", "tests/tasks.md", "-j", "1", code=0).json["branch"]

    user("task", "drop", "2", "--yes", code=0)
    assert list_at(user, branch) == "- [x] One\n- [ ] Two\n- [x] Three\n"

    user("apply", code=0)
    user("task", "drop", "1", "--yes", code=0)
    assert list_at(user, branch) == "- [ ] One\n- [ ] Two\n- [x] Three\n"


@pytest.mark.slow
def test_a_sync_and_a_redo_keep_the_ticks_beside_the_users_edits(user):
    commit_list(user, "- [ ] One\n- [ ] Two\n")
    script = team({"1": reacts(write("1.txt"), "Done.", Add_more=write("more.txt"))})
    branch = user("run", "--json", "--plan", "tests/tasks.md", "-j", "1", script=script, code=0).json["branch"]
    commit(user.repo, {"tests/tasks.md": "- [ ] One\n- [ ] New\n- [ ] Two\n"})

    assert user("sync", "--json", code=0).json["task"]["attempts"] == 0
    assert list_at(user, branch) == "- [x] One\n- [ ] New\n- [x] Two\n"
    assert "New" not in [line[7:] for line in user("diff", code=0).out.splitlines() if line.startswith("+")]
    assert user("diff", "--task", "sync-1", code=0).out == ""

    user("task", "redo", "1", "--feedback", "Add more", code=0)
    assert "no box is ticked" not in user("resume", code=0).err
    user("task", "drop", "1", "--yes", code=0)
    assert list_at(user, branch) == "- [ ] One\n- [ ] New\n- [x] Two\n"
