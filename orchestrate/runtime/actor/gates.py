"""Why a snapshot may not join the merge queue."""

from pathlib import Path

from orchestrate.policy.rules import EDITORS, READERS
from orchestrate.runs.run import Run
from orchestrate.runtime.actor.actor import Actor
from orchestrate.text import well_formed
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
    for change in await worktree.changes_in(commit) if commit and rules else ():
        if rule := next((rule for rule in rules if rule.matches_path(Path(run.policy.project, change.path))), None):
            problems.append(well_formed(f"{change.path} matches {rule}. Undo your change to it."))
    return problems


async def unapproved_changes(author: Actor, worktree: Worktree, commit: str | None) -> list[str]:
    """A command can change a protected file in its worktree unasked. What file tools wrote has passed the gate."""
    if commit is None:
        return []
    written = set(author.agent.toolbox.workspace.written())
    changed = (worktree.path / change.path for change in await worktree.changes_in(commit))
    paths = [path for path in changed if path not in written]
    refusal = await author.gate.check_merge(f"{author.name}/{commit}", paths) if paths else None
    return [well_formed(f"A change needs permission: {refusal.reason} Undo it.")] if refusal else []
