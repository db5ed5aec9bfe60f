"""A database's address as it passes through a process: in one variable, with its password nowhere else."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

STORE_VARIABLE = "ORCHESTRATE_STORE"
NOTIFY_VARIABLE = "ORCHESTRATE_NOTIFY"
"""The addresses of `--notify`, which are kept as secret as the store's."""
DATABASE_VARIABLES = frozenset(
    {STORE_VARIABLE, "PGPASSWORD", "PGPASSFILE", "PGSERVICE", "PGSERVICEFILE", "PGSSLKEY", "PGSSLCERT"}
)
"""What lets a process into the store. Whoever is in can change any run's rules."""

_USERS_PASSWORD = re.compile(r"(?s)\A((?>[^:/?]*:?//+)?+[^:/?]*):(.*)@")  # To the last @: it may hold a bare one.
_PASSWORD_PARAMETER = re.compile(r"(?i)(?<=[?&;])\w*(?:password|_secret|_key)=([^&]*)&?")
_FILE_PARAMETER = re.compile(r"[?&](?:passfile|sslkey)=([^&]+)")
_PASSWORD_KEYWORD = re.compile(r"(?is)(^|\s)\w*password\s*=.*")


def store_url(environment: Mapping[str, str]) -> str | None:
    """None if runs are kept in files."""
    return environment.get(STORE_VARIABLE, "").strip() or None


def database_variables(environment: Mapping[str, str]) -> frozenset[str]:
    """Without a store of ours, libpq's variables are for the project's own database, which its tests may need."""
    return DATABASE_VARIABLES if store_url(environment) else frozenset()


def passwords_in(url: str) -> list[str]:
    """Each as it is written there, and decoded."""
    login = _USERS_PASSWORD.match(url)
    written = filter(None, [login[2] if login else "", *_PASSWORD_PARAMETER.findall(url)])
    return [form for each in written for form in (each, unquote(each))]


def secret_files_of(url: str) -> list[str]:
    return [unquote(path) for path in _FILE_PARAMETER.findall(url)]


def without_password(url: str) -> str:
    """Also for what is no proper URL, so that it can be done before anything is checked."""
    url = _PASSWORD_PARAMETER.sub("", url.strip()).rstrip("?&")
    return _PASSWORD_KEYWORD.sub("", _USERS_PASSWORD.sub(r"\1@", url))
