"""The message of a landed commit. Its author writes it at the end of its last reply, so it takes no model call."""

import json
import re
import textwrap
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from orchestrate.agents.framing import quoted, reminder
from orchestrate.forges.references import inert_message
from orchestrate.tasks.task import Task
from orchestrate.text import one_line, printable, well_formed
from orchestrate.worktrees.git import Git, GitError

_BLOCK = re.compile(
    r"^(?:```\w*\n)?[ \t]*<commit>((?:(?!<commit>).)*?)</commit>[ \t]*(?:\n```)?$", re.MULTILINE | re.DOTALL
)
_OUR_TRAILER = re.compile(r"(Orchestrate)-(?=\w+\s*:)", re.IGNORECASE)
# git looks for no trailer after such a line, and a model cannot sign for a person.
_UNWANTED_LINE = re.compile(r"---(\s|$)|\S -+ >8 -+|\s*[\w-]+-by\s*:", re.IGNORECASE)
_CONFIGURATIONS = (".commitlintrc*", "commitlint.config.*")
_WIDTH, _LONGEST_SUBJECT, _LONGEST_BODY, _LONGEST_QUOTATION = 72, 200, 4_000, 1_500
_HOW = (
    "If you change files, end your last reply with their commit message: a line that holds just <commit>, the subject, "
    "a blank line, a short body, and a line that holds just </commit>. Write for the project's maintainers: what "
    "changed and why, with nothing of tasks, agents or this conversation. It covers all of your change, also after a "
    "repair. Follow the project's style."
)


def split_reply(reply: str) -> tuple[str, str | None]:
    """The reply less its commit message, and that message if it has one."""
    reply = reply.replace("\r\n", "\n")
    if not (found := _BLOCK.findall(reply)):
        return reply, None
    message = textwrap.dedent(found[-1]).strip()
    return _BLOCK.sub("", reply).strip() or message, message or None


def message_for(task: Task) -> str:
    """Without the trailers, and with nothing that could pass for them or hide them. By default, the task's subject."""
    subject, _, body = inert_message(printable(task.commit_message or "")).partition("\n")
    if len(body) > _LONGEST_BODY:
        body = body[:_LONGEST_BODY].rpartition(" ")[0] + " …"
    lines = [line for each in body.split("\n") for line in _wrapped(each.rstrip()) if not _UNWANTED_LINE.match(line)]
    planned = inert_message(task.subject) if task.creator else task.subject  # The user may well mean "Fix #12".
    subject = printable(one_line(subject if re.match(r"(?!---).*\w", subject) else planned, _LONGEST_SUBJECT))
    return _OUR_TRAILER.sub(r"\1 ", f"{subject}\n\n" + "\n".join(lines).strip("\n"))


async def commit_guidance(git: Git, base: str, may_read: Callable[[Path], bool]) -> str:
    """How to write the message, with the style of the history before `base`. `git` is a worktree's."""
    parts = [_HOW]
    with suppress(GitError):
        log = (await git.run("log", "-z", "-8", "--no-merges", "--format=%s%x00%b", base, "--")).fields
        parts += ["Its recent subjects:", quoted("\n".join(map(one_line, log[::2])))]
        bodies = (each.partition("Orchestrate-Run:")[0] for each in log[1::2])
        if body := next(filter(str.strip, bodies), None):
            parts += ["A recent body:", quoted(body.strip()[:400])]
        names = (await git.run("ls-tree", "-z", "--name-only", base)).fields
        for name in (name for name in names if may_read(git.cwd / name)):
            if rules := await _commitlint_rules(git, base, name):
                parts += [f"The message must pass commitlint, as set in {name}:", quoted(rules[:_LONGEST_QUOTATION])]
    return reminder(well_formed("\n".join(parts)))


async def _commitlint_rules(git: Git, base: str, name: str) -> str | None:
    if any(fnmatch(name, pattern) for pattern in _CONFIGURATIONS):
        return await git.text("cat-file", "blob", f"{base}:{name}")
    if name == "package.json":
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return json.dumps(json.loads((await git.run("cat-file", "blob", f"{base}:{name}")).stdout)["commitlint"])
    return None


def _wrapped(line: str) -> list[str]:
    """An indented line is code, and stays as it is."""
    if len(line) <= _WIDTH or line[0].isspace():
        return [line]
    indent = "  " if line.startswith(("- ", "* ")) else ""
    return textwrap.wrap(line, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
