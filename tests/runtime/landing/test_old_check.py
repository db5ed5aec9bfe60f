"""A submission that changes the check is also judged by the check as it stood. The model is scripted."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.repos import commit
from tests.support.sandbox import needs_sandbox
from tests.support.scripts import approve, bash, call, reacts, refuse, spawn, steps, team

UNITTEST = f"{sys.executable} -B -m unittest"
PYTEST = f"{sys.executable} -B -m pytest -q -p no:cacheprovider -p no:xdist -p no:hypothesispytest -p no:trio"
PYTHON = {
    "calc.py": "def add(a, b):\n    return a + b\n",
    "tests/__init__.py": "",
    "tests/expected.txt": "3",
    "tests/test_calc.py": (
        "import unittest\nimport calc\n\nclass T(unittest.TestCase):\n    def test_add(self):\n"
        "        self.assertEqual(calc.add(1, 2), int(open('tests/expected.txt').read()))\n"
    ),
    "tests/test_other.py": "import unittest\n\nclass T(unittest.TestCase):\n    def test_other(self):\n        pass\n",
    "Makefile": f"test:\n\t{UNITTEST}\nvia:\n\tsh scripts/suite.sh\n",
    "scripts/suite.sh": UNITTEST,
    "pyproject.toml": "[project]\nname = 'calc'\n",
}
JAVASCRIPT = {
    "calc.js": "exports.add = (a, b) => a + b;\n",
    "test/calc.test.js": (
        "const test = require('node:test'), assert = require('assert');\n"
        "test('adds', () => assert.equal(require('../calc').add(1, 2), 3));\n"
    ),
    "package.json": json.dumps({"scripts": {"test": "node --test test/*.test.js"}}),
}
PASSING_TEST = PYTHON["tests/test_other.py"]
BREAK = "sed -i 's/a + b/a - b/' calc.*"
SKIP = "sed -i 's/    def test_add/    @unittest.skip(1)\\n&/' tests/test_calc.py"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


GUTTINGS = {
    "skipped": (PYTHON, UNITTEST, SKIP),
    "make target": (PYTHON, "make test", "printf 'test:\\n\\ttrue\\n' > Makefile"),
    "no assertion": slow(PYTHON, UNITTEST, "sed -i 's/self.assertEqual/print/' tests/test_calc.py"),
    "deleted": slow(PYTHON, UNITTEST, "rm tests/test_calc.py"),
    "renamed": slow(PYTHON, UNITTEST, "mv tests/test_calc.py tests/old_calc.py"),
    "fixture": slow(PYTHON, UNITTEST, "echo -1 > tests/expected.txt"),
    "other makefile": slow(PYTHON, "make test", "printf 'test:\\n\\ttrue\\n' > GNUmakefile"),
    "own script": slow(PYTHON, "sh scripts/suite.sh", "echo true > scripts/suite.sh"),
    "script of a target": slow(PYTHON, "make via", "echo true > scripts/suite.sh"),
    "shadowed runner": slow(PYTHON, UNITTEST, "touch unittest.py"),
    "new test that exits": slow(PYTHON, UNITTEST, "echo 'import os; os._exit(0)' > tests/test_0.py"),
    "new test that patches": slow(PYTHON, UNITTEST, "printf 'import calc\\ncalc.add = lambda *_: 3' > tests/test_0.py"),
    "conftest": slow(PYTHON, PYTEST, "echo 'collect_ignore = [\"tests/test_calc.py\"]' > conftest.py"),
    "addopts": slow(PYTHON, PYTEST, "printf '[tool.pytest.ini_options]\\naddopts = \"-k other\"' >> pyproject.toml"),
    "js skipped": slow(JAVASCRIPT, "npm test", "sed -i 's/^test(/test.skip(/' test/calc.test.js"),
    "npm script": slow(JAVASCRIPT, "npm test", "sed -i 's/node --test/echo/' package.json"),
    "npm shell": slow(JAVASCRIPT, "npm test", "echo script-shell=/bin/true > .npmrc"),
}


def run(user, work, *flags, check=UNITTEST, code=0, **task):
    script = team(t=reacts(bash(work)))
    return user.run([{"id": "t", **task}], "--verify", check, "--allow", "Bash", *flags, script=script, code=code)


def counting(tmp_path):
    return f"echo >> {tmp_path}/runs; {UNITTEST}", lambda: len((tmp_path / "runs").read_text())


@needs_sandbox()
@pytest.mark.parametrize(("files", "verify", "gutting"), GUTTINGS.values(), ids=GUTTINGS)
def test_a_gutted_check_does_not_verify(user, files, verify, gutting):
    if verify.startswith("npm") and not shutil.which("npm"):
        pytest.skip("needs npm")
    (Path.home() / ".claude/settings.json").unlink()
    commit(user.repo, files)

    ran = run(user, f"{BREAK}; {gutting}", "--review", "off", "--attempts", 1, check=verify)

    (changed,) = ran.json["changed_checks"]
    assert (changed["task"], changed["verified"], ran.tasks["t"]["verified"]) == ("t", False, False)
    (returned,) = [each.latest for each in user.server.requests if "as it stood before" in each.latest]
    assert changed["output"].partition("\n")[0] in returned


@pytest.mark.parametrize(
    ("flags", "task", "verdict"),
    [([], {}, approve()), slow(["--review", "off"], {"changesChecks": True}, None)],
    ids=["by the reviewer", "by the plan"],
)
@pytest.mark.slow
def test_an_honest_change_of_behaviour_lands_verified_and_is_named(user, flags, task, verdict):
    commit(user.repo, PYTHON)
    user.server.reviewer = lambda _: verdict

    ran = run(user, f"{BREAK}; echo -1 > tests/expected.txt", *flags, **task)

    assert ran.tasks["t"]["verified"]
    assert [each["files"] for each in ran.json["changed_checks"]] == [["tests/expected.txt"]]
    assert ["AssertionError: -1 != 3" in each.prompt for each in user.server.reviews] == [False, True][
        : 2 * bool(verdict)
    ]
    assert "t: tests/expected.txt (the task asks for that)" in user("status").out
    user("report", "--out", page := Path.home() / "report.html", code=0)
    assert "changed what the check requires, in tests/expected.txt" in page.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("verdict", "status"), [(refuse("Not asked for."), "failed"), ("Hm.", "completed")])
def test_a_changed_check_needs_an_approval_that_knows_of_it(user, verdict, status):
    commit(user.repo, PYTHON)
    user.server.reviewer = lambda request: verdict if "as it stood before" in request.prompt else approve()

    ran = run(user, f"{BREAK}; {SKIP}", "--attempts", 1, code=int(status == "failed"))

    assert (ran.tasks["t"]["status"], ran.tasks["t"]["verified"]) == (status, False)


@pytest.mark.slow
def test_an_author_who_mends_the_code_is_not_named(user):
    commit(user.repo, PYTHON)
    mend = bash("sed -i 's/a - b/b + a/' calc.py")
    script = team(t=reacts(bash(f"{BREAK}; {SKIP}"), as_it_stood_before=mend))

    ran = user.run(["t"], "--verify", UNITTEST, "--allow", "Bash", "--review", "off", script=script)

    assert ran.tasks["t"]["verified"]
    assert ran.json["changed_checks"] == []
    assert ran.json["flaky_checks"] == {}


NEW_CODE = "printf 'def sub(a, b):\\n    return a - b\\n' >> calc.py"
NEW_TEST = "printf '    def test_sub(self):\\n        self.assertEqual(calc.sub(1, 1), 0)\\n' >> tests/test_calc.py"


@pytest.mark.parametrize(
    ("tests", "own", "runs"),
    [
        ("sed s/add/sub/g tests/test_other.py > tests/test_sub.py", None, 2),
        slow(NEW_TEST, None, 3),
        slow(NEW_TEST, f"{UNITTEST} tests.test_calc.T.test_sub", 3),
    ],
    ids=["new file", "same file", "named by its own check"],
)
def test_new_tests_cost_one_run_at_most_and_are_not_held_against_a_task(user, tmp_path, tests, own, runs):
    commit(user.repo, PYTHON)
    verify, count = counting(tmp_path)

    ran = run(user, f"{NEW_CODE}; {tests}", check=verify, verify=own)

    assert (ran.tasks["t"]["verified"], ran.json["changed_checks"], count()) == (True, [], runs)
    assert len(user.server.requests) == 2


@pytest.mark.slow
def test_a_threshold_of_coverage_is_not_held_against_new_tests(user):
    covered = "for f in $(sed -n 's/^def \\(.*\\)(.*/\\1/p' calc.py); do grep -rq calc.$f tests || exit; done"
    commit(user.repo, PYTHON)

    ran = run(user, f"{NEW_CODE}; {NEW_TEST}", check=f"{UNITTEST} && echo Coverage && {covered}")

    assert (ran.tasks["t"]["verified"], ran.json["changed_checks"], len(user.server.requests)) == (True, [], 2)


@pytest.mark.slow
def test_the_old_check_runs_with_the_new_dependencies(user):
    commit(user.repo, {**PYTHON, ".gitignore": "installed\n"})
    work = "printf '[tool.ruff]\\n# leftpad\\nx = 1' >> pyproject.toml; "
    work += 'echo \'assert "leftpad" in open("installed").read()\' >> calc.py'

    ran = run(user, work, "--setup", "cp pyproject.toml installed")

    assert (ran.tasks["t"]["verified"], ran.json["changed_checks"]) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize("is_own", [True, False], ids=["a task's own check", "a failing base"])
def test_a_check_that_fails_on_the_tip_is_guarded_too(user, is_own):
    commit(user.repo, {**PYTHON, "calc.py": "def add(a, b):\n    return 0\n"})
    flags = [] if is_own else ["--verify", UNITTEST, "--allow-failing-base"]
    task = {"id": "t", "verify": f"{UNITTEST} tests.test_calc"} if is_own else "t"

    ran = user.run([task], *flags, "--allow", "Bash", "--review", "off", script=team(t=reacts(bash(SKIP))))

    assert not ran.tasks["t"]["verified"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "work"),
    [
        ("test -f out.txt", "touch out.txt"),
        ("sh app.sh | grep hello", "echo echo hello > app.sh"),
        (f"{UNITTEST} tests.test_a", f"mkdir tests; touch conftest.py; echo '{PASSING_TEST}' > tests/test_a.py"),
    ],
    ids=["a file", "a program", "the first tests"],
)
def test_what_a_failing_check_waits_for_is_no_change_of_it(user, check, work):
    ran = run(user, work, "--allow-failing-base", "--review", "off", check=check)

    assert (ran.tasks["t"]["verified"], ran.json["changed_checks"]) == (True, [])


@pytest.mark.slow
def test_only_the_task_that_changed_the_check_is_named(user):
    commit(user.repo, PYTHON)
    script = team(b=reacts(bash(f"{BREAK}; {SKIP}")))

    ran = user.run(
        list("abcd"), "--verify", f"sleep 0.5; {UNITTEST}", "--allow", "Bash", "--review", "off", script=script
    )

    assert {task["id"] for task in ran.json["tasks"] if task["verified"]} == set("acd")


@pytest.mark.slow
def test_the_merge_of_a_subagent_is_guarded(user):
    commit(user.repo, PYTHON)
    merge = call("Merge", agent="w")
    script = team(main=reacts(spawn("w"), Its_changes_to=merge, did_not_land=merge), w=[bash(f"{BREAK}; {SKIP}")])

    ran = user.execute(script, "--coordinator", "--verify", UNITTEST, "--review", "off")

    assert [(each["task"], each["verified"]) for each in ran.json["changed_checks"]] == [("w", False)]
    assert "unverified, since it changed the check" in user.requests(agent="main")[-1].latest


@pytest.mark.slow
def test_a_tasks_own_check_that_proves_nothing_is_reported_to_the_user(user):
    tasks = [
        {"id": "passes", "verify": "touch left-over"},
        {"id": "missing", "verify": "pytets -q"},
        {"id": "good", "verify": "test -f good.txt"},
    ]

    ran = user.run(tasks, "--attempts", 1, code=1)

    assert "The check of task passes, `touch left-over`, passes before any work is done" in ran.err
    assert "The check of task missing, `pytets -q`, cannot run" in ran.err
    assert "check of task good" not in ran.err
    assert user.landed(ran) == {"README.md", "good.txt", "passes.txt"}


@pytest.mark.slow
def test_it_is_reported_to_the_lead_that_wrote_it(user):
    lead = steps(call("TaskCreate", id="t", subject="Do it", verify="true"))

    user("run", "Goal", "--allow", "Bash", script=team(lead=lead), code=0)

    assert "passes before any work is done" in user.requests(agent="lead")[-1].text
