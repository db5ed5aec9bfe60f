"""Refusals by a worker's own policy. A worker has no user to ask, so what would be a question is refused."""

import shlex
from collections.abc import Callable
from dataclasses import replace

from orchestrate.policy.decision import Decision
from orchestrate.policy.permissions import Permissions

WORKERS_POLICY = "the worker's own policy"


def as_refusal(objection: Decision, remedy: str | None = None) -> Decision:
    fix = f" Its owner could start the worker {remedy}." if remedy else ""
    return Decision("deny", f"{WORKERS_POLICY} does not allow it, and nobody in the run can: {objection.reason}{fix}")


def remedy_for(objection: Decision, ceiling: Permissions, judge: Callable[[Permissions], Decision]) -> str | None:
    """The least change to the worker's flags that would lift the objection, if any would."""
    if judge(replace(ceiling, mode="acceptEdits")).behaviour == "allow":
        return "with --permission-mode acceptEdits"
    if judge(replace(ceiling, rules=[rule for rule in ceiling.rules if not rule.restricts])).reason != objection.reason:
        return "without that rule"
    if objection.behaviour == "deny":
        return None
    if objection.is_firm:
        return "with --permission-mode bypassPermissions"
    # Only a command can raise a question that is not firm and suggests no rule.
    return "with " + " ".join(f"--allow {shlex.quote(rule)}" for rule in objection.suggestions or ("Bash",))
