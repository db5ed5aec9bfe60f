"""One attempt at a task: the runner works, and what it leaves is screened and submitted, or sent back."""

from dataclasses import dataclass

from orchestrate.events import TaskReturned, TaskSubmitted
from orchestrate.runs import marks
from orchestrate.runs.assignment import Declaration
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.actor import Actor
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.landing.gates.gate import Submission, TaskFailedError
from orchestrate.runtime.landing.submission import WorktreeChanges, enqueue, findings_in
from orchestrate.runtime.roles.runners.runner import Handover, Runner
from orchestrate.tasks import claims
from orchestrate.tasks.task import Task
from orchestrate.text import listing
from orchestrate.worktrees.workdir.worktree import Worktree


class OutOfTurnsError(Exception):
    pass


def declaration_of(author: Membership) -> Declaration | None:
    """Whether the teammate has declared its present attempt completed or failed."""
    declared, task = author.assignment.declared, author.task
    return declared if declared and task and declared.attempt == marks.attempt_at(task) else None


@dataclass(frozen=True)
class TaskAttempt:
    author: Actor
    runner: Runner
    worktree: Worktree
    task: Task

    async def make(self, ended: Handover | None) -> Task:
        """With `ended`, the runner has just worked. Returns the task as it then stands."""
        author, agent, task = self.author, self.author.agent, self.task
        reminders_given: set[str] = set()
        while True:
            handover, ended = ended or await self._work(), None
            declared_done = self._judge(handover)
            await author.background.stop(f"Its parent, {author.name}, has submitted its task.")
            if handover.fault:
                return await self._send_back([handover.fault])
            await author.workplace.relocking(self.worktree).mend(self.worktree.conflicted)
            submission = self._submission(declared_done)
            findings = await findings_in(submission)
            if await author.lost_files.tell():  # It may have meant to delete some.
                continue
            if findings:
                return await self._send_back(findings)
            commit = await submission.changes.commit()
            ignored = await self._ignored_files(commit)
            if ignored and "ignored" not in reminders_given:
                reminders_given.add("ignored")
                await agent.tell(prompts.ignored_files(ignored))
            elif "side work" not in reminders_given and (side_work := await self.worktree.side_work.find()):
                reminders_given.add("side work")
                await agent.tell(prompts.side_work(side_work))
            elif commit or declared_done:
                await author.repository.keep_side_work(self.worktree)
                if ignored:
                    await author.store.warn(
                        f"Task {task.id} wrote files that git ignores, which will not land: {listing(ignored)}"
                    )
                return await self._submit(commit or self.worktree.base)
            elif self.runner.no_changes and "no changes" not in reminders_given:
                reminders_given.add("no changes")
                await agent.tell(self.runner.no_changes)
            else:
                raise TaskFailedError(f"{author.name} changed nothing. {self._last_words_and_denials()}")

    async def _work(self) -> Handover:
        """A program or a guest makes no calls that we see, so all that goes while it works is its own doing."""
        if self.runner.makes_tool_calls:
            return await self.runner.work()
        await self.author.lost_files.tell()
        async with self.author.shared_files.watching(), self.worktree.known_files.changing():
            return await self.runner.work()

    def _judge(self, handover: Handover) -> bool:
        """Returns whether the runner itself declared the task completed."""
        end, declared = handover.end, declaration_of(self.author.me)
        if declared and declared.status == "failed":
            raise TaskFailedError(declared.reason)
        if not declared and self.author.is_out_of_turns(end):
            raise OutOfTurnsError
        if not declared and not end.succeeded:
            raise TaskFailedError(f"{end.explanation} {self._last_words_and_denials()}".strip())
        return declared is not None and declared.status == "completed"

    def _submission(self, is_declared_done: bool) -> Submission:
        author, changes = self.author, WorktreeChanges(self.worktree, self.task.subject)
        written = set(author.agent.toolbox.workspace.written())
        gate, policy = author.permissions.gate, author.run.policy
        return Submission(changes, author.name, gate, author.hooks, policy, self.task, is_declared_done, written)

    async def _ignored_files(self, commit: str | None) -> list[str]:
        """Of those that the author wrote. As a rule the commit holds them all, and git need not be asked."""
        changes = await self.worktree.changes_in(commit) if commit else ()
        held = {self.worktree.path / change.path for change in changes if change.status != "D"}
        written = self.author.agent.toolbox.workspace.written()
        return await self.worktree.ignored(path for path in written if path not in held)

    async def _send_back(self, findings: list[str]) -> Task:
        (returned,) = await self.author.store.board.commit(claims.send_back, self.task, "\n".join(findings))
        await self.author.store.emit(TaskReturned(returned.id, returned.feedback or ""))
        return returned

    async def _submit(self, commit: str) -> Task:
        author, task = self.author, self.task
        reason = declared.reason if (declared := declaration_of(author.me)) else None
        result = "\n\n".join(dict.fromkeys(filter(None, [reason, author.agent.conversation.last_words])))
        await author.sync.push_submission(task.id, commit)
        await author.store.emit(TaskSubmitted(task.id, task.attempts + 1))
        return await enqueue(author.store.board, task, author.name, commit, result)

    def _last_words_and_denials(self) -> str:
        conversation = self.author.agent.conversation
        denied = dict.fromkeys(call.name for call in conversation.denied)
        words = f"Its last words: {conversation.last_words}" if conversation.last_words else ""
        return words + (f"\nIt was denied permission for: {listing(denied)}. See --allow." if denied else "")
