"""Actors as trio tasks. Every other host ends up here too, in a process of its own."""

from dataclasses import dataclass

from orchestrate.runs.run import Run
from orchestrate.runtime.roles.guest import Guest
from orchestrate.runtime.roles.subagent import Child
from orchestrate.runtime.roles.teammate import Teammate


@dataclass(frozen=True)
class TaskHost:
    shared: Run

    async def run(self, name: str) -> str:
        run, store = self.shared, self.shared.store
        member, assignment = (await store.roster.read()).members[name], await store.assignment(name).read()
        if run.remote or not member.is_child or (assignment.site and assignment.site.worktree):
            await run.open_repository()
        await (Child if member.is_child else Guest if member.is_guest else Teammate)(run, member, assignment).live()
        return ""
