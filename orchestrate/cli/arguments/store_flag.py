"""`--store`, which stands for the variable `ORCHESTRATE_STORE`. It imports little, since it acts first."""

import os
import re
import shlex
import sys

from orchestrate.store.location import NOTIFY_VARIABLE, STORE_VARIABLE, without_password

Environment = dict[str, str]
"""What a command hands on to find its runs, and to start them."""

HIDDEN = "(hidden)"
"""Stands on the command line for an address of `--notify`."""

_DATABASE_URL = re.compile(r"(?i)postgres\S*//")


def take_password_off_command_line() -> None:
    """Any user, and any agent, can read a process's arguments. So the process starts again, with it in the variable.

    The addresses of `--notify` go the same way.
    """
    typed = sys.argv[1:]
    arguments, variables = list(typed), dict[str, str]()
    for position, word in enumerate(typed[: typed.index("--") if "--" in typed else None]):
        flag = word.partition("=")[0] if word.startswith(("--store=", "--notify=")) else ""
        prefix = flag and f"{flag}="
        flag, url = flag or "".join(typed[position - 1 : position]), word.removeprefix(prefix)
        if flag == "--store":
            arguments[position], variables[STORE_VARIABLE] = prefix + without_password(url), url
        elif flag == "--notify" and "://" in url:
            arguments[position] = prefix + HIDDEN
            variables[NOTIFY_VARIABLE] = f"{variables.get(NOTIFY_VARIABLE, '')}\n{url}"
    if arguments != typed and sys.orig_argv[-len(typed) :] == typed:
        command = [sys.executable, *sys.orig_argv[1 : -len(typed)], *arguments]
        os.execve(sys.executable, command, {**os.environ, **variables})


def without_typed_passwords(message: str) -> str:
    """An error may quote a database's URL that was typed in the wrong place, as when `--store` was forgotten."""
    for word in sys.argv[1:]:
        if _DATABASE_URL.search(word):
            for quote in (shlex.quote, repr, str):
                message = message.replace(quote(word), quote(without_password(word)))
    return message


def environment_with(store: str | None) -> Environment:
    """A copy of the process's environment that names this store. Where it does already, it may add the password."""
    inherited = os.environ.get(STORE_VARIABLE)
    if store is None or (inherited is not None and without_password(inherited) == store):
        return dict(os.environ)
    return {**os.environ, STORE_VARIABLE: store}
