"""The permission mode of a chat, which the user can change while its agents work."""

from orchestrate.config.policy import Policy
from orchestrate.policy.modes import Mode
from orchestrate.runs.assignment import Assignment
from orchestrate.runs.record import RunRecord, usual_mode


def users_mode(record: RunRecord, main: Assignment, policy: Policy) -> Mode:
    """No agent of the chat may exceed it. Plan mode lasts until the user approves the main agent's plan."""
    chosen = record.options.permission_mode
    is_lifted = chosen == "plan" and main.plan_approved_for is not None
    return chosen if chosen and not is_lifted else policy.capped(usual_mode(record.kind))
