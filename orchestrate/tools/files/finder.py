"""Lists the files that a search covers. Use it in a trio worker thread.

ripgrep, if it is installed, only shortens the list, so it cannot change what matches.
"""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from orchestrate.tools.files.ignore import IgnoreRules, has_excludes_behind_relative_link, repository_root

_ALWAYS = ("--no-config", "--null", "--hidden", "--no-ignore-global", "--no-messages", "--glob=!.git")
_OUTSIDE_A_REPOSITORY = ("--no-require-git", "--no-ignore-parent")
_CR_OR_BEYOND_ASCII = r"(?-u:[\r\x80-\xff])"
_POLL_SECONDS = 0.05

_EVERY_FILE = ("--files",)


def find_files(
    folder: Path,
    wanted: Callable[[str], bool],
    environment: Mapping[str, str],
    shortlist: Sequence[str] = _EVERY_FILE,
) -> list[Path]:
    """Regular files that are not ignored and whose relative path is `wanted`, the last changed first.

    `shortlist` lets ripgrep, if there is one, leave out files that the caller would reject anyway.
    """
    listed = _ask_ripgrep(folder, shortlist, environment)
    dated = []
    for name in filter(wanted, _walk(folder) if listed is None else listed):
        with suppress(OSError):  # Deleted since it was listed.
            dated.append((-os.lstat(f"{folder}/{name}").st_mtime_ns, name))
    return [folder / name for _, name in sorted(dated)]


def _walk(top: Path) -> Iterator[str]:
    pending = [("", IgnoreRules.above(top))]
    while pending:
        trio.from_thread.check_cancelled()
        prefix, inherited = pending.pop()
        rules = inherited.entering(top / prefix)
        with suppress(OSError), os.scandir(top / prefix) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.name == ".git" or rules.ignores(entry.path, is_folder=is_folder):
                    continue
                if is_folder:
                    pending.append((f"{prefix}{entry.name}/", rules))
                elif entry.is_file(follow_symlinks=False):
                    yield prefix + entry.name


def files_that_may_match(expression: str, *, ignore_case: bool, multiline: bool) -> Sequence[str]:
    """Options that drop only plain ASCII files without a match. ripgrep decodes the others differently from Read."""
    return (
        *("--files-with-matches", "--text", "--encoding=none"),
        *(["--ignore-case"] if ignore_case else []),
        *(["--multiline", "--multiline-dotall"] if multiline else []),
        *("--regexp", _CR_OR_BEYOND_ASCII, "--regexp", expression),
    )


def _ask_ripgrep(folder: Path, selection: Sequence[str], environment: Mapping[str, str]) -> list[str] | None:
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
