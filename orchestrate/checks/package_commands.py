"""Recognises the shell commands that add, upgrade, remove or lock packages. Only those reach the package hosts."""

import re
from pathlib import Path

from orchestrate.policy.access import RunsCommand
from orchestrate.policy.commands import Part, analyse

_OF_NODE = "add install i ci update up upgrade remove rm uninstall un dedupe prune view info show outdated"
_SUBCOMMANDS = {
    "npm|pnpm|bun": f"{_OF_NODE} fetch audit",
    "yarn": _OF_NODE,
    "uv": "add remove lock sync export tree",
    r"(uv )?pip[\d.]*": "install uninstall download index lock compile sync list",
    "poetry|pdm|pipenv": "add remove install uninstall update lock sync",
    "cargo": "add remove update fetch generate-lockfile",
    "go": "get",
    "go mod": "tidy download",
    "bundle|composer": "add require remove install update lock",
}
# Before the subcommand: flags, those that choose a member of a workspace with their values, and yarn's way to do so.
_OPTIONS = (
    r"(?:(?:-[CFw]|--(?:filter|dir|prefix|workspace|cwd|directory|project|python)|workspace) \S+ "
    r"|(?:--[\w-]+=\S+|-[a-zA-Z]+|--(?:silent|quiet|recursive|workspaces|workspace-root)) )*"
)
_LAUNCHER = r"(?:\w+=\S* )*(?:\S*/)?(?:python[\d.]* -m |corepack )?"
_FETCHES = re.compile(
    _LAUNCHER
    + "(?:yarn$|pip-(?:compile|sync)|"
    + "|".join(f"(?:{tools}) {_OPTIONS}(?:{words.replace(' ', '|')})" for tools, words in _SUBCOMMANDS.items())
    + ")(?: |$)"
)
# What usually comes with an install.
_PREPARES = re.compile(
    rf"{_LAUNCHER}(?:cd|rm|mkdir|venv|uv (?:venv|init)|npm init -y|p?npm (?:ls|list)|(?:uv )?pip[\d.]* {_OPTIONS}"
    r"(?:freeze|show)|(?:source|\.) \S*/activate)(?: |$)"
)


def changes_packages(access: RunsCommand, home: Path) -> bool:
    """False if anything else rides along, such as `npm publish` or a script. It may look at the disk, so it blocks."""
    parts = analyse(access.command, access.cwd, home).parts
    others = [part for part in parts if not _is(_FETCHES, part)]
    return len(others) < len(parts) and all(part.read_only or _is(_PREPARES, part) for part in others)


def has_package_command(access: RunsCommand, home: Path) -> bool:
    """Whatever else rides along. It blocks."""
    return any(_is(_FETCHES, part) for part in analyse(access.command, access.cwd, home).parts)


def _is(kind: re.Pattern[str], part: Part) -> bool:
    return kind.match(part.plain or part.text) is not None
