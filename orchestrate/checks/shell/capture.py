"""Starts a shell, and reads back the variables, aliases and functions that it ends up with."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrate.errors import OrchestrateError
from orchestrate.processes.shell import run_shell

SECONDS = 10.0

# Each writes a name and its definition in bash's syntax, with a NUL after both.
_OF_BASH = r"""
\builtin set +eu; \builtin unset IFS HISTFILE
for _name in $(\builtin compgen -A function); do
    \builtin printf '%s\0' "$_name"; \builtin declare -f -- "$_name"; \builtin printf '\0'
done
for _name in $(\builtin compgen -a); do
    \builtin printf '%s\0' "$_name"; \builtin alias -- "$_name"; \builtin printf '\0'
done
"""
# Functions of zsh can mean something else to bash. Those of these version managers are written for both.
_OF_ZSH = r"""
\builtin emulate -R zsh; \builtin unset HISTFILE
for _name in ${(k)functions[(I)(nvm|nvm_*|pyenv|rbenv|nodenv|conda|__conda_*)]}; do
    \builtin printf '%s\0%s() {\n%s\n}\0' "$_name" "$_name" "$functions[$_name]"
done
for _name in ${(k)aliases}; do \builtin printf '%s\0alias %s\0' "$_name" "$_name=${(qq)aliases[$_name]}"; done
"""
_SCRIPTS = {"bash": _OF_BASH, "zsh": _OF_ZSH, **dict.fromkeys(("sh", "dash", "ksh", "fish"), "")}
# Start-up files that attach a multiplexer look at these first. With them, none can reach the user's own sessions.
# tmux replaces whatever is at that path with its socket, so the path must lie in no folder.
_DISGUISE = {"TMUX": "/no/such/folder/tmux,0,0", "STY": "none", "ZELLIJ": "0", "TERM": "dumb", "HISTFILE": ""}
_OF_ONE_SHELL = re.compile(r"SHLVL|SHELL|PWD|OLDPWD|_|COLUMNS|LINES|ENV|SHELLOPTS|BASHOPTS|BASH_.*|ORCHESTRATE_MARK_.*")
_NAME = re.compile(r"[A-Za-z_][\w.:-]*", re.ASCII)


class CaptureError(OrchestrateError):
    """Its message goes on from the name of what was started."""


@dataclass(frozen=True)
class Captured:
    variables: dict[str, str]
    definitions: dict[str, str]
    """Aliases and functions, as code for bash."""


async def capture_start_up(shell: str, environment: Mapping[str, str], home: Path, folder: Path) -> Captured | None:
    """None for a shell that is not known. It starts in `home`, so that it runs nothing of a project's."""
    if (script := _SCRIPTS.get(kind := Path(shell).name)) is None or not os.access(shell, os.X_OK):
        return None
    disguised = {**environment, **_DISGUISE}
    # A login bash reads .bashrc only if a profile says so, but a terminal's does.
    bashrc = "[ -r ~/.bashrc ] && . ~/.bashrc" if kind == "bash" and not _profile_reads_bashrc(home) else ""
    captured = await _capture([shell, "-l", "-i", "-c"], bashrc, script, disguised, home, folder)
    # A start-up file that replaces the shell, or leaves it, does so only in an interactive one, as a rule.
    captured = captured or await _capture([shell, "-l", "-c"], "", script, disguised, home, folder)
    if not captured:
        raise CaptureError("ended, or became another program, while it read its start-up files")
    return Captured({k: v for k, v in captured.variables.items() if k not in _DISGUISE}, captured.definitions)


def _profile_reads_bashrc(home: Path) -> bool:
    """Bash reads only the first of these."""
    for name in (".bash_profile", ".bash_login", ".profile"):
        with suppress(OSError):
            return bool(re.search(rb"(?m)^[^#\n]*(?<!\w)\.bashrc\b", (home / name).read_bytes()))
    return False


async def capture_script(code: str, environment: Mapping[str, str], cwd: Path, folder: Path) -> Captured:
    if not (captured := await _capture(None, code, _OF_BASH, environment, cwd, folder)):
        raise CaptureError("ended the shell that read it")
    return captured


async def _capture(
    shell: Sequence[str] | None, code: str, script: str, environment: Mapping[str, str], cwd: Path, folder: Path
) -> Captured | None:
    """The answers go to files, so what the shell prints does not matter. It has no terminal and no input."""
    with TemporaryDirectory(dir=folder) as name:
        variables, definitions, output = (Path(name, each) for each in ("variables", "definitions", "output"))
        definitions.touch()
        listing = f"{{ {script} }} >> {shlex.quote(str(definitions))}" if script else ""
        command = f"{code}\n{listing}\n/usr/bin/env -0 > {shlex.quote(str(variables))}"
        command = f"exec {shlex.join([*shell, command])}" if shell else command
        finished = await run_shell(command, cwd=cwd, environment=environment, output=output, seconds=SECONDS)
        if finished.exit_code is None:
            raise CaptureError(f"took over {SECONDS:g} s")
        if not (variables.exists() and (data := variables.read_bytes())):
            return None
        pairs = (each.partition("=") for each in _fields(data))
        fields = _fields(definitions.read_bytes())
    return Captured(
        {key: value for key, _, value in pairs if key.isidentifier() and not _OF_ONE_SHELL.fullmatch(key)},
        _definitions(fields),
    )


def _fields(data: bytes) -> list[str]:
    return os.fsdecode(data).split("\0")[:-1]


def _definitions(fields: Sequence[str]) -> dict[str, str]:
    """A name can be both a function and an alias."""
    found: dict[str, str] = {}
    for name, code in zip(fields[::2], fields[1::2], strict=False):
        if _NAME.fullmatch(name):
            found[name] = f"{found.get(name, '')}{code.strip()}\n"
    return found
