"""The teammate that stands for an MCP client. The client claims its tasks, does them, and reads its mail."""

from orchestrate.runtime.roles.runners.guest import GuestRunner, wait_for_guest
from orchestrate.runtime.roles.runners.runner import Runner
from orchestrate.runtime.roles.teammate import Teammate
from orchestrate.tasks.task import Task


class Guest(Teammate):
    async def work(self) -> None:
        await self.recover()
        while True:
            await self.me.rest("idle")
            seconds = self.run.options.work_timeout
            await self.work_on(await wait_for_guest(self.store, self.name, seconds, self._wait_for_claim))

    def runner_for(self, task: Task | None) -> Runner:
        return GuestRunner(self, None, task)

    async def _wait_for_claim(self) -> Task:
        return await self.store.board.until(lambda state: state.held_by(self.name))
