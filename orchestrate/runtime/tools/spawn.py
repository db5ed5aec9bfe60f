"""The `Agent` tool. It writes an assignment and adds a member to the roster; the supervisor does the rest."""

from functools import partial
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from orchestrate.agents.transcript import Began
from orchestrate.concurrency import race
from orchestrate.config.model_choice import check_user_brought_in
from orchestrate.config.names import RESERVED_NAMES
from orchestrate.config.options import Options
from orchestrate.events import AgentSpawned
from orchestrate.extensions.definitions import Definition
from orchestrate.policy.access import StartsAgent
from orchestrate.runs.assignment import Assignment
from orchestrate.runs.roster import Kind, Member, Roster, amend, join, wake
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.landing.report_files import report_to_read
from orchestrate.runtime.tools.merge import merge_unasked
from orchestrate.text import packaged_text
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError

_NO_REMOTE = (
    "This run has no other machines: it was not started with --store and --remote. "
    "Leave out isolation, or choose a type of agent that is not remote."
)


class SpawnArguments(Arguments, kw_only=True):
    description: Annotated[str, Meta(description="The job in a few words")] = ""
    prompt: Annotated[str, Meta(pattern=r"\S")]
    subagent_type: str | None = None
    model: Annotated[
        str | None, Meta(description="sonnet, opus, haiku, fable or an id. By default the type's, or yours")
    ] = None
    run_in_background: bool = False
    name: Annotated[str | None, Meta(description="To reach it by with SendMessage")] = None
    isolation: Annotated[
        Literal["worktree", "remote"] | None,
        Meta(description="Keep its changes apart until you Merge them; remote: on another machine, if the run has any"),
    ] = None
    mode: Annotated[Literal["plan"] | None, Meta(description="Read-only; a teammate until you approve its plan")] = None


async def spawn(actor: Actor, arguments: SpawnArguments, call: Call, skill: str | None = None) -> str:
    kind = await _kind(actor, arguments)
    role = None if kind == "fork" else actor.run.definition(_type(actor, arguments))
    in_background = arguments.run_in_background or actor.member.kind == "coordinator" or bool(role and role.background)
    wanted = Member(
        name=arguments.name or "",
        kind=kind,
        parent=actor.name,
        origin=call.id,
        role=role.name if role else None,
        can_edit=role is None or any(map(role.offers, ("Write", "Edit", "NotebookEdit"))),
        foreground=kind == "subagent" and not in_background,
        wants_remote=arguments.isolation == "remote" or bool(role and role.is_remote),
        state="stopped",  # Until its assignment is written.
    )
    if wanted.wants_remote and not actor.repository.is_shared:
        raise ToolError(_NO_REMOTE)
    if (await actor.store.record.read()).plan_awaits_approval:
        if kind == "teammate" or wanted.can_edit:
            raise ToolError(prompts.NOT_BEFORE_APPROVAL)
        arguments = replace(arguments, mode="plan")  # Or it could still write by a command.
    assignment = await _assignment(actor, arguments, wanted, role)
    if kind != "teammate":  # It outlives the turn.
        assignment = replace(assignment, skills=tuple(each.name for each in actor.skills.in_force), own_skill=skill)
    await actor.sync.save()  # A child on another machine starts from that.
    name = await _enrol(actor, wanted, assignment)
    if kind == "teammate":
        return f"Teammate {name} has joined. It takes tasks from the board, and you can reach it with SendMessage."
    if not wanted.foreground:
        return f"Started {name} in the background. {_notice_follows(actor, name)}"
    async with actor.waiting():
        is_sent_away = await race(partial(_reports, actor, name), partial(_is_sent_away, actor))
    if is_sent_away and await _move_to_background(actor, name):
        shares = " It works in your files: keep out of its way." if assignment.isolation == "none" else ""
        return f"The user moved {name} to the background.{shares} {_notice_follows(actor, name)}"
    return await _take_report(actor, name, call)


def _notice_follows(actor: Actor, name: str) -> str:
    file = (
        f"\nOutput file: {actor.store.report_file(name)}" if actor.run.has_users_files else ""
    )  # The driver writes it.
    return f"One notice follows when it ends.{file}"


def _type(actor: Actor, arguments: SpawnArguments) -> str:
    return arguments.subagent_type or ("worker" if actor.member.kind == "coordinator" else "general-purpose")


async def _kind(actor: Actor, arguments: SpawnArguments) -> Kind:
    if (arguments.subagent_type or "").lower() == "fork":
        if actor.member.kind in ("fork", "coordinator"):
            raise ToolError(
                f"A {actor.member.kind} cannot fork. Do the work yourself, or choose another subagent_type."
            )
        if arguments.model:
            raise ToolError("A fork runs on your own model, which is what makes it cheap. Leave model out.")
        return "fork"
    record = await actor.store.record.read()
    is_in_team = actor.member.is_leader and (record.team or (record.kind == "run" and record.branch))
    return "teammate" if arguments.name and is_in_team else "subagent"


