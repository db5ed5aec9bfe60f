"""Plan mode: an agent is read-only until its plan is approved, by the user or by its lead."""

from functools import partial
from typing import Annotated, Unpack

from msgspec import Meta

from orchestrate.policy.access import Attempt
from orchestrate.policy.decision import Decision
from orchestrate.runs.assignment import AssignmentUpdate
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.tools.messages import ask_and_wait
from orchestrate.runtime.tools.team import require_main
from orchestrate.text import packaged_text
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing

_APPROVED = "Your plan is approved, and you are out of plan mode. Carry it out."


class ExitArguments(Arguments):
    plan: Annotated[str, Meta(pattern=r"\S", max_length=15_000)]


async def enter_plan_mode(actor: Actor, _arguments: Arguments, _call: Call) -> str:
    require_main(actor)
    if actor.gate.permissions.mode != "plan":  # Or a plan mode that was imposed would become the agent's own to lift.
        await _amend(actor, must_plan=True, plan_approved_for=None)
    return "You are in plan mode, and can change nothing until ExitPlanMode succeeds."


async def exit_plan_mode(actor: Actor, arguments: ExitArguments, call: Call) -> str:
    if actor.member.is_child:
        raise ToolError("Only the main agent and teammates can leave plan mode. Give your plan as your reply.")
    await _amend(actor)
    if actor.gate.permissions.mode != "plan":
        return "You are not in plan mode. Go on."
    # Only the user can lift what the user imposed.
    is_users_wish = actor.inherited_mode == "plan"
    roster = await actor.store.roster.read()
    leader = next((each for each in roster.members.values() if each.is_leader and not each.is_gone), None)
    if not is_users_wish and leader and leader.name != actor.name:
        return await _ask_lead(actor, leader.name, arguments.plan, call)
    if actor.gate.ask_user:
        question = Decision(
            "ask", "it is in plan mode, and can change nothing until you approve.", arguments.plan, is_firm=True
        )
        answer = await actor.gate.ask_user(Attempt("ExitPlanMode", id=call.id), question)
        if answer.behaviour != "allow":
            raise ToolError(f"You stay in plan mode: {answer.reason}")
    elif is_users_wish or not actor.assignment.must_plan:
        raise ToolError("Nobody is there to approve a plan, so you stay in plan mode. Give your plan as your reply.")
    await _amend(actor, plan_approved_for=actor.piece_of_work)
    return _APPROVED


async def _ask_lead(actor: Actor, leader: str, plan: str, call: Call) -> str:
    about = f" for task {actor.task.id}" if actor.task else ""
    text = f"This is my plan{about}. I can change nothing until you answer with approve_plan set.\n\n{plan}"
    await ask_and_wait(actor, [leader], text, call, plan_for=actor.piece_of_work)
    await _amend(actor)
    if actor.gate.permissions.mode == "plan":
        raise ToolError(
            "Your plan has not been approved. Read your mail, and call ExitPlanMode again when you are ready."
        )
    return _APPROVED


async def _amend(actor: Actor, **facts: Unpack[AssignmentUpdate]) -> None:
    """With no facts, this takes in what the lead has written to the assignment."""
    actor.assignment = await actor.store.amend_assignment(actor.name, **facts)
    actor.review_permissions()


def plan_mode_tools(actor: Actor) -> list[AnyTool]:
    return [
        Tool(
            name="EnterPlanMode",
            description=packaged_text(__package__, "enter_plan_mode.md"),
            arguments=Arguments,
            run=partial(enter_plan_mode, actor),
            access=touches_nothing,
            summary=lambda _: "",
            replayable=True,
        ),
        Tool(
            name="ExitPlanMode",
            description=packaged_text(__package__, "exit_plan_mode.md"),
            arguments=ExitArguments,
            run=partial(exit_plan_mode, actor),
            access=touches_nothing,
            summary=lambda arguments: arguments.plan,
            replayable=True,
        ),
    ]
