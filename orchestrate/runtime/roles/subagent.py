"""A subagent or a fork: does one job for its parent and reports. Mail revives it."""

from pathlib import Path

from msgspec.structs import replace

from orchestrate.agents.briefing import ENGINEER_PROMPT
from orchestrate.agents.turn import TurnEnd
from orchestrate.errors import OrchestrateError
from orchestrate.extensions.definitions import Definition
from orchestrate.runs.assignment import Assignment, Report
from orchestrate.runs.roster import Member
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.execution.programs import check_is_no_program
from orchestrate.runtime.tools.toolset import Toolset
from orchestrate.store.files import StoreError
from orchestrate.text import one_line, well_formed
from orchestrate.tools.workspace import SeenFile


class Child(Actor):
    def __init__(self, execution: Execution, member: Member, assignment: Assignment) -> None:
        run, repository = execution.run, execution.repository
        assert assignment.site
        self._source = repository.relocated(assignment.site)
        super().__init__(execution, member, assignment, self._source)
        self._role = run.definition(member.role) if member.role else None
        self.equip(Toolset(self).for_role(self._role, assignment.model or run.options.model), self._role)
        workspace = self.agent.toolbox.workspace
        workspace.note_seen({self._here(path): SeenFile(digest) for path, digest in assignment.seen.items()})

    async def work(self) -> None:
        await self.me.update_roster(due=False)
        if self.me.assignment.has_reported:
            if not await self.agent.has_mail():  # It read the mail that woke it just before it ended.
                return
            lives = self.me.assignment.lives + 1
            await self.me.amend_assignment(lives=lives, merges_itself=False, left_behind=())
        earlier_denials = len(self.agent.conversation.denied)
        await self.me.resume()
        try:
            check_is_no_program(self._role)
            if self.me.member.kind == "fork":
                self._take_role(None, await self._parents_role())
            await self._prepare()
            await self.hooks.child_starts(self.me.assignment.lives)
            self.agent.calls_left = self.max_turns
            end = await self.turns_until_settled()
            report = self._report(end, earlier_denials)
        except StoreError:
            raise
        except OrchestrateError as error:
            report = Report(status="failed", error=well_formed(str(error)))
        await self.background.stop(f"Its parent, {self.name}, has ended.")
        await self.sync.save()
        await self.store.assignment(self.name).update(
            lambda assignment: replace(assignment, reports=(*assignment.reports, report))
        )

    def _here(self, parents_path: str) -> Path:
        assert self.me.assignment.site
        path, there = Path(parents_path), self.me.assignment.site.directory
        return self._source.directory / path.relative_to(there) if path.is_relative_to(there) else path

    async def _prepare(self) -> None:
        assignment, is_revived = self.me.assignment, self.me.assignment.lives > 1
        is_apart = assignment.work or not self.run.has_users_files or (self.store.worktrees / self.name).exists()
        # A revived child runs beside its parent, so it never shares the parent's files again.
        if assignment.isolation == "at_once" or is_apart or (is_revived and await self.repository.can_have_worktrees()):
            mark = f"life {assignment.lives}"
            is_news = is_revived and self.agent.conversation.mark != mark
            conflicts = await self.isolation.enter(self._source, assignment.work, mark if is_news else None)
            if is_news and self.agent.conversation.has_begun:
                details = await self.workplace.describe_conflicts(conflicts)
                await self.agent.tell(prompts.working_in(self.me.site.directory, conflicts, details), mark)
        elif assignment.isolation == "on_write":
            self.agent.toolbox.before_first_change = self._isolate
        if not self.agent.conversation.has_begun:
            assert assignment.model
            prompt = f"{(self._role and self._role.prompt) or ENGINEER_PROMPT}\n\n{prompts.CHILD_PROMPT}"
            may_land = self._source.is_view and self.me.member.can_edit
            guidance = f"{await self.workplace.commit_guidance()}\n\n" if may_land else ""
            await self.begin(assignment.model, prompt, guidance + assignment.prompt)

    async def _parents_role(self) -> Definition | None:
        parent = (await self.store.roster.read()).members[self.me.member.parent or ""]
        task = (await self.store.board.read()).tasks.get(parent.task or "")
        name = parent.role or (task.agent if task else None)
        return self.run.definition(name) if name else None

    async def _isolate(self) -> None:
        if await self.repository.can_have_worktrees():
            await self.isolation.enter(self._source, None)

    def _report(self, end: TurnEnd, earlier_denials: int) -> Report:
        conversation = self.agent.conversation
        denied = conversation.denied[earlier_denials:]
        return Report(
            status="completed" if end.succeeded else "failed",
            text=conversation.last_words,
            error=None if end.succeeded else end.explanation,
            denials=tuple(f"{call.name} {one_line(str(next(iter(call.input.values()), '')))}" for call in denied),
        )
