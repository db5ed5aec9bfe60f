"""Plan mode: an agent is read-only until its plan is approved, by the user or by its lead."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Unpack

from msgspec import Meta

from orchestrate.extensions.definitions import Definition
from orchestrate.policy.access import Attempt
from orchestrate.policy.decision import Decision
from orchestrate.runs.assignment import AssignmentUpdate
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.permissions import AgentPermissions
from orchestrate.runtime.tools.messages import MessageTools
from orchestrate.runtime.tools.team import require_main
from orchestrate.text import packaged_text
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing

_APPROVED = "Your plan is approved, and you are out of plan mode. Carry it out."


class ExitArguments(Arguments):
    plan: Annotated[str, Meta(pattern=r"\S", max_length=15_000)]


@dataclass(frozen=True)
class PlanModeTools:
    me: Membership
    permissions: AgentPermissions
    messages: MessageTools

    def tools(self, role: Definition | None, is_offered: Callable[[AnyTool], bool]) -> list[AnyTool]:
        enter = Tool(
            name="EnterPlanMode",
            offered_to=("main",),
            description=packaged_text(__package__, "enter_plan_mode.md"),
            arguments=Arguments,
            run=self._enter,
            access=touches_nothing,
            summary=lambda _: "",
            replayable=True,
        )
        leave = Tool(
            name="ExitPlanMode",
            offered_to=("main", "teammate") if self.permissions.must_plan(role) or is_offered(enter) else (),
            kept_despite=("--tools", "definition"),  # Whoever may have to plan needs it.
            description=packaged_text(__package__, "exit_plan_mode.md"),
            arguments=ExitArguments,
            run=self._exit,
            access=touches_nothing,
            summary=lambda arguments: arguments.plan,
            replayable=True,
        )
        return [enter, leave]

    async def _enter(self, _arguments: Arguments, _call: Call) -> str:
        require_main(self.me.member)
        if self.permissions.mode != "plan":  # Or a plan mode that was imposed would become the agent's own to lift.
            await self._amend(must_plan=True, plan_approved_for=None)
        return "You are in plan mode, and can change nothing until ExitPlanMode succeeds."

    async def _exit(self, arguments: ExitArguments, call: Call) -> str:
        if self.me.member.is_child:
            raise ToolError("Only the main agent and teammates can leave plan mode. Give your plan as your reply.")
        await self._amend()
        if self.permissions.mode != "plan":
            return "You are not in plan mode. Go on."
        # Only the user can lift what the user imposed.
        is_users_wish = self.permissions.inherited_mode == "plan"
        roster = await self.me.store.roster.read()
        leader = next((each for each in roster.members.values() if each.is_leader and not each.is_gone), None)
        if not is_users_wish and leader and leader.name != self.me.name:
            return await self._ask_lead(leader.name, arguments.plan, call)
        if self.permissions.gate.ask_user:
            question = Decision(
                "ask", "it is in plan mode, and can change nothing until you approve.", arguments.plan, is_firm=True
            )
            answer = await self.permissions.gate.ask_user(Attempt("ExitPlanMode", id=call.id), question)
            if answer.behaviour != "allow":
                raise ToolError(f"You stay in plan mode: {answer.reason}")
        elif is_users_wish or not self.me.assignment.must_plan:
            raise ToolError(
                "Nobody is there to approve a plan, so you stay in plan mode. Give your plan as your reply."
            )
        await self._amend(plan_approved_for=self.me.piece_of_work)
        return _APPROVED

    async def _ask_lead(self, leader: str, plan: str, call: Call) -> str:
        about = f" for task {self.me.task.id}" if self.me.task else ""
        text = f"This is my plan{about}. I can change nothing until you answer with approve_plan set.\n\n{plan}"
        await self.messages.ask_and_wait([leader], text, call, plan_for=self.me.piece_of_work)
        await self._amend()
        if self.permissions.mode == "plan":
            raise ToolError(
                "Your plan has not been approved. Read your mail, and call ExitPlanMode again when you are ready."
            )
        return _APPROVED

    async def _amend(self, **facts: Unpack[AssignmentUpdate]) -> None:
        """With no facts, this takes in what the lead has written to the assignment."""
        await self.me.amend_assignment(**facts)
        self.permissions.review()
