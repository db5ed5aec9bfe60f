"""Actors as trio tasks. Every other host ends up here too, in a process of its own."""

from dataclasses import dataclass

from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.roles.guest import Guest
from orchestrate.runtime.roles.subagent import Child
from orchestrate.runtime.roles.teammate import Teammate


@dataclass(frozen=True)
class TaskHost:
    execution: Execution

    async def run(self, name: str) -> str:
        repository, store = self.execution.repository, self.execution.run.store
        member, assignment = (await store.roster.read()).members[name], await store.assignment(name).read()
        if repository.is_shared or not member.is_child or (assignment.site and assignment.site.worktree):
            await repository.open()
        await (Child if member.is_child else Guest if member.is_guest else Teammate)(
            self.execution, member, assignment
        ).live()
        return ""
