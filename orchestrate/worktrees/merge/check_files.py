"""Which of a submission's changes are changes to the check, and not to the code that it judges.

This only chooses the files that are put back for the old check. Whether a change is fair is found by running that.
"""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import translate
from pathlib import PurePosixPath
from typing import Any

from orchestrate.worktrees.git import Change, Git, changes

_TEST_FOLDER = (
    r"^testing/|(^|/)([Tt]ests?|specs?|e2e|cypress|fixtures|__\w*(tests|mocks|fixtures|snapshots)__"
    r"|tests?[_-]?(data|utils?|helpers?|fixtures|cases|support)|(unit|integration|functional|acceptance)[_-]?tests?)/"
)
_TEST_NAME = re.compile(
    r"(^|/)(tests?[_-][^/]*|tests?\.\w+|test(?!imon)\w*\.py)$"
    r"|[._-](test|spec)s?\.\w+$|\.(cy|e2e|test-d)\.\w+$|Tests?\.\w+$|\.(snap|feature)$"
)
TEST_FILE = re.compile(f"{_TEST_FOLDER}|{_TEST_NAME.pattern}")

_SETTINGS = (
    *("Makefile", "makefile", "GNUmakefile", "*.mk", "[Jj]ustfile", "Taskfile.y*ml", "Rakefile", "noxfile.py"),
    *("conftest.py", "pytest.*", ".pytest.*", "tox.*", "setup.cfg", ".coveragerc", "*.pth", "*customize.py"),
    *("mypy.ini", ".mypy.ini", "ruff.toml", ".ruff.toml", ".flake8", "*pylintrc", "pyrightconfig.json"),
    *("jest.*", "vitest.*", "vite.config.*", "ava.config.*", "playwright.config.*", "karma.conf.*", "setupTests.*"),
    *(".mocharc*", ".nycrc*", ".c8rc*", ".taprc", "jasmine.json", ".babelrc*", "babel.config.*", "tsconfig*.json"),
    *(".eslint*", "eslint.config.*", "biome.json*", ".npmrc", ".yarnrc*", "bunfig.toml", "turbo.json", "nx.json"),
    *("jest-setup.*", "cypress.config.*", ".swcrc", ".prettier*", ".env.test*", "lerna.json", "hatch.toml", "ty.toml"),
    *(".cargo/config*", ".config/nextest.toml", ".golangci.*", ".rspec", "phpunit.xml*", "node_modules/*"),
)
_SETTINGS_FILE = re.compile("|".join(translate(f"*/{pattern}") for pattern in _SETTINGS))

# These also hold dependencies, which the new code may need. So they count only if one of these keys changes.
_KEYS_OF_CHECKS = {
    "package.json": "scripts config jest mocha ava tap nyc c8 eslintConfig babel xo standard wireit",
    "pyproject.toml": (
        "tool.pytest tool.coverage tool.tox tool.mypy tool.ruff tool.pyright tool.pylint tool.poe tool.taskipy "
        "tool.hatch.envs tool.pdm.scripts"
    ),
    "Cargo.toml": "lib test lints package.autotests workspace.default-members workspace.exclude",
}

# `python -m pytest` imports a file of this name from the project before it looks for the real one.
_TEST_RUNNERS = ("pytest", "_pytest", "pluggy", "unittest", "doctest", "coverage", "mypy", "ruff", "tox")

_CHECK_SCRIPT = re.compile(
    r"^(scripts?|tools?|\.?ci|hack)/(?!.*__init__)|(^|[/_.-]|run)(tests?|checks?|verify|lint|ci)([_.-][^/]*)?$"
)
_INTERPRETER = r"(?:\S*/)?(?:(?:ba|z|da)?sh|python[\d.]*|node|tsx|deno run|bun|ruby|perl|php|source|\.)"
_OPTION_WITH_FILE = r"(?:\bmake\s[^;&|]*?-f|\b(?:pytest|mocha|node|jest|vitest)\s[^;&|]*?-[cr]|--config|--require)[ =]"
_RUN_OR_OBEYED = re.compile(
    rf"(?:(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*|(?<!\S){_INTERPRETER}\s+(?:-\S+\s+)*|{_OPTION_WITH_FILE})(?=['\"]?([\w./-]+))"
)

