"""Which of the user's aliases and functions a command gets."""

import re
import shlex
from collections.abc import Iterable, Mapping

from orchestrate.policy.sandbox.redaction import holds_secret, without_logins
from orchestrate.worktrees.merge.screening import holds_key

# Each wraps the program of its name, since only a function can change the shell's PATH.
_VERSION_MANAGERS = ("nvm", "pyenv", "rbenv", "nodenv", "goenv", "jenv", "rvm", "conda", "mamba", "micromamba", "mise")
_WORD = re.compile(r"[A-Za-z_][\w.:-]*", re.ASCII)
_LOGIN = re.compile(r"(?i)authorization|bearer |sshpass|--(password|token|secret|api-key)|mysql.* -p\S|curl.* -u ")


def without_secrets(definitions: Mapping[str, str], secrets: Iterable[str]) -> dict[str, str]:
    """A command can print a definition, so one that may hold a credential is left out."""
    values = list(secrets)

    def is_safe(name: str, code: str) -> bool:
        if name.lstrip("_").partition("_")[0] in _VERSION_MANAGERS:  # Published code, which speaks of keys and tokens.
            return True
        text = code.removeprefix(f"alias {name}=")
        return not (holds_secret(text) or _LOGIN.search(text) or without_logins(text) != text)

    return {
        name: code
        for name, code in definitions.items()
        if is_safe(name, code) and not (holds_key(code) or any(value in code for value in values))
    }


def code_for(command: str, definitions: Mapping[str, str]) -> str:
    """Defines what the command names, and what that names in turn.

    None takes the place of a program or a builtin: a model that writes `rm` or `ls` expects the real one.
    """
    needed: set[str] = set()
    pending = [command]
    while pending:
        for name in (definitions.keys() & _WORD.findall(pending.pop())) - needed:
            needed.add(name)
            pending.append(definitions[name])
    lines = []
    for name in sorted(needed):
        unless_taken = "" if name in _VERSION_MANAGERS else f"type -t {name} >/dev/null || "
        lines.append(f"{unless_taken}eval {shlex.quote(definitions[name])} 2>/dev/null")
    # Aliases come on last, so that none changes a function as it is defined.
    return "\n".join(["shopt -s extglob", *lines, "shopt -s expand_aliases\n"]) if lines else ""
