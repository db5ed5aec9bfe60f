"""The file system calls that the analysis makes, to resolve globs, links and repositories."""

import os
import re
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from orchestrate.policy.commands.shell.limits import MAX_ENTRIES, MAX_PATH, MAX_VALUES, StepBudget
from orchestrate.store.files import real_path

_PUBLIC_PROCESS_FILES = re.compile(r"/proc/(cpuinfo|meminfo|loadavg|uptime|version)")


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 - `Path.is_dir` raises for a name that is too long.


def shows_processes(path: Path) -> bool:
    """Whether reading this could show an environment, or means something else to the command than it does to us."""
    names = (os.path.normpath(path).replace("//", "/"), str(real_path(path)))
    return any(
        re.match(r"/proc(/|$)|/dev/fd(/|$)", name) and not _PUBLIC_PROCESS_FILES.fullmatch(name) for name in names
    )


def glob(pattern: str, folder: Path, budget: StepBudget) -> list[str] | None:
    """What bash would match, spelled as it would spell it, or None if there is too much. The syntax is fnmatch's."""
    if len(pattern) >= MAX_PATH:
        return None
    found, left = [""], MAX_ENTRIES
    for index, component in enumerate(pattern.split("/")):
        prefixes = [f"{each}/" for each in found] if index else found
        if not re.search(r"[*?[]", component):
            budget.spend(len(prefixes) // 100)
            found = [prefix + component for prefix in prefixes]
            continue
        found = []
        for prefix in prefixes:
            names = _names(folder / prefix, left)
            left -= len(names) + 1
            budget.spend(1 + len(names) // 20)
            # Before version 5.2, `.*` matches `..` too.
            visible = [*names, ".."] if component.startswith(".") else [n for n in names if not n.startswith(".")]
            found += [prefix + name for name in visible if fnmatchcase(name, component)]
            if left <= 0 or len(found) > MAX_VALUES:
                return None
    return sorted(name for name in found if os.path.lexists(os.path.join(folder, name)))  # noqa: PTH118 - keeps a last /


def _names(folder: Path, limit: int) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in islice(entries, limit)]
    except OSError:
        return []


def links_under(folder: Path, budget: StepBudget) -> list[Path] | None:
    """The links that a search which follows them would pass, or None if there is too much to look through."""
    links: list[Path] = []
    left, waiting, seen = MAX_ENTRIES, [folder], {real_path(folder)}
    while waiting:
        parent = waiting.pop()
        names = _names(parent, left)
        if (left := left - len(names) - 1) <= 0:
            return None
        budget.spend(1 + len(names) // 20)
        for path in (parent / name for name in names):
            if os.path.islink(path):  # noqa: PTH114 - as in `is_folder`.
                links.append(path)
            if is_folder(path) and (real := real_path(path)) not in seen:
                seen.add(real)
                waiting.append(path)
    return links


def repository_of(folder: Path) -> Path | None:
    """The top of the checkout that git would find from here. None if there is none, or it could find a bare one."""
    real = real_path(folder)
    for each in (real, *real.parents):
        if os.path.lexists(each / "HEAD"):
            return None
        if os.path.lexists(each / ".git"):
            return each
    return None
