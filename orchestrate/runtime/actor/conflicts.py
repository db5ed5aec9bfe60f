"""Says what conflicts in an agent's worktree: the lines, and the tasks that made the other side."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrate.agents.framing import quoted
from orchestrate.runtime.prompts.team import named
from orchestrate.tasks.board import Board
from orchestrate.tasks.task import Task
from orchestrate.text import line_at, one_line, well_formed
from orchestrate.worktrees.git import GitError
from orchestrate.worktrees.merge.lock_files import lock_file_at
from orchestrate.worktrees.workdir.worktree import Worktree

_HUNK = re.compile(r"^<{7,} .*?^>{7,} [^\r\n]*", re.MULTILINE | re.DOTALL)
_MOST_FILES, _MOST_TASKS, _MOST_CHARACTERS = 10, 5, 6_000


async def describe_conflicts(
    paths: Sequence[str], worktree: Worktree, board: Board, may_read: Callable[[Path], bool]
) -> str:
    """For a worktree that has just caught up. Empty if there are no `paths`."""
    if not paths:
        return ""
    parts: list[str] = []
    with suppress(GitError):  # The names are enough to work from.
        parts += map(_other_side, (await _authors(paths, worktree, board))[:_MOST_TASKS])
        parts += await _hunks(
            [path for path in paths if may_read(worktree.path / path) and not lock_file_at(path)], worktree
        )
    return well_formed("\n\n".join(parts))


async def _authors(paths: Sequence[str], worktree: Worktree, board: Board) -> list[Task]:
    """The latest first."""
    literal = (f":(literal){path}" for path in paths[:100])
    commits = (await worktree.git.text("rev-list", f"ORIG_HEAD..{worktree.base}", "--", *literal)).split()
    by_commit = {commit: task for task in (await board.read()).tasks.values() for commit in task.commits}
    return [by_commit[commit] for commit in commits if commit in by_commit]


def _other_side(task: Task) -> str:
    words = {"It was asked": task.description, "Its author said": task.result}
    said = "\n".join(f"{label}: {one_line(text, 500)}" for label, text in words.items() if text)
    return f"The other side comes from task {named(task)}.\n{quoted(said)}".strip()


async def _hunks(paths: Sequence[str], worktree: Worktree) -> list[str]:
    """From git and not the disk, where a link could lead anywhere."""
    tree, shown, room = await worktree.current_tree(), [], _MOST_CHARACTERS
    is_all = len(paths) <= _MOST_FILES
    for path in paths[:_MOST_FILES]:
        text = (await worktree.git.run("cat-file", "blob", f"{tree}:{path}", ok=(0, 128))).text
        for hunk in _HUNK.finditer(text):
            if len(hunk[0]) > room:
                is_all = False
            else:
                shown.append(f"{path}, from line {line_at(text, hunk.start())}:\n{quoted(hunk[0])}")
                room -= len(shown[-1])
    return shown if is_all else [*shown, "Not every conflict is shown. Read the files for the rest."]
