"""The variables by which Claude Code's users choose a cloud and models, in the shell or in their settings' `env`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from orchestrate.config.home import claude_folder
from orchestrate.errors import UsageError
from orchestrate.formats import load_data
from orchestrate.text import MB

CLOUDS = ("bedrock", "vertex", "foundry")
ALIAS_VARIABLES = {
    "ANTHROPIC_SMALL_FAST_MODEL": "haiku",  # The older name. It comes first, so that the newer one wins.
    **{f"ANTHROPIC_DEFAULT_{alias.upper()}_MODEL": alias for alias in ("sonnet", "opus", "haiku", "fable")},
}
CHOOSING = ("ANTHROPIC_MODEL", *ALIAS_VARIABLES, *(f"CLAUDE_CODE_USE_{cloud.upper()}" for cloud in CLOUDS))
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_ADDRESSES_AND_KEYS = (
    (("ANTHROPIC_BASE_URL",), _KEYS),
    (("ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE"), ("ANTHROPIC_FOUNDRY_API_KEY",)),
    (("ANTHROPIC_BEDROCK_BASE_URL",), ("AWS_BEARER_TOKEN_BEDROCK",)),
    (("ANTHROPIC_BEDROCK_BASE_URL",), ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")),
)
_CONNECTING = re.compile(
    r"ANTHROPIC_(((BEDROCK|VERTEX|FOUNDRY)_)?BASE_URL|VERTEX_PROJECT_ID|FOUNDRY_(RESOURCE|API_KEY))|CLOUD_ML_REGION"
    r"|AWS_((DEFAULT_)?REGION|PROFILE|BEARER_TOKEN_BEDROCK|ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)"
)
_MODES_OF_CLAUDE_CODE = ("default", "best", "opusplan")


def is_followed(name: str) -> bool:
    """In the `env` of the user's settings."""
    return name in (*CHOOSING, *_KEYS) or bool(_CONNECTING.fullmatch(name))


def service_environment(environment: Mapping[str, str], base_url: str | None = None) -> dict[str, str]:
    """What providers see, and no command: the shell's variables, over those of the user's settings.

    A key in the settings belongs to the address there. Neither is mixed with the shell's, or one would leak.
    An address alone gets the shell's key, which is how people keep a gateway's key out of the file.
    """
    written = _of_settings(environment)
    for addresses, keys in _ADDRESSES_AND_KEYS:
        shells = [name for name in addresses if environment.get(name)]
        if base_url or any(environment[name] != written.get(name) for name in shells):
            written = _without(written, (*addresses, *keys))
        elif not shells and any(map(written.get, addresses)):
            emptied = tuple(name for name in keys if name in written)
            environment = _without(environment, (*addresses, *(keys if any(map(written.get, keys)) else emptied)))
        elif any(map(environment.get, keys)):
            written = _without(written, keys)
    return {name: value for name, value in written.items() if value} | dict(environment)


def _without(variables: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in names}


def cloud_in(variables: Mapping[str, str]) -> str | None:
    def is_on(cloud: str) -> bool:
        return variables.get(f"CLAUDE_CODE_USE_{cloud.upper()}", "").strip().lower() in ("1", "true", "yes", "on")

    return next(filter(is_on, CLOUDS), None)


def options_in(variables: Mapping[str, str], given: Mapping[str, Any], warnings: list[str]) -> dict[str, Any]:
    """What they add to the options that were `given` in our own flags and settings. An id fits only its provider."""
    cloud = cloud_in(variables)
    provider = given.get("provider", "anthropic" if given.get("base_url") else cloud or "anthropic").strip().lower()
    if provider not in ((cloud,) if cloud else ("anthropic", *CLOUDS)):
        return {}
    aliases = {alias: model for name, alias in ALIAS_VARIABLES.items() if (model := variables.get(name, "").strip())}
    options: dict[str, Any] = {"model_aliases": aliases} | (
        {"provider": cloud} if cloud and "provider" not in given else {}
    )
    if "model" in given or not (model := variables.get("ANTHROPIC_MODEL", "").strip()):
        return options
    if (mode := model.lower().removesuffix("[1m]")) not in _MODES_OF_CLAUDE_CODE:
        return options | {"model": model}
    if mode != "default":
        warnings.append(f"ANTHROPIC_MODEL is {mode}, which names no one model, so it is not used. Give --model.")
    return options


def _of_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """A file that cannot be read is reported when a run starts, with the rest of the settings."""
    path, settings = claude_folder(environment) / "settings.json", None
    with suppress(UsageError):
        settings = load_data(path, max_bytes=MB) if path.is_file() else None
    if not (isinstance(settings, dict) and isinstance(written := settings.get("env"), dict)):
        return {}
    return {name: str(value) for name, value in written.items() if is_followed(name) and value is not None}
