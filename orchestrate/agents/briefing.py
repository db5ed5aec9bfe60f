"""What an agent is told about its surroundings.

It goes in the first message and not the system prompt, so that all teammates share one cached prefix.
"""

import platform
from collections.abc import Callable
from datetime import date
from pathlib import Path

import trio

from orchestrate.agents.framing import reminder
from orchestrate.agents.instructions import Instructions, find_instructions
from orchestrate.text import packaged_text, well_formed
from orchestrate.worktrees.git import STAY_OUT_OF_SUBMODULES, Git

ENGINEER_PROMPT = packaged_text(__package__, "prompt.md")
MAX_GIT_SUMMARY_CHARACTERS = 2000


async def surroundings(
    name: str, directory: Path, project: Path, user_home: Path, git: Git | None, may_read: Callable[[Path], bool]
) -> tuple[str, list[Instructions]]:
    """The text, and the files in it. `directory` is where the agent works: `project`, or a worktree in its place."""
    copy = None if directory == project else directory
    files = await trio.to_thread.run_sync(
        lambda: find_instructions(project, user_home=user_home, copy=copy, may_read=may_read)
    )
    # A path in the user's checkout would lead the model out of its worktree.
    parts = [
        f"Instructions from {file.source.name if copy else file.source}:\n\n{file.text}" for file in files if file.text
    ]
    facts = f"You are {name}. Your working directory is {directory}; give paths relative to it."
    facts += f" The system is {platform.system()}, and today is {date.today()}."
    parts.append(f"{facts}\n{await _git_summary(git)}" if git else facts)
    return well_formed("\n".join(map(reminder, parts))), files


async def _git_summary(git: Git) -> str:
    commits = (await git.run("log", "-5", "--format=%h %<(80,trunc)%s", ok=(0, 128))).text
    status = (await git.run("status", "--short", "--branch", STAY_OUT_OF_SUBMODULES, ok=(0, 128))).text
    status = "" if status == "## HEAD (no branch)" else f"\ngit status:\n{status}"  # Every fresh worktree's.
    summary = "\n".join(line.rstrip() for line in f"Recent commits:\n{commits}{status}".split("\n"))
    if len(summary) <= MAX_GIT_SUMMARY_CHARACTERS:
        return summary
    note = "\n(cut short)"
    return summary[: MAX_GIT_SUMMARY_CHARACTERS - len(note)] + note
