"""A reviewer: judges one submission, or the goal, with a fresh context in a copy of the tree, and gives a verdict."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from orchestrate.agents.interfaces import Feature
from orchestrate.agents.turn import Ending
from orchestrate.config.names import review_worktree
from orchestrate.extensions.definitions import Definition
from orchestrate.runs.assignment import Assignment, Site
from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.execution.programs import why_unusable
from orchestrate.runtime.prompts import reviews
from orchestrate.tasks.task import Task
from orchestrate.text import well_formed
from orchestrate.tools.bash import BASH
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing
from orchestrate.tools.files import FILE_TOOLS

TRIES = 2
MAX_MODEL_CALLS = 40

_MAX_FINDINGS = 20
_MAX_FINDING_CHARACTERS = 2000


class VerdictArguments(Arguments):
    approve: bool
    findings: Annotated[tuple[str, ...], Meta(description="Why you refuse. With an approval, notes for the user")] = ()


@dataclass(frozen=True)
class ReviewRequest:
    key: str
    """Names this review and no other, so that a reviewer knows its own conversation after a kill."""
    commit: str
    task: Task | None
    brief: Callable[[], Awaitable[str]]
    record: Callable[[bool | None, tuple[str, ...]], Awaitable[None]]
    """Stores the verdict, or None and why there is none. It may be called again after a kill."""


def reviewers_role(run: Run) -> Definition | None:
    """The user's definition named `reviewer`, unless they chose another. A bare or untrusted program is left out."""
    if run.options.review_agent:
        return run.definition(run.options.review_agent)
    own = next((each for each in run.definitions.values() if each.name.lower() == "reviewer"), None)
    can_review = own and (own.protocol or not own.command) and not why_unusable(own, run.policy)
    return run.definition(own.name) if own and can_review else None


def is_reviewed_outside(run: Run) -> bool:
    role = reviewers_role(run)
    return bool(role and role.protocol)


def reviewers_model(run: Run) -> str:
    role = reviewers_role(run)
    return run.catalogue.resolve(run.options.review_model or (role and role.named_model) or run.options.model)


class Reviewer(Actor):
    def __init__(self, execution: Execution, member: Member, assignment: Assignment, request: ReviewRequest) -> None:
        self._worktree = execution.repository.worktree(review_worktree(member.name))
        super().__init__(execution, member, assignment, Site(str(self._worktree.path), self._worktree.path.name))
        self.workplace.own(self._worktree)
        self._request = request
        self._role = reviewers_role(self.run)
        self.has_verdict = False
        self.why_not = ""
        self.me.hold(request.task)
        self.equip(self._tools(), self._role)

    def uses(self, feature: Feature) -> bool:
        """Instructions, memory and skills would come from the files under review, or from their authors."""
        return feature in (self.workplace, self.hooks, self.outside)

    @property
    def has_given_up(self) -> bool:
        """The user's `Stop` hooks are about finishing work, and a reviewer does none."""
        return True

    async def work(self) -> None:
        """The conversation's mark says which try this is, and whether the model has been reminded."""
        await self.me.resume()
        await self._worktree.recover()
        marks = [f"{self._request.key} {number}{step}" for number in range(TRIES) for step in ("", " reminded")]
        present = self.agent.conversation.mark
        for mark in marks[marks.index(present) if present in marks else 0 :]:
            is_reminder = mark.endswith("reminded")
            if not (mark == present or is_reminder) or self._worktree.base != self._request.commit:
                await self._worktree.reset(self._request.commit)
            self.agent.toolbox.before_first_change = self._set_up  # Many a review runs no command.
            if mark != present and is_reminder:
                await self.agent.tell(reviews.NO_VERDICT, mark)
            elif mark != present:
                prompt = (self._role and not self._role.protocol and self._role.prompt) or reviews.REVIEWER_PROMPT
                await self.begin(reviewers_model(self.run), prompt, well_formed(await self._request.brief()), mark)
            self.agent.calls_left = 2 if is_reminder else min(self.max_turns, MAX_MODEL_CALLS)
            end = await self.turn()
            if self.has_verdict:
                return
            self.why_not = (
                "It did not call Verdict." if end.ending in (Ending.COMPLETED, Ending.MAX_TURNS) else end.explanation
            )

    async def _set_up(self) -> None:
        if failure := await self.workplace.set_up():
            await self.me.tell_later(failure)

    def _tools(self) -> list[AnyTool]:
        chosen, role = self.run.options.tools, self._role
        tools: list[AnyTool] = [*(tool for tool in FILE_TOOLS if tool.read_only), BASH]
        tools = [tool for tool in tools if chosen is None or tool.name in chosen]
        tools = [tool for tool in tools if not role or role.offers(tool.name) or (tool is BASH and role.only_commands)]
        verdict = Tool(
            name="Verdict",
            description="Give your verdict. This ends the review.",
            arguments=VerdictArguments,
            run=self._take_verdict,
            access=touches_nothing,
            summary=lambda arguments: "approve" if arguments.approve else "refuse",
            replayable=True,
        )
        return [*tools, verdict]

    async def _take_verdict(self, arguments: VerdictArguments, _call: Call) -> str:
        findings = [well_formed(each.strip())[:_MAX_FINDING_CHARACTERS] for each in arguments.findings if each.strip()]
        if not (arguments.approve or findings):
            raise ToolError("A refusal needs at least one finding, so that someone can act on it.")
        if not self.has_verdict:
            await self._request.record(arguments.approve, tuple(findings[:_MAX_FINDINGS]))
        self.has_verdict = True
        self.agent.wrap_up(replies=0)
        return "The verdict is recorded."
