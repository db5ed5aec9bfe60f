"""`exec`: one headless agent in the user's own directory."""

from orchestrate.agents.briefing import ENGINEER_PROMPT
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.events import RunStarted
from orchestrate.runtime.actor import Actor
from orchestrate.runtime.driver import AskUser, Verdict, connected, drive
from orchestrate.runtime.roster import MAIN, Member, join
from orchestrate.runtime.run import Run
from orchestrate.runtime.toolsets import worker_tools
from orchestrate.tasks import claims
from orchestrate.tasks.task import Task


class Main(Actor):
    needs_place = False

    def __init__(self, run: Run, member: Member) -> None:
        super().__init__(run, member, worker_tools(run, self), None)
        self.end: TurnEnd | None = None

    async def work(self) -> None:
        options = self.run.options
        assert self.run.record.prompt
        await self.begin(options.model, options.system_prompt or ENGINEER_PROMPT, self.run.record.prompt)
        self.agent.calls_left = options.max_turns
        self.end = await self.turn()

    async def set_status(self, task: Task, status: str, reason: str) -> str:
        """Its edits are already in the user's files, so there is nothing to land: the board is only its checklist."""
        board = self.store.board
        if task.status != "in_progress" or task.owner != self.name:
            (task,) = await board.commit(claims.claim, task.id, self.name)
        if status == "completed":
            await board.commit(claims.complete, task)
        elif status == "failed":
            await board.commit(claims.fail, task, reason)
        return f"Task {task.id} is {status}."


async def run_solo(run: Run, ask: AskUser | None) -> None:
    """How it went is in the store afterwards. Raises `UsageError` if it could not start."""

    async def work() -> Verdict:
        async with connected(run, filter(None, (run.options.model, run.options.fallback_model))):
            await run.emit(RunStarted(run.store.id, None, None))
            roster = await run.store.roster.update(lambda roster: join(roster, Member(name=MAIN, kind="main")))
            main = Main(run, roster.members[MAIN])
            await main.live()
        end = main.end
        assert end
        status = end.error.status if end.error else None
        words = main.agent.conversation.last_words or None
        await run.store.amend_record(result=words, ending=end.ending, api_error_status=status)
        if end.succeeded:
            return Verdict("completed")
        return Verdict("stopped" if end.ending is Ending.MAX_TURNS else "failed", end.explanation)

    await drive(run, work, None, ask)
