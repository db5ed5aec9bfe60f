"""Why a snapshot may not join the merge queue."""

from pathlib import Path

from orchestrate.policy.rules import EDITORS, READERS
from orchestrate.runtime.run import Run
from orchestrate.text import well_formed
from orchestrate.worktrees.git import changes
from orchestrate.worktrees.screening import screen
from orchestrate.worktrees.worktree import Worktree


async def problems_with(run: Run, worktree: Worktree, commit: str | None) -> list[str]:
    """Deny rules are applied once more here, since a command can make a file that no sandbox knew to guard."""
    problems = await screen(worktree, commit)
    rules = [
        rule
        for rule in run.policy.rules
        if rule.behaviour == "deny" and rule.tool in (*READERS, *EDITORS) and rule.globs
    ]
    for change in await changes(run.repository.git, worktree.base, commit) if commit and rules else ():
        if rule := next((rule for rule in rules if rule.matches_path(Path(run.policy.project, change.path))), None):
            problems.append(well_formed(f"{change.path} matches {rule}. Undo your change to it."))
    return problems
