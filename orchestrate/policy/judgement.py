"""Decides whether a tool call is allowed, denied or needs approval. `gate.py` does the asking."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import msgspec

from orchestrate.policy.access import (
    Access,
    Attempt,
    HasEffects,
    ReachesDomain,
    ReadsPath,
    RunsCommand,
    StartsAgent,
    UsesSkill,
    WritesPath,
)
from orchestrate.policy.command_judgement import judge_command
from orchestrate.policy.decision import Decision, by_rule, strictest
from orchestrate.policy.domains import as_address
from orchestrate.policy.permissions import PLANNING, Permissions
from orchestrate.policy.rules import Rule
from orchestrate.text import one_line

WORKERS_POLICY = "the worker's own policy"


def decide(permissions: Permissions, attempt: Attempt) -> Decision:
    """Deny beats ask beats allow. For a command this may look at the disk, and so block."""
    decision = _decide_alone(permissions, attempt)
    if permissions.ceiling is None:
        return decision
    finding = _decide_alone(permissions.ceiling, attempt)
    if finding.behaviour == "allow" or (finding.behaviour == "deny" and finding == decision):
        return decision
    return as_refusal(finding, _remedy_for(finding, permissions.ceiling, partial(_decide_alone, attempt=attempt)))


def _decide_alone(permissions: Permissions, attempt: Attempt) -> Decision:
    decisions = [
        *_about_tool(permissions, attempt),
        *(_about(permissions, attempt.tool, each) for each in attempt.accesses),
    ]
    return strictest(decisions, Decision("allow", f"{attempt.tool} uses no file, command or network."))


def _about_tool(permissions: Permissions, attempt: Attempt) -> Iterator[Decision]:
    tool = attempt.tool

    def matches(rule: Rule) -> bool:
        # A command is judged as a `Bash` call whichever tool carries it, and the user's own are always allowed.
        return (rule.matches_whole(tool) and tool != "Bash") or rule.matches_input(tool, attempt.input)

    if rule := permissions.restriction(matches):
        yield by_rule(rule, _arguments(attempt), tool)
    elif tool.startswith("mcp__") or tool == "WebSearch":
        allowed_by = permissions.first("allow", lambda rule: rule.matches_whole(tool))
        yield _outside(
            permissions, allowed_by, _arguments(attempt), tool, suggestion=tool, may_change=tool != "WebSearch"
        )


def _about(permissions: Permissions, tool: str, access: Access) -> Decision:
    match access:
        case ReadsPath() | WritesPath():
            return permissions.judge_path(tool, access)
        case RunsCommand():
            return judge_command(permissions, access)
        case StartsAgent(definition=name):
            if rule := permissions.restriction(lambda rule: rule.matches_agent(name)):
                return by_rule(rule, name)
            return Decision("allow", "a new agent has the same rules, and no wider a mode.")
        case UsesSkill(names=names):
            rule = permissions.restriction(lambda rule: rule.matches_skill(names))
            return by_rule(rule, names[0]) if rule else Decision("allow", "no rule restricts it.")
        case HasEffects():
            is_planning = permissions.mode == "plan"
            return Decision("deny", PLANNING) if is_planning else Decision("allow", "no rule restricts it.")
        case ReachesDomain():
            return _about_domain(permissions, tool, access)


def _about_domain(permissions: Permissions, tool: str, access: ReachesDomain) -> Decision:
    """A name's address is judged when it is looked up. One that needs no look-up is refused before anyone is asked."""
    target, host = access.endpoint, access.endpoint.host
    if rule := permissions.first("deny", lambda rule: rule.matches_domain(target)):
        return by_rule(rule, access.url, host)
    address = as_address("127.0.0.1" if host == "localhost" else host)
    if address and (reason := permissions.domains().refuse_address(target, address)):
        return Decision("deny", reason)
    if rule := permissions.first("ask", lambda rule: rule.matches_domain(target)):
        return by_rule(rule, access.url, host)
    rule = permissions.first("allow", lambda rule: rule.matches_whole(tool) or rule.matches_domain(target))
    return _outside(permissions, rule, access.url, host, suggestion=f"WebFetch(domain:{host})", may_change=False)


def _outside(
    permissions: Permissions, allowed_by: Rule | None, subject: str, name: str, *, suggestion: str, may_change: bool
) -> Decision:
    if may_change and permissions.mode == "plan":
        return Decision("deny", PLANNING)
    if allowed_by:
        return by_rule(allowed_by, name)
    if permissions.mode == "bypassPermissions":
        return Decision("allow", "the mode is bypassPermissions.")
    return Decision("ask", f"no rule allows {name}.", subject, suggestions=(suggestion,))


def _arguments(attempt: Attempt) -> str:
    return one_line(msgspec.json.encode(attempt.input).decode(), 2000)


def as_refusal(finding: Decision, remedy: str | None = None) -> Decision:
    """A worker has no user to ask, so what its own policy would ask about is refused."""
    fix = f" Its owner could start the worker {remedy}." if remedy else ""
    return Decision("deny", f"{WORKERS_POLICY} does not allow it, and nobody in the run can: {finding.reason}{fix}")


def _remedy_for(finding: Decision, ceiling: Permissions, judge: Callable[[Permissions], Decision]) -> str | None:
    """The least change to the worker's flags that would lift the finding, if any would."""
    if judge(replace(ceiling, mode="acceptEdits")).behaviour == "allow":
        return "with --permission-mode acceptEdits"
    if judge(replace(ceiling, rules=[rule for rule in ceiling.rules if not rule.restricts])).reason != finding.reason:
        return "without that rule"
    if finding.behaviour == "deny":
        return None
    if finding.is_firm:
        return "with --permission-mode bypassPermissions"
    # Only a command can raise a question that is not firm and suggests no rule.
    return "with " + " ".join(f"--allow {shlex.quote(rule)}" for rule in finding.suggestions or ("Bash",))
