"""What an agent is told about its surroundings.

It goes in the first message and not the system prompt, so that all teammates share one cached prefix.
"""

import platform
from datetime import date
from pathlib import Path

from orchestrate.agents.framing import reminder
from orchestrate.text import packaged_text, well_formed
from orchestrate.worktrees.git import STAY_OUT_OF_SUBMODULES, Git

ENGINEER_PROMPT = packaged_text(__package__, "prompt.md")
MAX_GIT_SUMMARY_CHARACTERS = 2000


async def surroundings(name: str, directory: Path, git: Git | None, *, is_clean: bool) -> str:
    facts = f"You are {name}. Your working directory is {directory}; give paths relative to it."
    facts += f" The system is {platform.system()}, and today is {date.today()}."
    return well_formed(reminder(f"{facts}\n{await _git_summary(git, is_clean)}" if git else facts))


async def _git_summary(git: Git, is_clean: bool) -> str:
    commits = (await git.run("log", "-5", "--format=%h %<(80,trunc)%s", ok=(0, 128))).text
    status = "" if is_clean else await _status(git)
    summary = "\n".join(line.rstrip() for line in f"Recent commits:\n{commits}{status}".split("\n"))
    if len(summary) <= MAX_GIT_SUMMARY_CHARACTERS:
        return summary
    note = "\n(cut short)"
    return summary[: MAX_GIT_SUMMARY_CHARACTERS - len(note)] + note


async def _status(git: Git) -> str:
    status = (await git.run("status", "--short", "--branch", STAY_OUT_OF_SUBMODULES, ok=(0, 128))).text
    return "" if status == "## HEAD (no branch)" else f"\ngit status:\n{status}"  # Every fresh worktree's.
