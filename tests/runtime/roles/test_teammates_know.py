"""What agents are told of each other, of the project, and of their own work."""

import re
from pathlib import Path

import pytest

from orchestrate.testing import Failure
from tests.support.repos import write_files
from tests.support.scripts import Signal, bash, call, reacts, read, spawn, steps, team, write


def test_two_tasks_that_change_one_file_hear_of_it_and_then_of_the_conflict(user):
    a_wrote, b_wrote = Signal(), Signal()
    a = [write("shared.txt", "from a\n"), a_wrote.fire(b_wrote.then(read("README.md"))), "Greets in a's way."]
    b = [
        a_wrote.then(bash("echo 'from b' > shared.txt; echo > own.txt")),
        b_wrote.fire(bash(f"until git -C {user.repo} log --branches --format=%s | grep -q 'Do a'; do sleep 0.1; done")),
        "Done.",
        bash("echo both > shared.txt"),
    ]

    user.run([{"id": "a", "description": "Add a greeting."}, "b"], "--allow", "Bash", script=team(a=a, b=b))

    of_a, of_b = user.requests(task="a"), user.requests(task="b")
    assert (len(of_a), len(of_b)) == (3, 5)
    assert 'about to do: b "Do b".' in of_a[0].prompt
    assert of_a[0].system == of_b[0].system
    assert re.search(r'Task b "Do b" \(worker-\d\) is also changing shared.txt\.', of_a[2].latest)
    assert re.search(r'Task a "Do a" \(worker-\d\) is also changing shared.txt\.', of_b[1].latest)
    assert of_b[-1].text.count("is also changing") == 1
    assert 'task a "Do a".\n> It was asked: Add a greeting.\n> Its author said: Greets in a\'s way.' in of_b[3].latest
    assert re.search(r"shared.txt, from line 1:\n> <{7} \w+\n> from a\n> ={7}\n> from b\n> >{7}", of_b[3].latest)


@pytest.mark.slow
def test_a_program_gets_the_notes_and_its_edits_are_reported_through_a_database(user, store_url, tmp_path):
    command = f"cat > {tmp_path}/prompt; echo x > shared.txt; until [ -e {tmp_path}/told ]; do sleep 0.1; done"
    write_files(Path.home(), {".claude/agents/p.md": f"---\nname: p\ndescription: A script\ncommand: {command}\n---\n"})

    def until_told(request):
        if "is also changing shared.txt" in request.latest:
            (tmp_path / "told").touch()
            return "Done."
        return bash("echo x > shared.txt; sleep 0.5")

    tasks = ["a", {"id": "b", "blockedBy": ["a"], "agent": "p"}, {"id": "c", "blockedBy": ["a"]}]
    script = team(a=[[call("TeamNote", text="Use make."), write("a.txt")]], c=until_told)
    user.run(tasks, "--store", store_url, "--allow", "Bash", "--max-turns", 60, "--work-timeout", 60, script=script)

    assert "\n> worker-1, on task a: Use make.\n" in (tmp_path / "prompt").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("is_sandboxed", [True, False])
def test_what_set_up_installed_is_on_the_path_of_agents_and_not_of_checks(user, is_sandboxed):
    if is_sandboxed:
        (Path.home() / ".claude/settings.json").unlink()
    setup = (
        "mkdir -p env/bin node_modules/.bin && touch env/pyvenv.cfg && for f in env/bin/ls node_modules/.bin/tidy; "
        "do printf '#!/bin/sh\\necho installed\\n' > $f; chmod +x $f; done"
    )
    flags = ["--setup", setup, "--verify", "! command -v tidy", "--allow", "Bash(tidy)"]

    user.run(["a"], *flags, script=team(a=[[bash("tidy"), bash("ls"), write("a.txt")]]))

    tidy, ls, _ = user.requests(task="a")[1].results
    assert tidy.text == "installed"
    assert (ls.text == "installed") == is_sandboxed  # Where only some commands are allowed, none is replaced.


