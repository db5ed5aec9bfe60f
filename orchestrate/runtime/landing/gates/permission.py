"""A command can change a protected file in its worktree unasked. The question comes before that lands."""

from orchestrate.runtime.landing.gates.deny_rules import DENY_RULES
from orchestrate.runtime.landing.gates.gate import Gate, Submission
from orchestrate.runtime.landing.gates.screening import SCREENING
from orchestrate.text import well_formed


async def _findings(submission: Submission) -> list[str]:
    changes = submission.changes
    paths = [path for name in await changes.paths() if (path := changes.root / name) not in submission.approved]
    question_id = f"{submission.submitter}/{await changes.commit()}"
    refusal = await submission.permissions.check_merge(question_id, paths) if paths else None
    return [well_formed(f"A change needs permission: {refusal.reason} Undo it.")] if refusal else []


PERMISSION = Gate(_findings, needs=(SCREENING, DENY_RULES))
