"""Deny rules are applied once more here, since a command can make a file that no sandbox knew to guard."""

from pathlib import Path

from orchestrate.policy.rules import EDITORS, READERS
from orchestrate.runtime.landing.gates.gate import Gate, Submission
from orchestrate.text import well_formed


async def _findings(submission: Submission) -> list[str]:
    policy, findings = submission.policy, []
    rules = [
        each for each in policy.rules if each.behaviour == "deny" and each.tool in (*READERS, *EDITORS) and each.globs
    ]
    for path in await submission.changes.paths() if rules else ():
        if rule := next((rule for rule in rules if rule.matches_path(Path(policy.project, path))), None):
            findings.append(well_formed(f"{path} matches {rule}. Undo your change to it."))
    return findings


DENY_RULES = Gate(_findings)
