"""The `Agent` tool. It writes an assignment and adds a member to the roster; the supervisor does the rest."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from orchestrate.agents.agent import Agent
from orchestrate.agents.transcript import Began
from orchestrate.concurrency import race
from orchestrate.config.model_choice import check_user_brought_in
from orchestrate.config.names import RESERVED_NAMES
from orchestrate.config.options import Options
from orchestrate.events import AgentSpawned
from orchestrate.extensions.definitions import Definition
from orchestrate.policy.access import StartsAgent
from orchestrate.runs.assignment import Assignment
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.roster import Kind, Member, Roster, amend, join, wake
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.skills import SkillSet
from orchestrate.runtime.actor.sync import WorktreeSync
from orchestrate.runtime.landing.report_files import report_to_read
from orchestrate.runtime.tools.merge import MergeTools, who_delegates
from orchestrate.text import packaged_text
from orchestrate.tools.background import BackgroundCommands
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


@dataclass(frozen=True)
class SpawnTools:
    run: Run
    store: RunStore
    repository: RunRepository
    me: Membership
    agent: Agent
    skills: SkillSet
    sync: WorktreeSync
    commands: BackgroundCommands
    merging: MergeTools

    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                name="Agent",
                offered_to=who_delegates(self.run.options),
                description=packaged_text(__package__, "agent.md"),
                arguments=SpawnArguments,
                run=self.spawn,
                access=lambda arguments, _: [StartsAgent(self._type(arguments))],
                summary=lambda arguments: arguments.description or arguments.prompt,
                delegates=True,
                replayable=True,
            )
        ]

    async def spawn(self, arguments: SpawnArguments, call: Call, skill: str | None = None) -> str:
        kind = await self._kind(arguments)
        role = None if kind == "fork" else self.run.definition(self._type(arguments))
        is_coordinator = self.me.member.kind == "coordinator"
        in_background = arguments.run_in_background or is_coordinator or bool(role and role.background)
        wanted = Member(
            name=arguments.name or "",
            kind=kind,
            parent=self.me.name,
            origin=call.id,
            role=role.name if role else None,
            can_edit=role is None or any(map(role.offers, ("Write", "Edit", "NotebookEdit"))),
            foreground=kind == "subagent" and not in_background,
            wants_remote=arguments.isolation == "remote" or bool(role and role.is_remote),
            state="stopped",  # Until its assignment is written.
        )
        if wanted.wants_remote and not self.repository.is_shared:
            raise ToolError(_NO_REMOTE)
        if (await self.store.record.read()).plan_awaits_approval:
            if kind == "teammate" or wanted.can_edit:
                raise ToolError(prompts.NOT_BEFORE_APPROVAL)
            arguments = replace(arguments, mode="plan")  # Or it could still write by a command.
        assignment = await self._assignment(arguments, wanted, role)
        if kind != "teammate":  # It outlives the turn.
            assignment = replace(assignment, skills=tuple(each.name for each in self.skills.in_force), own_skill=skill)
        await self.sync.save()  # A child on another machine starts from that.
        name = await self._add_member(wanted, assignment)
        if kind == "teammate":
            return f"Teammate {name} has joined. It takes tasks from the board, and you can reach it with SendMessage."
        if not wanted.foreground:
            return f"Started {name} in the background. {self._notice_follows(name)}"
        async with self.me.waiting():
            is_sent_away = await race(partial(self._reports, name), self._is_sent_away)
        if is_sent_away and await self._move_to_background(name):
            shares = " It works in your files: keep out of its way." if assignment.isolation == "none" else ""
            return f"The user moved {name} to the background.{shares} {self._notice_follows(name)}"
        return await self._take_report(name, call)

    def _notice_follows(self, name: str) -> str:
        file = f"\nOutput file: {self.store.report_file(name)}"  # The driver writes it, on the user's machine.
        return f"One notice follows when it ends.{file if self.run.has_users_files else ''}"

    def _type(self, arguments: SpawnArguments) -> str:
        return arguments.subagent_type or ("worker" if self.me.member.kind == "coordinator" else "general-purpose")

    async def _kind(self, arguments: SpawnArguments) -> Kind:
        if (arguments.subagent_type or "").lower() == "fork":
            if self.me.member.kind in ("fork", "coordinator"):
                raise ToolError(
                    f"A {self.me.member.kind} cannot fork. Do the work yourself, or choose another subagent_type."
                )
            if arguments.model:
                raise ToolError("A fork runs on your own model, which is what makes it cheap. Leave model out.")
            return "fork"
        record = await self.store.record.read()
        is_in_team = self.me.member.is_leader and (record.team or (record.kind == "run" and record.branch))
        return "teammate" if arguments.name and is_in_team else "subagent"

    async def _assignment(self, arguments: SpawnArguments, member: Member, role: Definition | None) -> Assignment:
        agent = self.agent
        model = arguments.model or (role.named_model if role else None) or "inherit"
        if arguments.model not in (None, "inherit"):
            check_user_brought_in(model, self.run.options, self.run.catalogue, [agent.conversation.opening.model])
        assignment = Assignment(
            prompt=arguments.prompt,
            description=arguments.description,
            model=agent.conversation.opening.model if model == "inherit" else self.run.catalogue.resolve(model),
            effort=agent.effort,
            mode=agent.toolbox.gate.permissions.mode,
            must_plan=arguments.mode == "plan",
            site=self.me.site,
            isolation="on_write",
        )
        if member.kind == "fork":
            files = agent.toolbox.workspace.seen.items()
            seen = {str(path): file.digest for path, file in files if not file.is_partly_known}
            assignment = replace(assignment, tools=tuple(tool.name for tool in agent.toolbox.own()), seen=seen)
        if arguments.isolation or (role and role.isolated):
            await self.repository.open()  # Outside a repository, this says why not.
            return replace(assignment, isolation="at_once")
        if self.me.site.is_view:
            return assignment
        if self.sync.may_change_machine:  # The two may not stay on one machine.
            return replace(assignment, isolation="at_once", merges_itself=member.foreground)
        if not member.foreground:
            return assignment
        is_alone = sum(call.name == "Agent" for call in agent.conversation.last_calls) <= 1
        # A parent that has not yet left its own parent's files has none to lend.
        has_own_files = agent.toolbox.before_first_change is None
        return (
            replace(assignment, isolation="none")
            if is_alone and has_own_files
            else replace(assignment, merges_itself=True)
        )

    async def _add_member(self, wanted: Member, assignment: Assignment) -> str:
        store = self.store
        roster = await store.roster.update(partial(_admit, wanted, self.run.options))
        member = next(member for member in roster.members.values() if member.origin == wanted.origin)
        if not (await store.assignment(member.name).read()).prompt:
            if member.kind == "fork":
                await self._inherit_conversation(member.name, assignment.prompt)
            await store.assignment(member.name).update(lambda _: assignment)
        if member.is_gone and member.phase == "wanted" and not (await store.assignment(member.name).read()).announced:
            await store.roster.update(partial(wake, name=member.name, foreground=wanted.foreground))
            await self.store.emit(AgentSpawned(member.name, member.kind, self.me.name, assignment.description))
        return member.name

    async def _inherit_conversation(self, name: str, directive: str) -> None:
        """Up to the directive, all forks of one reply send the same bytes, starting with the parent's last request."""
        conversation, transcript = self.agent.conversation, self.store.transcript(name)
        opening = conversation.opening
        await transcript.append(Began(opening.model, opening.system, opening.tools))
        await transcript.append(
            conversation.for_fork(prompts.FORK_PLACEHOLDER, prompts.fork_directive(name, directive))
        )

    async def _reports(self, name: str) -> bool:
        await self.store.assignment(name).until(lambda assignment: assignment.announced)
        return False

    async def _is_sent_away(self) -> bool:
        await self.commands.wait_until_sent_to_background()
        return True

    async def _move_to_background(self, name: str) -> bool:
        """Not a child that is already leaving: it may have been decided that no notice is sent."""
        has_moved = False

        def moved(roster: Roster) -> Roster:
            nonlocal has_moved
            has_moved = not roster.members[name].is_gone and roster.members[name].phase in ("wanted", "present")
            return amend(roster, name, foreground=False) if has_moved else roster

        await self.store.roster.update(moved)
        if has_moved:
            await self.store.amend_assignment(name, merges_itself=False)
        return has_moved

    async def _take_report(self, name: str, call: Call) -> str:
        assignment = await self.store.assignment(name).until(
            lambda assignment: assignment if assignment.announced else None
        )
        outcome = None
        if assignment.merges_itself and assignment.work and assignment.reports[0].status == "completed":
            outcome = await self.merging.merge_unasked(name, assignment.work, call)
            await self.repository.keep_agent_work(name)
            assignment = await self.store.assignment(name).read()
        report = await report_to_read(self.store, name, prompts.child_report(name, assignment, outcome))
        if assignment.reports[-1].status != "completed":
            raise ToolError(report)
        return report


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
