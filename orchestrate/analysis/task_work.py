"""One task's own change: what it landed, what it has submitted, or what is kept of it."""

from dataclasses import dataclass, replace

from orchestrate.analysis.delivery import ChangedFile, Delivery, Result
from orchestrate.errors import OrchestrateError
from orchestrate.runs.record import commits_are_gone
from orchestrate.tasks.task import Task, status_in_words
from orchestrate.text import plural
from orchestrate.worktrees.git import Git
from orchestrate.worktrees.merge.upstream import before_work


@dataclass(frozen=True)
class TaskWork:
    parts: list[Result]
    """Oldest first. A task that was redone has several, and other tasks may have landed in between."""
    note: str = ""
    """What a reader must know, unless this is simply the commit that it landed."""

    async def patch(self, *, stat: bool = False, to_read: bool = False) -> bytes:
        return b"".join([await part.patch(stat=stat, to_read=to_read) for part in self.parts])

    async def files(self) -> list[ChangedFile]:
        """Each once, with its counts added up."""
        found: dict[str, ChangedFile] = {}
        for part in self.parts:
            for file in await part.files():
                earlier = found.get(file.path, ChangedFile(file.path, 0, 0))
                counts = ((earlier.added, file.added), (earlier.removed, file.removed))
                found[file.path] = ChangedFile(
                    file.path, *(None if a is None or b is None else a + b for a, b in counts)
                )
        return list(found.values())


async def work_of(delivery: Delivery, task: Task) -> TaskWork:
    await delivery.publish_tip()
    branch = await delivery.branch.located()
    git = replace(branch.checkout.git, environment=await branch.checkout.identity())
    if not all([await git.has_commit(commit) for commit in task.commits]):
        raise OrchestrateError(commits_are_gone(delivery.record.id))
    # Where only ticks were in the way of a sync, git's own merge has a conflict that no agent saw.
    parts = [
        Result(branch, each if task.is_plain_sync else await before_work(git, each), each) for each in task.commits
    ]
    notes = [f"It has landed {plural(len(parts), 'commit')}, shown oldest first."] if task.earlier_commits else []
    if task.sync and parts:
        notes.append("This is only what was changed to make the two sides fit.")
    if task.status == "landing" and task.submission and delivery.repository and not task.sync:
        private = delivery.repository.git
        base = await private.text("merge-base", task.submission, delivery.tip)
        parts.append(Result(branch, base, task.submission, private))
        notes.append("Its latest work is waiting to land.")
    elif task.branch and task.status != "completed":
        kept = await _kept(git, task, delivery.tip)
        parts += [Result(branch, *pair) for pair in kept]
        fate = "is not in this clone" if not kept else "was dropped" if task.is_dropped else "has not landed"
        notes.append(f"Its work on {task.branch} {fate}.")
    elif not parts:
        state = "was dropped" if task.is_dropped else status_in_words(task.status)
        notes.append(f"Task {task.id} {state}, and has no change to show.")
    return TaskWork(parts, " ".join(notes))


async def _kept(git: Git, task: Task, tip: str) -> list[tuple[str, str]]:
    """Pairs of commits to compare. None are left if the branch was deleted and pruned, or is on another machine."""
    commit = await git.resolve(f"refs/heads/{task.branch}") or task.kept
    if not (commit and await git.has_commit(commit)):
        return []
    if not (task.is_dropped and task.earlier_fences):
        return [(await git.text("merge-base", commit, tip), commit)]
    # Tasks that were dropped together are kept on top of each other, each under its own subject.
    log = await git.text("log", "--first-parent", "--reverse", "--format=%H %s", commit, f"^{tip}", "--")
    subjects = dict(line.partition(" ")[::2] for line in log.split("\n"))
    own = [each for each, subject in subjects.items() if subject == subjects.get(commit)] or [commit]
    return [(await before_work(git, each), each) for each in own]