async def _assignment(actor: Actor, arguments: SpawnArguments, member: Member, role: Definition | None) -> Assignment:
    agent = actor.agent
    model = arguments.model or (role.named_model if role else None) or "inherit"
    if arguments.model not in (None, "inherit"):
        check_user_brought_in(model, actor.run.options, actor.run.catalogue, [agent.conversation.opening.model])
    assignment = Assignment(
        prompt=arguments.prompt,
        description=arguments.description,
        model=agent.conversation.opening.model if model == "inherit" else actor.run.catalogue.resolve(model),
        effort=agent.effort,
        mode=actor.gate.permissions.mode,
        must_plan=arguments.mode == "plan",
        site=actor.site,
        isolation="on_write",
    )
    if member.kind == "fork":
        seen = {str(path): file.digest for path, file in agent.toolbox.workspace.seen.items()}
        assignment = replace(assignment, tools=tuple(tool.name for tool in agent.toolbox.own()), seen=seen)
    if arguments.isolation or (role and role.isolated):
        await actor.repository.open()  # Outside a repository, this says why not.
        return replace(assignment, isolation="at_once")
    if actor.site.is_view:
        return assignment
    if actor.sync.is_synced:  # The two may not stay on one machine.
        return replace(assignment, isolation="at_once", merges_itself=member.foreground)
    if not member.foreground:
        return assignment
    is_alone = sum(call.name == "Agent" for call in agent.conversation.last_calls) <= 1
    # A parent that has not yet left its own parent's files has none to lend.
    has_own_files = agent.toolbox.before_first_change is None
    return (
        replace(assignment, isolation="none") if is_alone and has_own_files else replace(assignment, merges_itself=True)
    )


async def _enrol(actor: Actor, wanted: Member, assignment: Assignment) -> str:
    store = actor.store
    roster = await store.roster.update(partial(_admit, wanted, actor.run.options))
    member = next(member for member in roster.members.values() if member.origin == wanted.origin)
    if not (await store.assignment(member.name).read()).prompt:
        if member.kind == "fork":
            await _inherit_conversation(actor, member.name, assignment.prompt)
        await store.assignment(member.name).update(lambda _: assignment)
    if member.is_gone and member.phase == "wanted" and not (await store.assignment(member.name).read()).announced:
        await store.roster.update(partial(wake, name=member.name, foreground=wanted.foreground))
        await actor.store.emit(AgentSpawned(member.name, member.kind, actor.name, assignment.description))
    return member.name


def _admit(wanted: Member, options: Options, roster: Roster) -> Roster:
    members = roster.members.values()
    if any(member.origin == wanted.origin for member in members):
        return roster
    assert wanted.parent
    if wanted.name.lower() in RESERVED_NAMES:
        raise ToolError(f"The name {wanted.name!r} is reserved. Choose another.")
    if wanted.is_child and sum(each.is_child for each in roster.lineage(wanted.parent)) >= options.max_depth:
        raise ToolError(
            f"Subagents nest {options.max_depth} deep at most, and you are at that depth. Do this yourself."
        )
    if sum(member.origin is not None for member in members) >= options.max_subagents:
        raise ToolError(f"This run has spawned its limit of {options.max_subagents} agents. Do the rest yourself.")
    return join(
        roster, replace(wanted, name=wanted.name or roster.unused_name("fork" if wanted.kind == "fork" else "agent"))
    )


async def _inherit_conversation(actor: Actor, name: str, directive: str) -> None:
    """Up to the directive, every fork of one reply sends the same bytes, which begin with its parent's last request."""
    conversation, transcript = actor.agent.conversation, actor.store.transcript(name)
    opening = conversation.opening
    await transcript.append(Began(opening.model, opening.system, opening.tools))
    await transcript.append(conversation.bequest(prompts.FORK_PLACEHOLDER, prompts.fork_directive(name, directive)))


async def _reports(actor: Actor, name: str) -> bool:
    await actor.store.assignment(name).until(lambda assignment: assignment.announced)
    return False


async def _is_sent_away(actor: Actor) -> bool:
    await actor.commands.wait_until_sent_to_background()
    return True


async def _move_to_background(actor: Actor, name: str) -> bool:
    """Not a child that is already leaving: it may have been decided that no notice is sent."""
    has_moved = False

    def moved(roster: Roster) -> Roster:
        nonlocal has_moved
        has_moved = not roster.members[name].is_gone and roster.members[name].phase in ("wanted", "present")
        return amend(roster, name, foreground=False) if has_moved else roster

    await actor.store.roster.update(moved)
    if has_moved:
        await actor.store.amend_assignment(name, merges_itself=False)
    return has_moved


async def _take_report(actor: Actor, name: str, call: Call) -> str:
    assignment = await actor.store.assignment(name).until(
        lambda assignment: assignment if assignment.announced else None
    )
    outcome = None
    if assignment.merges_itself and assignment.work and assignment.reports[0].status == "completed":
        outcome = await merge_unasked(actor, name, assignment.work, call)
        await actor.repository.keep_agent_work(name)
        assignment = await actor.store.assignment(name).read()
    report = await report_to_read(actor.store, name, prompts.child_report(name, assignment, outcome))
    if assignment.reports[-1].status != "completed":
        raise ToolError(report)
    return report


def spawn_tools(actor: Actor) -> list[AnyTool]:
    return [
        Tool(
            name="Agent",
            description=packaged_text(__package__, "agent.md"),
            arguments=SpawnArguments,
            run=partial(spawn, actor),
            access=lambda arguments, _: [StartsAgent(_type(actor, arguments))],
            summary=lambda arguments: arguments.description or arguments.prompt,
            delegates=True,
            replayable=True,
        )
    ]
