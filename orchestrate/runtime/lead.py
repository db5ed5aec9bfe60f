"""The lead: plans, then sleeps until there is a question, a failure or a drained board."""

from orchestrate.agents.framing import notice
from orchestrate.concurrency import race
from orchestrate.runtime import prompts
from orchestrate.runtime.actor import Actor
from orchestrate.runtime.roster import Member
from orchestrate.runtime.run import Run
from orchestrate.runtime.team_tools.board import describe_board
from orchestrate.runtime.toolsets import lead_tools
from orchestrate.tasks.state import BoardState
from orchestrate.tasks.task import Task
from orchestrate.text import plural

# A lead that answers every drained board with more tasks would never let the run end.
MAX_ROUNDS = 10
_TASKS_SHOWN = 100


class Lead(Actor):
    needs_place = False

    def __init__(self, run: Run, member: Member) -> None:
        self._view = run.worktree(member.name)
        super().__init__(run, member, lead_tools(self), self._view)
        self.failure: str | None = None
        self._reported: set[tuple[str, int]] = set()
        self._rounds = 0

    async def work(self) -> None:
        options = self.run.options
        await self._view.reset(await self.run.repository.tip())
        state = await self.store.board.read()
        brief = prompts.lead_brief(self.run, describe_board(state, _TASKS_SHOWN) if state.tasks else None)
        await self.begin(options.lead_model or options.model, prompts.LEAD_PROMPT, brief)
        knows_it_drained = not state.tasks
        while await self._take_turn() and not options.dry_run:
            state = await self.store.board.read()
            if state.is_drained() and knows_it_drained and not self._unreported(state, "completed", "failed"):
                return
            await self.rest("idle")
            await race(self.agent.wait_for_mail, self._wait_for_news)
            knows_it_drained = await self._report()
            if self._rounds > MAX_ROUNDS:
                self.failure = f"The lead was still adding work after {plural(MAX_ROUNDS, 'round')}."
                return

    async def _take_turn(self) -> bool:
        self.agent.calls_left = self.run.options.max_turns
        end = await self.turn()
        await self.store.amend_record(result=self.agent.conversation.last_words or None)
        if not end.succeeded:
            self.failure = f"The lead could not go on. {end.explanation}"
        return end.succeeded

    async def _wait_for_news(self) -> None:
        await self.store.board.until(lambda state: state.is_drained() or self._unreported(state, "failed"))

    async def _report(self) -> bool:
        """Bring the lead up to date. Returns whether it was told that the board has drained."""
        state = await self.store.board.read()
        drained = state.is_drained()
        landed, failed = self._unreported(state, "completed"), self._unreported(state, "failed")
        self._reported |= {(task.id, task.fence) for task in (*landed, *failed)}
        self._rounds += drained
        news = [prompts.results_report(landed)] if landed else []
        news += [f"Task {task.id} ({task.subject}) failed. {task.error}" for task in failed]
        if drained:
            news.append(
                f"The board has drained: nothing runs and nothing can start.\n{describe_board(state, _TASKS_SHOWN)}"
            )
            if failure := (await self.store.record.read()).tolerated_failure:
                news.append(f"The run cannot succeed until its check passes. {failure}")
        if (tip := await self.run.repository.tip()) != self._view.base:
            await self._view.reset(tip)
            news.append("Your files now show all that has landed. What you read earlier may have changed.")
        if news:
            await self.agent.tell(notice("\n\n".join(news)))
        return drained

    def _unreported(self, state: BoardState, *statuses: str) -> list[Task]:
        if not any(state.counts[status] for status in state.counts if status in statuses):
            return []  # The usual case for failures, and it is asked at every change of the board.
        return [t for t in state.tasks.values() if t.status in statuses and (t.id, t.fence) not in self._reported]
