"""What follows an agent's end. The supervisor does it, so it is the same however the agent ended."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from orchestrate.agents.transcript import Condensed, Replied
from orchestrate.budget.ledger import Total
from orchestrate.config.names import RUNTIME
from orchestrate.errors import OrchestrateError
from orchestrate.events import AgentEnded, TaskFailed
from orchestrate.mailbox.mail import Notice
from orchestrate.models.messages import text_of
from orchestrate.runs.assignment import Report
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.roster import Member, depart
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runtime import prompts
from orchestrate.runtime.hooks.firing import RunHooks
from orchestrate.runtime.landing.report_files import write_report
from orchestrate.runtime.landing.salvage import holds_loose_work, keep_unlanded_work, save_work
from orchestrate.runtime.roles.restarts import MAX_RESTARTS
from orchestrate.store.files import StoreError
from orchestrate.tasks import claims, planning
from orchestrate.tasks.task import Task
from orchestrate.text import plural


@dataclass(frozen=True)
class ExitHandler:
    store: RunStore
    run: Run
    repository: RunRepository
    hooks: RunHooks

    async def clear_up_after(self, name: str, *, stopped_because: str | None, death: str | None) -> None:
        """The roster says that the agent has gone only at the very end, so nobody takes the run for quiet too early."""
        store = self.store
        member = (await store.roster.read()).members[name]
        if (await store.board.read()).drafts:
            await store.board.commit(planning.withdraw, name)
        died = death is not None
        why = f"It died {MAX_RESTARTS + 1} times. {death}" if died else stopped_because
        may_return = False
        if member.is_child:
            may_return = await self._conclude_child(member, why, died) and not stopped_because
        else:
            await self._conclude_teammate(member, why or "It used up its model calls between tasks.", died)
        if may_return and any(mail.wakes_model for mail in await store.mailbox.unread(name)):
            await store.amend_member(name, due=True)
        await store.roster.update(
            partial(depart, name=name, state="dead" if died else "stopped", may_return=may_return)
        )

    async def set_aside(self, name: str) -> None:
        """The run is ending under this agent. Its work is made safe, and it will go on if the run does."""
        if (await self.store.roster.read()).members[name].is_child:
            await self._save_work_or_warn(name, goes_on=True)
        await self.store.amend_member(name, state="stopped", due=True)

    async def _conclude_child(self, member: Member, why: str | None, died: bool) -> bool:
        """Report to the parent, once per life. Returns whether unread mail should start another."""
        store, name = self.store, member.name
        assignment = await store.assignment(name).read()
        if assignment.announced >= assignment.lives:
            return not died
        records, _ = await store.transcript(name).read()
        replies = [record for record in records if isinstance(record, Replied)]
        models = [record.model for record in records if isinstance(record, Replied | Condensed) and record.model]
        last_words = next((text for reply in reversed(replies) if (text := text_of(reply.content))), "")
        unreported = Report(status="failed" if died else "killed", text=last_words, error=why)
        report = assignment.reports[-1] if assignment.has_reported else unreported
        spent = (await store.tally.read()).by_agent.get(name, Total())
        is_priced = all(
            map(self.run.catalogue.facts, set(models))
        )  # The ledger lacks the calls that reported no usage.
        report = replace(report, calls=len(models), usage=spent.usage, cost_usd=spent.cost_usd if is_priced else None)
        merges_itself = assignment.merges_itself and report.status == "completed"
        await self._save_work_or_warn(name, publish=not merges_itself)
        assignment = await store.amend_assignment(name, reports=(*assignment.reports[: assignment.lives - 1], report))

        text = prompts.child_report(name, assignment)
        file = await write_report(store, name, text)
        if not member.foreground and member.parent:
            is_far = self.repository.is_shared and not (await store.roster.read()).members[member.parent].is_leader
            notice = Notice(prompts.shortened(text, None if is_far else file))
            await store.deliver(RUNTIME, member.parent, f"report/{name}/{assignment.lives}", notice, revive=not why)
        await self.store.emit(AgentEnded(name, report.status))
        await store.amend_assignment(name, announced=assignment.lives)
        return report.status == "completed"

    async def _save_work_or_warn(self, name: str, *, publish: bool = True, goes_on: bool = False) -> None:
        try:
            await save_work(self.repository, self.hooks, name, publish=publish, goes_on=goes_on)
        except StoreError:
            raise
        except OrchestrateError as error:
            await self.store.warn(
                f"The work of {name} could not be put on a branch ({error}). See {self.store.worktrees / name}"
            )

    async def _conclude_teammate(self, member: Member, why: str, died: bool) -> None:
        board, name = self.store.board, member.name
        task = (await board.read()).held_by(name)
        await self.repository.collect(member)
        if task and task.status == "in_progress":
            await self._hand_back(member, task, why, died)
        elif await holds_loose_work(self.repository, member):
            await self._save_work_or_warn(name)
        await self.repository.forget_snapshot(name)
        kept = prompts.loose_work(name, await self.store.assignment(name).read())
        if kept and self.run.record.kind == "run":  # A job's result names it.
            await self.store.warn(kept)
        await board.commit(planning.unassign, name)
        await self.store.emit(AgentEnded(name, "failed" if died else "killed"))
        if member.parent and (died or why != prompts.TEAM_DELETED):
            held = f" Task {task.id} {'has failed' if died else 'is back on the board'}." if task else ""
            text = f"Teammate {name} has stopped. {why}{held} {kept}".strip()
            await self.store.post(RUNTIME, member.parent, f"gone/{name}", Notice(text))

    async def _hand_back(self, member: Member, task: Task, why: str, died: bool) -> None:
        """A task that keeps killing its teammate fails, and is not passed on to kill another."""
        board = self.store.board
        with suppress(OrchestrateError):  # Then its worktree is kept instead.
            worktree = self.repository.worktree(member.worktree_name)
            await worktree.recover()
            if commit := await keep_unlanded_work(self.repository, worktree, task):
                await self.repository.private.mark_safe(commit)
        with suppress(claims.ClaimLostError):
            if died or task.attempts >= self.run.options.attempts:
                out_of_attempts = f"It did not land in {plural(task.attempts, 'attempt')}. {task.feedback}"
                error = f"Its teammate, {member.name}, has stopped. {why}" if died else out_of_attempts
                await board.commit(claims.fail, task, error)
                await self.store.emit(TaskFailed(task.id, error))
            else:
                await board.commit(claims.release, task)
