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
