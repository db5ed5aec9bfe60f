"""The files that hooks and agents' commands execute. Those run outside the sandbox, so writing one is a way out."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrate.policy.hooks.hook import Command, Hook

_VARIABLE = re.compile(r"\$(CLAUDE_\w+)|\$\{(CLAUDE_\w+)(?::?-[^}]*)?\}")
_SCRIPT = re.compile(r"[^*?$`]*\.(sh|bash|zsh|py|[cm]?[jt]s|rb|pl|php|lua|jq|awk)")
_SEPARATORS = frozenset(";&|()\n")


def scripts_of(hooks: Iterable[Hook], project: Path, programs: Iterable[str] = ()) -> list[Path]:
    """Those in `project` that a command names, whether or not they exist yet. What they run in turn is not known."""
    commands = [hook.handler for hook in hooks if isinstance(hook.handler, Command)]
    commands += [Command(command=text) for text in programs]
    named = {path for command in commands for path in _named_by(command, project)}
    paths = {Path(locate(path)) for path in named for locate in (os.path.normpath, os.path.realpath)}
    return sorted(path for path in paths if path.is_relative_to(project) and not os.path.isdir(path))  # noqa: PTH112


def filled_in(word: str, command: Command, project: Path) -> str:
    folders = {"CLAUDE_PROJECT_DIR": str(project), **dict(command.variables)}
    return _VARIABLE.sub(lambda match: folders.get(match[1] or match[2], match[0]), word)


def _named_by(command: Command, project: Path) -> Iterator[Path]:
    is_program = True
    for word in _words(command.command) if command.args is None else [command.command, *command.args]:
        path = project / (text := filled_in(word, command, project))
        if (is_program and "/" in text and "=" not in word) or _SCRIPT.fullmatch(text) or _is_script(path):
            yield path
        is_program = set(word) <= _SEPARATORS or (is_program and "=" in word)


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=";&|()<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        return list(lexer)
    except ValueError:  # An apostrophe in a comment or a heredoc.
        return _words(re.sub(r"['\"\\]", "", command))


def _is_script(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(2) == b"#!" or os.access(path, os.X_OK)
    except OSError:
        return False