def test_edit_takes_what_a_command_has_shown_since_the_last_change(user):
    write_files(user.repo, {"a.py": "one\n    two\nthree\n", "b.py": "four\n"})

    def edit(path, old):
        return call("Edit", file_path=path, old_string=old, new_string="new")

    def after_a_change(_request):
        (user.repo / "b.py").write_text("four\nfive\n")
        return [edit("b.py", "four"), edit("a.py", "three"), edit("a.py", "one\n    two"), write("a.py")]

    user.execute(steps(bash("grep -n o a.py b.py"), after_a_change))

    assert [result.is_error for result in user.server.requests[-1].results] == [True, True, False, True]
    assert (user.repo / "a.py").read_text() == "new\nthree\n"


@pytest.mark.parametrize(("last", "reminders"), [("Name the latest", 1), ("Run the tests", 0)])
def test_a_main_agent_is_reminded_once_to_verify(user, last, reminders):
    def todos(done):
        contents = enumerate(["Parse", "Print", "Document", last])
        return call(
            "TodoWrite", todos=[{"content": c, "status": "completed" if n < done else "pending"} for n, c in contents]
        )

    user.execute(steps(todos(2), todos(3), todos(4)))

    assert [each.text.count("none of them is a check") for each in user.server.requests] == [0, 0, reminders, reminders]


@pytest.mark.slow
def test_the_model_is_warned_of_clearing_and_can_read_what_was_removed(user):
    (Path.home() / ".claude/settings.json").unlink()
    numbers = iter(range(100))

    def script(request):
        if "was looked up" in request.latest:
            return "Done."
        if found := re.search(r"full transcript up to here is in (\S+)\. ", request.latest):
            return bash(f"grep -c fact-0-1$ {found[1]}; echo was looked up")
        return bash(f"seq -f fact-{next(numbers)}-%g 500")

    user.execute(script, "--context-window", "40000", mode="acceptEdits")

    *earlier, cleared, last = user.server.requests
    assert earlier[-1].text.count("may soon be cleared") == 1
    assert ("fact-0-1\n" in earlier[-1].text, "fact-0-1\n" in cleared.text) == (True, False)
    assert last.results[0].text.startswith("1\n")


def test_a_summary_says_where_the_transcript_is(user):
    replies = iter([read("README.md"), Failure(400, "prompt is too long"), "Notes.", "Done."])

    user.execute(lambda _: next(replies))

    file = re.search(r"full transcript up to here is in (\S+)\. ", user.server.requests[-1].prompt)[1]
    assert (user.repo / "README.md").read_text().strip() in Path(file).read_text()


def test_a_coordinator_whose_edits_were_all_denied_fails(user):
    script = team(main=[spawn("w")], w=[read("README.md"), write("a.txt")])

    ran = user("exec", "Go", "--coordinator", "--verify", "test -f README.md", "--json", script=script, code=1)

    assert "permission was denied for: Write a.txt" in ran.json["errors"][0]
    for agent in ("main", "w"):
        assert "the check `test -f README.md`" in user.requests(agent=agent)[0].prompt


@pytest.mark.slow
@pytest.mark.parametrize(
    ("calls", "code"),
    [
        ([bash("make")], 1),
        ([bash("ls"), write("a.txt")], 1),
        ([read("README.md"), bash("make")], 0),
        ([write("a.txt"), bash("git mv README.md b.txt")], 0),
    ],
)
def test_a_job_fails_only_if_all_its_work_was_denied(user, calls, code):
    ran = user.execute(steps(*calls), "--allow", "Bash(git mv *)", mode="default", code=code)

    assert len(ran.json["permission_denials"]) == 1


@pytest.mark.slow
def test_earlier_work_does_not_hide_that_a_new_prompt_was_denied(user):
    user.execute(steps(write("a.txt")), mode="acceptEdits")

    again = ["exec", "Once more", "--resume", "--permission-mode", "default"]
    user(*again, script=reacts(Once_more=write("b.txt")), code=1)
