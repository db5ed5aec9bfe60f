"""What the rules and the mode say about a call."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from orchestrate.policy.rules import Behaviour, Rule


@dataclass(frozen=True)
class Decision:
    behaviour: Behaviour
    reason: str
    subject: str = ""
    """The command or the path, for a question."""
    is_firm: bool = False
    """Only the user can answer the question: no hook and no classifier."""
    suggestions: tuple[str, ...] = ()
    """The allow rules that would spare the question from now on."""


def by_rule(rule: Rule, subject: str, shown: str | None = None) -> Decision:
    return Decision(rule.behaviour, f"{shown or subject} matches {rule}.", subject, is_firm=rule.behaviour == "ask")


def strictest(decisions: Iterable[Decision], otherwise: Decision) -> Decision:
    """Deny beats ask beats allow. Several questions about one call become one."""
    ranked = sorted(decisions, key=lambda each: (("deny", "ask", "allow").index(each.behaviour), not each.is_firm))
    if not (questions := [each for each in ranked if each.behaviour == "ask"]) or ranked[0].behaviour == "deny":
        return ranked[0] if ranked else otherwise
    can_be_spared = all(each.suggestions for each in questions)
    return replace(
        questions[0],
        subject="\n".join(dict.fromkeys(each.subject for each in questions)),
        suggestions=tuple(dict.fromkeys(rule for each in questions for rule in each.suggestions if can_be_spared)),
    )