# What keeps other tests from running, or changes what they see as soon as the file is loaded.
_SILENCES_OTHER_TESTS = re.compile(
    r"(?m)\.only\b|\bonly['\"]?\s*:|\bf(it|describe)\(|(\b|_)(exit|kill)\(|^\s*exit\b|sys\.(modules|meta_path|path_hooks)"
    r"|require\.cache|def pytest_|pytest_plugins|load_tests|func (TestMain|init)\b"
    r"|^(raise|setattr)\b|^\S.*\.start\(\)|^(?!module\b|exports\b)\w+(\.\w+|\[.*\])+\s*=[^=]"
)
# What might, and is common in honest tests too. With any of these, a new test file costs a run of the old check.
_REACHES_OTHER_TESTS = re.compile(
    r"(?im)exit\b|\bkill\b|(?<!monkeypatch\.)\bsetattr\b|\.start\(\)|pytest_\w+"
    r"|^\s*(?!self\b|this\b|cls\b|module\b|exports\b)\w+(\.\w+|\[.*\])+\s*=[^=]"
)

_EXCUSES_A_TEST = re.compile(
    r"(?i)skip|xfail|expectedFailure|\.(only|todo|failing)\b|\bx(it|describe)\b|\breturn\b|/\*"
)


@dataclass(frozen=True)
class CheckChanges:
    altering: Sequence[Change]
    """They may change what the check accepts."""
    new_tests: Sequence[Change]
    """Files that can only add to what it demands."""


async def changes_to_check(git: Git, old: str, new: str, verify: str | None, own: Sequence[str]) -> CheckChanges:
    """`verify` passes on `old`. The checks in `own` need not, so they may run the code that is to be written."""
    changed = [change for change in await changes(git, old, new) if not change.is_gitlink]
    run_directly = _paths_run_by(verify or "") | set(filter(_CHECK_SCRIPT.search, _paths_run_by("\n".join(own))))
    commands = "\n".join([verify or "", *own])
    altering, new_tests = list[Change](), list[Change]()
    for change in changed:
        path = PurePosixPath(change.path)
        if await _starts_package(git, old, change):
            continue
        is_run = any(f"/{path}".endswith(f"/{each}") for each in run_directly)
        if is_run or _SETTINGS_FILE.match(f"/{path}") or _shadows_test_runner(change):
            altering.append(change)
        elif TEST_FILE.search(change.path):
            (new_tests if await _only_adds(git, change) else altering).append(change)
        elif await _changes_keys_of_checks(git, change) or await _is_run_by_check(git, old, path, commands):
            altering.append(change)
    return CheckChanges(altering, new_tests)


async def _starts_package(git: Git, old: str, change: Change) -> bool:
    """The manifest of a new folder says nothing of the old tests, and the new code cannot be loaded without it."""
    folder, _, name = change.path.rpartition("/")
    is_manifest = name in (*_KEYS_OF_CHECKS, "tsconfig.json") and "node_modules" not in folder
    return bool(is_manifest and folder) and not await git.succeeds("cat-file", "-e", f"{old}:{folder}")


async def _only_adds(git: Git, change: Change) -> bool:
    """A new module that is no test may be loaded in place of the code, or before the tests."""
    if change.status != "A":
        return False
    text = await content_of(git, change.new)
    if re.search(r"\.(py|[cm]?[jt]sx?)$", change.path) and not _TEST_NAME.search(change.path):
        return not text.strip()
    return not (_SILENCES_OTHER_TESTS.search(text) or _REACHES_OTHER_TESTS.search(text))


async def stands_alone(git: Git, change: Change) -> bool:
    """Whether the file, as it now is, is a test that can run beside the old ones."""
    return _is_test(change) and not _SILENCES_OTHER_TESTS.search(await content_of(git, change.new))


