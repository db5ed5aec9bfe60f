"""How each kind of lock file is made again after a conflict.

A package manager keeps the versions in the lock file that it finds, where the manifest allows them. So it is given one
that holds the packages of both sides. Where both have a package, the higher version is taken.
"""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

_CONFLICT = re.compile(
    r"^<{7,}(?: .*)?\r?\n((?s:.*?))(?:^\|{7,}(?s:.*?))?^={7,}\r?\n((?s:.*?))^>{7,}.*\n?", re.MULTILINE
)


@dataclass(frozen=True)
class LockFile:
    command: str
    """Brings the file in line with the manifests. It runs in the file's folder."""
    join: Callable[[str, str], str]

    def starting_points(self, text: str) -> list[str]:
        """What to give the package manager, best first: it may refuse a file that was joined from two."""
        upper, lower = (_CONFLICT.sub(side, text) for side in (r"\1", r"\2"))
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # A side is not what its name promises.
            return list(dict.fromkeys([self.join(upper, lower) if upper != lower else upper, upper]))
        return [upper]


def has_conflict(text: str) -> bool:
    return _CONFLICT.search(text) is not None


def as_conflict(upper: str, lower: str) -> str:
    """pnpm and yarn join the sides of a conflict themselves."""
    return f"<<<<<<< upper\n{upper.rstrip()}\n=======\n{lower.rstrip()}\n>>>>>>> lower\n"


def _rank(versions: Iterable[str]) -> list[int]:
    return max(([int(number) for number in re.findall(r"\d+", each)] for each in versions), default=[])


def _join_json(upper: str, lower: str) -> str:
    joined = json.loads(upper)
    for path, package in json.loads(lower)["packages"].items():
        pair = joined["packages"].get(path, package), package
        joined["packages"][path] = max(pair, key=lambda each: _rank([each.get("version", "")]))
    indent = re.search(r"\n([ \t]+)", upper)  # npm keeps the indentation and the line ends that it finds.
    text = json.dumps(joined, indent=indent[1] if indent else None, ensure_ascii=False) + "\n"
    return text.replace("\n", "\r\n") if "\r\n" in upper else text


def _join_toml(upper: str, lower: str) -> str:
    """For a list of `[[package]]` tables. All the versions of one package come from one side."""
    head, packages, tail = _split_toml(upper)
    for name, tables in _split_toml(lower)[1].items():
        pair = packages.get(name, tables), tables
        packages[name] = max(pair, key=lambda each: _rank(re.findall(r'(?m)^version = "(.*)"', each)))
    return "".join([head, *packages.values(), tail])


def _split_toml(text: str) -> tuple[str, dict[str, str], str]:
    body, *tail = re.split(r"(?m)^(?=\[metadata\])", text)
    head, *tables = re.split(r"(?m)^(?=\[\[package\]\])", body)
    packages: dict[str, str] = {}
    for table in tables:
        name = re.findall(r'(?m)^name = "(.*)"', table)[0]
        packages[name] = packages.get(name, "") + table
    return head, packages, "".join(tail)


def _join_lines(upper: str, lower: str) -> str:
    return "".join(f"{line}\n" for line in sorted({*upper.splitlines(), *lower.splitlines()}))


_NPM = LockFile("npm install --package-lock-only --ignore-scripts --no-audit --no-fund", _join_json)
_KINDS = {
    "uv.lock": LockFile("uv lock", _join_toml),
    "poetry.lock": LockFile("poetry lock", _join_toml),
    "Cargo.lock": LockFile("cargo update --workspace", _join_toml),
    "package-lock.json": _NPM,
    "npm-shrinkwrap.json": _NPM,
    "pnpm-lock.yaml": LockFile("pnpm install --lockfile-only --no-frozen-lockfile --ignore-scripts", as_conflict),
    "yarn.lock": LockFile(
        "if grep -q ^__metadata: yarn.lock; then yarn install --no-immutable --mode=update-lockfile; "
        "else yarn install --ignore-scripts; fi",
        as_conflict,
    ),
    "bun.lock": LockFile("bun install --lockfile-only", lambda upper, _: upper),
    "go.sum": LockFile("go mod tidy", _join_lines),
}


def lock_file_at(path: str) -> LockFile | None:
    return _KINDS.get(PurePosixPath(path).name)
