"""Asking ripgrep which files are worth a look. It only shortens the list, so it cannot change what matches."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from orchestrate.tools.files.ignore import has_excludes_behind_relative_link, repository_root

_ALWAYS = ("--no-config", "--null", "--hidden", "--no-ignore-global", "--no-messages", "--glob=!.git")
_OUTSIDE_A_REPOSITORY = ("--no-require-git", "--no-ignore-parent")
_CR_OR_BEYOND_ASCII = r"(?-u:[\r\x80-\xff])"
_POLL_SECONDS = 0.05

EVERY_FILE = ("--files",)


def files_that_may_match(expression: str, *, ignore_case: bool, multiline: bool) -> Sequence[str]:
    """Options that drop only plain ASCII files without a match. ripgrep decodes the others differently from Read."""
    return (
        *("--files-with-matches", "--text", "--encoding=none"),
        *(["--ignore-case"] if ignore_case else []),
        *(["--multiline", "--multiline-dotall"] if multiline else []),
        *("--regexp", _CR_OR_BEYOND_ASCII, "--regexp", expression),
    )


def list_files(folder: Path, selection: Sequence[str], environment: Mapping[str, str]) -> list[str] | None:
    """Paths relative to `folder`; None if ripgrep is missing or cannot do it. Cancellation kills ripgrep."""
    # A relative entry would run a program from the folder being searched.
    trusted = [entry for entry in environment.get("PATH", "").split(os.pathsep) if entry.startswith("/")]
    program = shutil.which("rg", path=os.pathsep.join(trusted))
    root = repository_root(folder)
    if program is None or (root and has_excludes_behind_relative_link(root)):
        return None
    command = [program, *_ALWAYS, *(() if root else _OUTSIDE_A_REPOSITORY), *selection, "--", "./"]
    try:
        status, output = _run(command, folder, environment)
    except (OSError, ValueError):
        return None
    # Status 2 is a pattern beyond ripgrep or, when there is output, only some unreadable file.
    if status in (0, 1) or (status == 2 and output):
        return [os.fsdecode(name).removeprefix("./") for name in output.split(b"\0") if name]
    return None


def _run(command: list[str], folder: Path, environment: Mapping[str, str]) -> tuple[int, bytes]:
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, _ = process.communicate(timeout=_POLL_SECONDS)
                    return process.returncode, output
                trio.from_thread.check_cancelled()
        finally:
            process.kill()
