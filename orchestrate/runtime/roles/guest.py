"""A guest's seat in the run: a teammate that takes no task by itself, and leaves its mail to its client."""

from orchestrate.runtime.roles.runners.guest import GuestRunner, wait_for_guest
from orchestrate.runtime.roles.runners.runner import Runner
from orchestrate.runtime.roles.teammate import Teammate
from orchestrate.tasks.task import Task


class Guest(Teammate):
    async def work(self) -> None:
        await self.pick_up()
        while True:
            await self.rest("idle")
            await self.see_through(await wait_for_guest(self, self._wait_for_claim))

    async def resume(self) -> None:
        """It brings its own model, so it takes none of the `-j` places."""
        await self.update_roster(state="working", phase="present")

    def runner_for(self, task: Task | None) -> Runner:
        return GuestRunner(self, None, task)

    async def _wait_for_claim(self) -> Task:
        return await self.store.board.until(lambda state: state.held_by(self.name))
