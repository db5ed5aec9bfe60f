"""Which changes the merge queue takes for changes of the check, and what it then runs."""

import json
import shutil
import sys

import pytest

from orchestrate.worktrees.merge.check_files import changes_to_check
from orchestrate.worktrees.merge.queue import Landed, Returned
from tests.worktrees.test_queue import open_queue, submit


async def test_tests_and_their_settings_are_known_in_the_usual_layouts(bench):
    of_check = [
        *("fixtures/expected.json", "app/fixtures/users.yaml", "test_data/a.csv", "src/test-utils/render.tsx"),
        *("Tests/helper.py", "testing/support.py", "unit_tests/base.py", "testcalc.py", "tests_calc.py"),
        *("test-calc.js", "src/test-setup.ts", "src/a.cy.ts", "index.test-d.ts", "cypress/support/commands.js"),
        *("features/login.feature", "jest-setup.js", ".swcrc", ".prettierignore", ".env.test", "hatch.toml"),
    ]
    code = ["app/testimonials.py", "app/testing/client.py", "src/latest.js", "src/features/a.ts", "ab-tests/pick.js"]
    await bench.start(dict.fromkeys(of_check + code, "old"))
    new = await bench.change(dict.fromkeys(of_check + code, "new"))

    found = await changes_to_check(bench.repository.git, bench.base, new, "make test", [])

    assert {change.path for change in found.altering} == set(of_check)


UNITTEST = f"{sys.executable} -B -S -m unittest"
HEAD = "import unittest, calc\nclass T(unittest.TestCase):\n"
TEST_ADD = f"{HEAD}    def test_add(self):\n        assert calc.add(1, 2) == 3\n"
ADD, BROKEN = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a - b\n"
PROJECT = {"calc.py": ADD, "tests/test_calc.py": TEST_ADD}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verify", "gutting"),
    [
        (f"{UNITTEST} discover -s tests", {"tests/calc.py": ADD}),
        (f"{UNITTEST} discover -s tests -t .", {"tests/__init__.py": "import unittest\nraise unittest.SkipTest()\n"}),
    ],
    ids=["a copy of the code", "a package that skips"],
)
async def test_a_new_module_among_the_tests_cannot_cover_for_the_code(bench, verify, gutting):
    queue = await open_queue(bench, PROJECT, verify=verify)

    (outcome,) = await queue.land([await submit(bench, "a", {"calc.py": BROKEN, **gutting})])

    assert outcome.old_check.files == tuple(gutting)


CHECK = f"{UNITTEST} discover -s tests"
SUB = f"{ADD}def sub(a, b):\n    return a - b\n"
TEST_SUB = """\
    def test_sub(self):
        clock = type("Clock", (), {})()
        clock.return_value = 1
        with self.assertRaises(SystemExit):
            raise SystemExit(calc.sub(1, 1))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "tests", [{"tests/test_sub.py": HEAD + TEST_SUB}, {"tests/test_calc.py": TEST_ADD + TEST_SUB}], ids=["new", "old"]
)
async def test_tests_that_use_mocks_count_towards_a_threshold_of_coverage(bench, tests):
    covered = "! grep -q 'def sub' calc.py || grep -rq calc.sub tests"
    queue = await open_queue(bench, PROJECT, verify=f"{CHECK}; echo Coverage; {covered}")

    (outcome,) = await queue.land([await submit(bench, "a", {"calc.py": SUB, **tests})])

    assert type(outcome) is Landed


@pytest.mark.slow
async def test_a_tasks_own_check_may_name_a_new_test_of_old_code(bench):
    queue = await open_queue(bench, PROJECT, verify=CHECK)
    tests = {"tests/add_test.py": TEST_ADD, "tests/test_calc.py": f"# Sums.\n{TEST_ADD}"}
    await bench.land({"TODO": "Write add_test"})

    (outcome,) = await queue.land([await submit(bench, "a", tests, verify=f"{UNITTEST} tests/add_test.py")])

    assert type(outcome) is Landed


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
async def test_a_new_package_in_a_workspace_is_no_change_of_the_check(bench):
    queue = await open_queue(bench, {"app.js": "", "test/app.js": "require('../app')"}, verify="node test/app.js")
    package = {
        "app.js": "require('./packages/sums')",
        "packages/sums/package.json": json.dumps({"main": "sums.js", "scripts": {"test": "node --test"}}),
        "packages/sums/sums.js": "",
    }

    (outcome,) = await queue.land([await submit(bench, "a", package)])

    assert type(outcome) is Landed


WITH_SCRIPT = {**PROJECT, "suite.sh": CHECK}
WEAKENINGS = {
    "script": {"suite.sh": "true"},
    "skip": {"tests/test_calc.py": TEST_ADD.replace("    def", "    @unittest.skip(1)\n    def")},
    "assertion": {"tests/test_calc.py": TEST_ADD.replace(" == 3", "")},
}


@pytest.mark.slow
@pytest.mark.parametrize("weakening", WEAKENINGS.values(), ids=WEAKENINGS)
async def test_a_check_that_one_task_weakens_does_not_cover_for_the_next(bench, weakening):
    queue = await open_queue(bench, WITH_SCRIPT, verify="sh suite.sh")
    await queue.land([await submit(bench, "a", weakening)])

    (honest,) = await queue.land([await submit(bench, "b", {"calc.py": SUB})])
    (broken,) = await queue.land([await submit(bench, "c", {"calc.py": BROKEN})])

    assert (type(honest), type(broken)) == (Landed, Returned)
    assert broken.old_check.files == tuple(weakening)


@pytest.mark.slow
async def test_nor_for_another_task_of_its_batch(bench):
    queue = await open_queue(bench, WITH_SCRIPT, verify="sh suite.sh")
    waiting = [await submit(bench, "a", WEAKENINGS["script"]), await submit(bench, "b", {"calc.py": BROKEN})]

    (first,) = await queue.land(waiting)
    (second,) = await queue.land(waiting[1:])

    assert (type(first), type(second)) == (Landed, Returned)


@pytest.mark.slow
async def test_later_tasks_do_not_pay_for_added_tests(bench):
    queue = await open_queue(bench, PROJECT, verify=CHECK)
    await bench.land({"calc.py": SUB, "tests/test_calc.py": TEST_ADD.replace("calc\n", "calc, os\n") + TEST_SUB})

    (outcome,) = await queue.land([await submit(bench, "b")])

    assert (type(outcome), bench.commands) == (Landed, [CHECK])


@pytest.mark.slow
async def test_later_tasks_are_not_blamed_for_a_change_of_behaviour(bench):
    queue = await open_queue(bench, PROJECT, verify=CHECK)
    await bench.land({"calc.py": BROKEN, "tests/test_calc.py": TEST_ADD.replace("3", "-1")})

    (first,) = await queue.land([await submit(bench, "b")])
    bench.commands.clear()
    (second,) = await queue.land([await submit(bench, "c")])

    assert (type(first), type(second), bench.commands) == (Landed, Landed, [CHECK])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_only_the_checks_part_of_a_package_json_is_put_back(bench):
    manifest = {"scripts": {"test": "node test/app.js"}}
    files = {"app.js": "", "test/app.js": "require('../app')", "package.json": json.dumps(manifest)}
    queue = await open_queue(bench, files, verify="npm test")
    manifest = {"scripts": {**manifest["scripts"], "start": "node app.js"}, "imports": {"#sums": "./sums.js"}}
    work = {"app.js": "require('#sums')", "sums.js": "", "package.json": json.dumps(manifest)}

    (outcome,) = await queue.land([await submit(bench, "a", work)])

    assert type(outcome) is Landed
