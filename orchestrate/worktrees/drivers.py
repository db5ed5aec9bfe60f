"""The user's filters, merge drivers and diff tools, made to work away from their checkout.

Each runs against the user's git directory, so keys and settings stay there, and none is copied.
"""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import msgspec

from orchestrate.text import packaged_text
from orchestrate.worktrees.git import Git

KEY_FOLDERS = ("git-crypt", "crypt")
"""Where git-crypt and transcrypt keep their secrets in a git directory."""

_COMMAND = re.compile(r"filter\.(?!lfs\.).+\.(clean|smudge|process)|merge\..+\.driver|diff\..+\.textconv")
_WORD = re.compile(r"""'[^']*'|"[^"]*"|[^\s;&|()<>='"]+""")
_TOP_LEVEL = re.compile(r"""(\$\(git rev-parse --show-toplevel\)|`git rev-parse --show-toplevel`)(?="?/[\w.])""")
_ENCRYPTS = re.compile(r"crypt|sops|strongbox|secret|vault|openssl|gpg|agenix|\bage\b", re.IGNORECASE)
_PASSWORD = re.compile(
    r"\bpass:|\s-(?:[kK]|-?(?:[\w-]*-)?(?:key|pass|passw(?:or)?d|passphrase|secret|token))[ =]"
    r"|(?i:key|pass|passw(?:or)?d|passphrase|secret|token)=|--passphrase-fd|://[^/\s]*:[^/\s]*@"
)


class Drivers(msgspec.Struct, frozen=True):
    """Git LFS is not among them: it needs nothing of the user's but its files."""

    filters: frozenset[str] = frozenset()
    encrypting: frozenset[str] = frozenset()
    """The filters that encrypt, going by their names and commands. One that is not in `filters` is locked."""
    commands: dict[str, str] = {}
    """The user's own, by setting. One that encrypts or holds a password is `cat` here."""

    @classmethod
    async def of(cls, checkout: Git) -> Self:
        commands = {key: each for key, each in (await commands_in(checkout)).items() if not key.startswith("merge.")}
        filters = [(_name_in(key), command) for key, command in commands.items() if key.startswith("filter.")]
        search = ("grep", "--cached", "-hoE", r"filter=[^[:space:]]+", "--", ":(glob)**/.gitattributes")
        named = [(each.removeprefix("filter="), "") for each in (await checkout.run(*search, ok=(0, 1))).text.split()]
        encrypting = frozenset(name for name, command in (*filters, *named) if _encrypts(name, command))
        for key in commands:
            if _name_in(key) in encrypting or _encrypts(key, commands[key]) or holds_password(commands[key]):
                commands[key] = "" if key.endswith(".process") else "cat"
        return cls(frozenset(name for name, _ in filters), encrypting, commands)


async def commands_in(checkout: Git) -> dict[str, str]:
    """By setting."""
    settings = await checkout.settings(r"^(filter|merge|diff)\.")
    return {key: command for key, command in settings.items() if command and _COMMAND.fullmatch(key)}


async def anchored(settings: Mapping[str, str], checkout: Git) -> dict[str, str]:
    """The settings, with each command tied to the checkout that they are from."""
    commands = {key: command for key, command in settings.items() if command and _COMMAND.fullmatch(key)}
    if not commands:
        return dict(settings)
    git_dir = await checkout.text("rev-parse", "--absolute-git-dir")
    return {**settings, **{key: _anchored(key, command, checkout.cwd, git_dir) for key, command in commands.items()}}


def _anchored(key: str, command: str, root: Path, git_dir: str) -> str:
    """Scripts come from the user's checkout: an agent may have changed the worktree's, and this is no sandbox."""

    def quoted(path: Path | str) -> str:
        return shlex.quote(str(path)).replace("%", "%" if key.endswith((".process", ".textconv")) else "%%")

    def in_checkout(word: re.Match[str]) -> str:
        name = word[0].strip("'\"")
        is_path = re.fullmatch(r"[\w.][\w ./+@-]{0,200}", name) and re.search(r"[./]", name)
        return quoted(root / name) if is_path and (root / name).is_file() else word[0]

    start = f"export GIT_DIR={quoted(git_dir)} ORCHESTRATE_CHECKOUT={quoted(root)}"
    if key.startswith("filter.") and "%f" not in command:
        return f'{start} GIT_WORK_TREE={quoted(root)}; cd "$GIT_WORK_TREE" || exit; {command}'
    # The file that it is given may itself be a script or a module.
    if re.search(r"python[\d.]*['\"]? -[mc] ", command):
        start += f" PYTHONSAFEPATH=1 PYTHONPATH={quoted(root)}${{PYTHONPATH:+:$PYTHONPATH}}"
    command = _WORD.sub(in_checkout, _TOP_LEVEL.sub("${ORCHESTRATE_CHECKOUT}", command))
    if key.startswith("diff."):  # No git command of ours runs one in a worktree.
        return f"{start}; {command}"
    move = re.sub(r"(?m)^#.*\n", "", packaged_text(__package__, "driver_folder.sh")).replace("%", "%%")
    if key.startswith("filter."):
        return f"{start}; name=%f text=%f\n{move}\n({command}\n)"
    versions = 'rm -f %O %A %B; cp "$tree"/%O "$tree"/%A "$tree"/%B . || exit'
    return f'{start}; name=%P text=%A\n{move}\n{versions}\n({command}\n); s=$?; cp %A "$tree" && exit $s'


def holds_password(command: str) -> bool:
    """Going by its options and variables, as in `openssl enc -k WORD`."""
    return _PASSWORD.search(command) is not None


def _name_in(key: str) -> str:
    return key.partition(".")[2].rpartition(".")[0]


def _encrypts(name: str, command: str) -> bool:
    program = "".join(_WORD.findall(command)[:1]).rpartition("/")[2]  # Its folder says nothing about it.
    return bool(_ENCRYPTS.search(f"{name} {program}"))
