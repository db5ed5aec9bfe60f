"""Tries a task's own `verify` before the work starts. A check that proves nothing is reported to whoever wrote it."""

import re
from dataclasses import replace

from orchestrate.checks.commands import ProjectCommands
from orchestrate.config.names import RUNTIME
from orchestrate.mailbox.mail import Notice
from orchestrate.tasks.task import Task

# The shell's codes for a program that is not executable or not there, and its words for a command that it cannot read.
_CANNOT_RUN = re.compile(r"(?s)` exited with (12[67]:|2:\n\S*sh: [^\n]*(?i:syntax error|unexpected EOF))")


async def try_own_check(commands: ProjectCommands, task: Task) -> None:
    """The worktree holds the tip. Reset it afterwards, since the check may leave files there."""
    assert task.verify
    store = commands.run.store
    if any(task.id in fill.subjects for fill in (await store.record.read()).disk_fills):  # It has stopped the run once.
        return
    async with commands.worktree.known_files.changing():
        failure = await replace(commands, tasks=(task.id,)).check(task.verify)
    if not failure:
        fault = "passes before any work is done, so it cannot show that the task is done."
    elif _CANNOT_RUN.search(failure):
        fault = f"cannot run. Unless the task brings what is missing, it cannot land. {failure}"
    else:
        return
    text = f"The check of task {task.id}, `{task.verify}`, {fault}"
    writer = (await store.roster.read()).members.get(task.creator or "")
    if writer and not writer.has_left and writer.name != task.owner:
        advice = "Work has started. To change the check, cancel the task, update it and set it to pending."
        await store.post(RUNTIME, writer.name, f"own-check/{task.id}/{task.fence}", Notice(f"{text}\n{advice}"))
    else:
        await store.warn(text)
