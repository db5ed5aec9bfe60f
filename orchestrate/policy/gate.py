"""The permission gate. Every tool call passes it, and whatever it cannot positively allow is asked or refused."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import trio

from orchestrate.policy.access import Attempt, RunsCommand, WritesPath
from orchestrate.policy.decision import Decision, strictest
from orchestrate.policy.judgement import decide
from orchestrate.policy.permissions import PLANNING, Permissions
from orchestrate.policy.rules import Rule
from orchestrate.text import listing

DENIALS_BEFORE_ADVICE = 3

_CHANGE_COURSE = (
    "That makes {count} denials in a row. Do not look for a way round them. Do what you can without, or stop and say "
    "what you need."
)

Consult = Callable[[Attempt, Decision], Awaitable[Decision]]
"""Answers a question, or gives it back unanswered."""


@dataclass(frozen=True)
class Refusal:
    reason: str
    was_question: bool = False
    """An allow rule would have spared it."""


@dataclass
class Gate:
    permissions: Permissions
    grants: Callable[[], Awaitable[Sequence[Rule]]] | None = None
    """What the user has answered "always" to."""
    on_question: Consult | None = None
    """The user's hooks."""
    classify: Consult | None = None
    ask_user: Consult | None = None
    """None when there is nobody to ask."""
    refresh: Callable[[], Awaitable[None]] | None = None
    """Brings `permissions` up to date, where the user can change them from outside."""
    _denials: int = 0
    _confirmed: set[str] = field(default_factory=set)
    """The calls to which the user has said yes."""

    def change(self, **facts: Any) -> None:
        self.permissions = replace(self.permissions, **facts)

    async def check(self, attempt: Attempt, hook: Decision | None = None) -> Refusal | None:
        """What a `hook` said of the call can forbid it, or spare a question that no rule asked for."""
        decision = await self._judge(attempt)
        if hook:
            spares = hook.behaviour == "allow" and decision.behaviour == "ask" and not decision.is_firm
            decision = hook if spares else strictest([decision, hook], decision)
        if decision.behaviour == "ask":
            decision = await self._answer(attempt, decision)
        self._denials = 0 if decision.behaviour == "allow" else self._denials + 1
        advice = f"\n{_CHANGE_COURSE.format(count=self._denials)}" if self._denials >= DENIALS_BEFORE_ADVICE else ""
        return None if decision.behaviour == "allow" else Refusal(decision.reason + advice)

    async def check_step(self, step: Attempt, command: str | None, suggestions: Sequence[str]) -> Refusal | None:
        """For a step that a running command wants to take outside the sandbox.

        If the step is written in `command`, the question shows all of that, and one yes covers its other steps too.
        """
        decision = await self._judge(step)
        if decision.behaviour != "ask":
            return None if decision.behaviour == "allow" else Refusal(decision.reason)
        if command and step.id in self._confirmed:
            return None
        question = replace(
            decision,
            subject=command or decision.subject,
            reason=f"{decision.reason} git would run outside the sandbox.",
            suggestions=decision.suggestions and tuple(dict.fromkeys((*decision.suggestions, *suggestions))),
        )
        answer = await self._answer(step, question, asks_hooks=False)
        return None if answer.behaviour == "allow" else Refusal(answer.reason, bool(question.suggestions))

    async def check_step_writes(self, step_id: str, command: str, paths: Sequence[Path]) -> Refusal | None:
        """For a step that would write files which the sandbox keeps read-only."""
        step = Attempt("Bash", [WritesPath(path) for path in paths], id=step_id)
        decision = await self._judge(step)
        if decision.behaviour != "deny" and self.permissions.mode != "bypassPermissions":
            reason = f"it would change {listing(map(str, paths))}, which commands may not write."
            decision = await self._answer(step, Decision("ask", reason, command, is_firm=True), asks_hooks=False)
        return None if decision.behaviour == "allow" else Refusal(decision.reason)

    async def check_merge(self, call_id: str, paths: Sequence[Path]) -> Refusal | None:
        """The edits passed a gate no wider than this one when they were made. But a command can write anywhere in its
        worktree, so whatever is protected, restricted or outside this agent's directory is judged again.
        """
        if self.refresh:
            await self.refresh()
        permissions, agent_paths = self.permissions, self.permissions.agent_paths
        if permissions.mode == "plan":
            return Refusal(PLANNING)

        def is_doubtful(access: WritesPath) -> bool:
            is_inside = access.path.resolve().is_relative_to(agent_paths.root)
            return not is_inside or agent_paths.is_protected(access.path) or bool(permissions.path_restriction(access))

        accesses = (WritesPath(path.parent.resolve() / path.name) for path in paths)
        return await self.check(Attempt("Merge", [each for each in accesses if is_doubtful(each)], id=call_id))

    async def _judge(self, attempt: Attempt) -> Decision:
        if self.refresh:
            await self.refresh()
        decision = await _decided(self.permissions, attempt)
        if self.permissions.bounds.no_new_rules:
            decision = replace(decision, suggestions=())
        if decision.suggestions and self.grants and (granted := await self.grants()):
            decision = await _decided(replace(self.permissions, rules=[*self.permissions.rules, *granted]), attempt)
        return decision

    async def _answer(self, attempt: Attempt, question: Decision, *, asks_hooks: bool = True) -> Decision:
        mode = self.permissions.mode
        hooks = self.on_question if asks_hooks else None
        for consult in (hooks, self.classify if mode == "auto" and not question.is_firm else None):
            answer = await consult(attempt, question) if consult else question
            if answer.behaviour == "deny" or (answer.behaviour == "allow" and not question.is_firm):
                return answer
        if self.permissions.bounds.no_questions:
            nobody = "The setting denyInsteadOfPrompting is on"
        elif self.ask_user and mode != "dontAsk":
            if (answer := await self.ask_user(attempt, question)).behaviour == "allow":
                self._confirmed.add(attempt.id)
            return answer
        else:
            nobody = "The mode is dontAsk" if mode == "dontAsk" else "There is no terminal to ask at"
        reason = f"{question.reason} {nobody}, so the user cannot allow it."
        if _runs_command(attempt) and (commands := self.permissions.own_commands):
            reason += f" These exact commands are allowed: {', '.join(f'`{each}`' for each in commands)}."
        return Decision("deny", reason)


async def _decided(permissions: Permissions, attempt: Attempt) -> Decision:
    if _runs_command(attempt):
        return await trio.to_thread.run_sync(decide, permissions, attempt)
    return decide(permissions, attempt)


def _runs_command(attempt: Attempt) -> bool:
    return any(isinstance(access, RunsCommand) for access in attempt.accesses)
