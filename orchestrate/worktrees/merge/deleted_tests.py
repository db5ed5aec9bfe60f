"""Finds tests that a run removed. Deleting a test is the cheapest way to pass a check, so the user is told."""

import re

from orchestrate.text import well_formed
from orchestrate.worktrees.git import Git
from orchestrate.worktrees.merge.check_files import TEST_FILE

_TEST_CASE = re.compile(
    r"""\s*(?:(?:async )?def (test\w*)|func (Test\w+)|(?:it|test)\s*\(?\s*['"`](.+?)['"`]\s*(?:,|do\b))"""
)


async def deleted_tests(git: Git, base: str, tip: str) -> list[str]:
    """Test files that are gone, then `file::name` for each case that was removed and not added anywhere else."""
    if tip == base:
        return []
    changes = (await git.run("diff-tree", "-r", "-z", "-M", "--name-only", "--diff-filter=D", base, tip)).fields
    files = [path for path in changes if TEST_FILE.search(path)]
    patch = await git.text("diff-tree", "-r", "-M", "-U0", "--no-prefix", r"-G[Tt]est|it[ (]", base, tip)
    removed: list[tuple[str, str]] = []
    added: set[str] = set()
    path = ""
    for line in patch.split("\n"):
        if line.startswith("--- "):
            path = line[4:].rstrip("\t")
        elif line.startswith(("+", "-")) and (case := _TEST_CASE.match(line[1:])):
            name = next(filter(None, case.groups()))
            if line.startswith("+"):
                added.add(name)
            elif path not in files and TEST_FILE.search(path):
                removed.append((path, name))
    return [well_formed(each) for each in (*files, *(f"{path}::{name}" for path, name in removed if name not in added))]
