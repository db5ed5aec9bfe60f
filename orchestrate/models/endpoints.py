"""The kinds of provider, and the endpoints that settings give a name."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, get_args

import msgspec

from orchestrate.errors import UsageError
from orchestrate.formats.fields import Keys, describe_value, read_trimmed
from orchestrate.store.location import NOTIFY_VARIABLE, database_variables
from orchestrate.text import did_you_mean

Kind = Literal["anthropic", "bedrock", "vertex", "foundry", "openai"]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""Each is also the name of a provider, which its SDK's own variables set up."""
Api = Literal["responses", "chat"]

_KEY_PREFIXES = (
    *("ANTHROPIC_", "CLAUDE_CODE_OAUTH_TOKEN"),
    *("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_CUSTOM_HEADERS"),
    *("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AWS_SECURITY_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN"),
    *(f"OTEL_EXPORTER_OTLP_{signal}HEADERS" for signal in ("", "TRACES_", "METRICS_", "LOGS_")),
)
_EXAMPLE = '"ollama": {"kind": "openai", "base_url": "http://localhost:11434/v1"}'


class Endpoint(msgspec.Struct, frozen=True):
    """It is stored with a run, so it holds no secret."""

    kind: Kind
    base_url: str
    key_env: str | None = None
    """The variable that holds its key. It is sent no other credential."""
    api: Api | None = None
    """For the kind `openai`. If None, it follows from the address."""

    def describe(self) -> str:
        return f"conversations{f' and ${self.key_env}' if self.key_env else ''} to {self.base_url}"


def read_endpoint(name: str, written: object) -> Endpoint:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", name) or name in KINDS:
        raise UsageError(f"a provider's name has letters, digits, - and _, and is none of {', '.join(KINDS)}.")
    if not isinstance(written, dict):
        raise UsageError(f"a provider looks like this: {_EXAMPLE}")
    fields = _KEYS.read(written)
    if missing := [key for key in ("kind", "base_url") if key not in fields]:
        raise UsageError(f"{missing[0]!r} is missing. A provider looks like this: {_EXAMPLE}")
    if "api" in fields and fields["kind"] != "openai":
        raise UsageError("'api' is only for the kind openai.")
    return Endpoint(**fields)


def without_credentials(environment: Mapping[str, str], endpoints: Iterable[Endpoint]) -> dict[str, str]:
    named = {endpoint.key_env for endpoint in endpoints} | database_variables(environment) | {NOTIFY_VARIABLE}
    return {name: value for name, value in environment.items() if not (name.startswith(_KEY_PREFIXES) or name in named)}


def _read_kind(value: object) -> str:
    if (kind := read_trimmed(value).lower()) not in KINDS:
        hint = did_you_mean(kind, KINDS) or f" There are: {', '.join(KINDS)}."
        raise UsageError(f"there is no kind {describe_value(value)}.{hint}")
    return kind


def _read_api(value: object) -> str:
    if (api := re.sub(r"[ _/-]?completions$", "", read_trimmed(value).lower())) not in get_args(Api):
        raise UsageError(f'it must be "responses" or "chat", and not {describe_value(value)}.')
    return api


def _read_address(value: object) -> str:
    """Neither this error nor the next repeats the value, which may be a secret."""
    if not re.fullmatch(r"https?://[^/@?\s]+(/[^?\s]*)?", address := read_trimmed(value), re.IGNORECASE):
        raise UsageError("it must start with http:// or https://, and hold no password and no query.")
    return address


def _read_variable(value: object) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name := read_trimmed(value).removeprefix("$").strip("{}")):
        raise UsageError("give the name of the variable that holds the key, such as GEMINI_API_KEY, and not the key.")
    return name


_KEYS = Keys(
    "provider",
    {"apikey": "key_env", "key": "key_env", "apikeyenv": "key_env", "url": "base_url", "type": "kind"},
    kind=_read_kind,
    base_url=_read_address,
    key_env=_read_variable,
    api=_read_api,
)