async def may_weaken(git: Git, change: Change) -> bool:
    """Not if a test file has only gained tests, and the imports that they need."""
    old, new = [Counter((await content_of(git, side)).splitlines()) for side in (change.old, change.new)]
    gained = "\n".join(new - old)
    return bool(
        not _is_test(change)
        or any(not re.match(r"\s*$|(import|from)\s|.*\brequire\(", line) for line in old - new)
        or _SILENCES_OTHER_TESTS.search(gained)
        or (old and _EXCUSES_A_TEST.search(gained))
    )


def _is_test(change: Change) -> bool:
    return bool(TEST_FILE.search(change.path)) and not _SETTINGS_FILE.match(f"/{change.path}")


async def content_of(git: Git, side: str) -> str:
    """Of one side of a change. Empty where there is no file."""
    blob = side.split()[1]
    return (await git.run("cat-file", "blob", blob)).stdout.decode("utf-8-sig", "replace") if blob.strip("0") else ""


def _paths_run_by(command: str) -> set[str]:
    words = {word.removeprefix("./") for word in _RUN_OR_OBEYED.findall(command)}
    modules = {name.replace(".", "/") for name in re.findall(r"\s-m\s+([\w.]+)", command)}
    return words | {f"{module}{ending}" for module in modules for ending in (".py", "/__main__.py")}


def _shadows_test_runner(change: Change) -> bool:
    top = change.path.removeprefix("src/").partition("/")[0]
    return change.status == "A" and top.removesuffix(".py") in _TEST_RUNNERS


async def _changes_keys_of_checks(git: Git, change: Change) -> bool:
    if not (keys := _KEYS_OF_CHECKS.get(PurePosixPath(change.path).name)):
        return False
    parse = json.loads if change.path.endswith(".json") else tomllib.loads
    with suppress(ValueError, RecursionError):
        texts = [await content_of(git, side) for side in (change.old, change.new)]
        old, new = (parse(text) if text else {} for text in texts)
        return any(_value_at(old, key) != _value_at(new, key) for key in keys.split())
    return True


async def with_new_package_fields(git: Git, change: Change) -> Change:
    """Of a package.json only the check's keys go back. The new code may need the rest, such as `exports`."""
    if PurePosixPath(change.path).name != "package.json" or change.status != "M":
        return change
    keys = _KEYS_OF_CHECKS["package.json"].split()
    with suppress(ValueError, TypeError, RecursionError):
        texts = [await content_of(git, side) for side in (change.old, change.new)]
        old, new = map(json.loads, texts)
        mixed = {key: side[key] for key in new | old if key in (side := old if key in keys else new)}
        indent = re.search(r"\n([ \t]+)", texts[1])  # The check may include a formatter.
        text = json.dumps(mixed, indent=indent[1] if indent else None, ensure_ascii=False) + "\n"
        blob = await git.text("hash-object", "-w", "--stdin", stdin=text.encode())
        return replace(change, old=f"100644 {blob}")
    return change


def _value_at(table: Any, key: str) -> Any:
    for part in key.split("."):
        table = table.get(part) if isinstance(table, dict) else None
    return table


async def _is_run_by_check(git: Git, old: str, path: PurePosixPath, commands: str) -> bool:
    """A script that is named like a check's, and that the command, a build file or another script mentions."""
    if not _CHECK_SCRIPT.search(str(path)):
        return False
    name = path.name if path.suffix else str(path)
    if name in re.findall(r"[\w.-]+", commands):
        return True
    callers = (*_SETTINGS, *_KEYS_OF_CHECKS, "*.sh", "*.bash", "script*/*", "ci/*", ".ci/*", "*test*s.*", "check*")
    places = [f":(glob)**/{pattern}" for pattern in callers]
    return await git.succeeds(
        "grep", "--quiet", "-w", "-F", "-e", name, old, "--", *places, f":(exclude,literal){path}"
    )
