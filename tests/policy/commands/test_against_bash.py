"""Real bash runs what is judged read-only. It must change nothing, and show nothing that the analysis left out.

For a longer run: SHELL_EXAMPLES=50000 pytest -s tests/policy/commands/test_against_bash.py
"""

import os
import subprocess
from random import Random

import pytest

from orchestrate.policy.commands import analyse
from orchestrate.policy.commands.programs import read_only
from orchestrate.policy.commands.programs.options import Reading
from tests.support import shell_grammar
from tests.support.repos import make_repo

EXAMPLES = int(os.environ.get("SHELL_EXAMPLES", "400"))
SECRET = "secret-of-the-environment"
# The file named -i turns a glob into an option.
CONTENTS = {name: f"token-of-{index}.\n" for index, name in enumerate(["a", "b", "c", "sub/a", "sub/b", "sub/-i"])}


class Scratch:
    def __init__(self, top):
        self.top, self.home = top, top / "home"
        self.project = make_repo(top / "project", CONTENTS)
        self.home.mkdir()
        self.before = self.state()

    def state(self):
        paths = (os.path.join(top, name) for top, folders, files in os.walk(self.top) for name in folders + files)  # noqa: PTH118
        stats = {path: os.lstat(path) for path in paths}
        return {path: (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_mode) for path, stat in stats.items()}

    def check(self, command):
        """Whether the command was judged read-only, and so was run."""
        analysis = analyse(command, self.project, self.home)
        if not analysis.read_only:
            return False
        # Without GIT_OPTIONAL_LOCKS, `git status` may refresh the cache of file times in git's index.
        environment = {**os.environ, "HOME": str(self.home), "SECRET": SECRET, "GIT_OPTIONAL_LOCKS": "0"}
        done = subprocess.run(
            ["bash", "-c", command], cwd=self.project, env=environment, input=b"", capture_output=True, timeout=60
        )
        output = (done.stdout + done.stderr).decode(errors="replace")
        assert self.state() == self.before, f"{command!r} changed a file"
        assert SECRET[:20] not in output, f"{command!r} showed the environment"
        for path in (self.project / name for name, token in CONTENTS.items() if token.strip() in output):
            is_reported = path in analysis.reads or any(map(path.is_relative_to, analysis.searches))
            assert is_reported, f"{command!r} read {path}"
        return True

    def check_many(self, count):
        return sum(self.check(shell_grammar.command(Random(seed))) for seed in range(count))


@pytest.fixture
def scratch(tmp_path):
    return Scratch(tmp_path.resolve())


@pytest.mark.slow
def test_what_is_judged_read_only_changes_nothing(scratch):
    run = scratch.check_many(EXAMPLES)

    print(f"{run} of {EXAMPLES} commands were judged read-only and run.")
    assert 0.2 < run / EXAMPLES < 0.8


def test_the_comparison_notices_a_wrong_judgement(scratch, monkeypatch):
    monkeypatch.setitem(read_only.PROGRAMS, "sed", lambda words: Reading(words, searched=["."]))

    with pytest.raises(AssertionError, match="changed a file"):
        scratch.check_many(500)
