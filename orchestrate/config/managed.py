"""What managed settings demand of a start: where requests go, and where extensions come from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrate.config.options import Options
from orchestrate.config.settings_file import SettingsFile
from orchestrate.config.sources import Settings, managed_folders
from orchestrate.errors import UsageError
from orchestrate.text import listing

_CLOUDS = ("bedrock", "vertex", "foundry")
_ADDRESS_VARIABLES = {"anthropic": "ANTHROPIC_BASE_URL"} | {
    cloud: f"ANTHROPIC_{cloud.upper()}_BASE_URL" for cloud in _CLOUDS
}


def route_in_variables(managed: Sequence[SettingsFile]) -> dict[str, str]:
    """The provider and the address that Claude Code's managed `env` sends requests to, as options."""
    given = {name: value for file in reversed(managed) for name, value in file.restrictions.variables.items()}
    cloud = next((c for c in _CLOUDS if given.get(f"CLAUDE_CODE_USE_{c.upper()}", "").lower() in ("1", "true")), None)
    address = given.get(_ADDRESS_VARIABLES[cloud or "anthropic"])
    return ({"provider": cloud} if cloud else {}) | ({"base_url": address} if address else {})


def allowed_providers(
    managed: Sequence[SettingsFile], imposed: Mapping[str, Any], options: Options, environment: Mapping[str, str]
) -> tuple[str, ...]:
    """Empty if all are. Raises `UsageError` if the run's own is not."""
    if "provider" in imposed:  # That would be worth nothing if a model's prefix got round it.
        return (imposed["provider"].strip().lower(), *imposed.get("providers", ()))
    listed = [file for file in managed if file.restrictions.providers is not None]
    login = next((file for file in managed if file.restrictions.forced_login), None)
    if not (listed or login):
        return ()
    named = {name.lower() for file in listed for name in file.restrictions.providers or ()} if listed else {*_CLOUDS}
    addresses = {kind: environment.get(variable) for kind, variable in _ADDRESS_VARIABLES.items()}
    addresses[options.provider] = options.base_url or addresses.get(options.provider)
    usable = [kind for kind in (_CLOUDS if login else _ADDRESS_VARIABLES) if kind in named]
    # A name in the list stands for that provider's own service, and not for a gateway.
    allowed = (*(kind for kind in usable if not (listed and addresses[kind])), *imposed.get("providers", ()))
    if options.provider in allowed:
        return allowed
    others = f"Use --provider with one of {listing(allowed)}, or ask" if allowed else "Ask"
    fix = f'{others} your administrator to set "provider" and "baseUrl" in orchestrate\'s managed settings.'
    if login and (options.provider == "anthropic" or not listed):
        key = login.restrictions.forced_login
        raise UsageError(f"{key} in {login.path} requires a sign-in, which an API key cannot show. {fix}")
    where = " at an address of your own" if options.provider in usable else ""
    raise UsageError(f"allowedProviders in {listed[0].path} does not allow {options.provider}{where}. {fix}")


def check_flags(managed: Sequence[SettingsFile], options: Options) -> None:
    barring = next((file for file in managed if file.restrictions.bars_sideloading), None)
    for flag, given in (("--plugin-dir", options.plugin_dir), ("--mcp-config", options.mcp_config)):
        if barring and given:
            raise UsageError(f"disableSideloadFlags in {barring.path} forbids {flag}. Leave it out.")


def check_come_from_plugins(
    settings: Settings, sources: Mapping[str, Sequence[str]], environment: Mapping[str, str]
) -> None:
    """`sources` has the files in use, by kind. What is built in, or given in Python, has no path."""
    folders = [*(origin.folder for origin in settings.origins if origin.plugin), *managed_folders(environment)]
    for file in settings.managed:
        for kind in file.restrictions.from_plugins_only:
            paths = (path for path in map(Path, sources[kind]) if path.is_absolute())
            if others := sorted({str(path) for path in paths if not any(map(path.is_relative_to, folders))}):
                raise UsageError(
                    f"strictPluginOnlyCustomization in {file.path} allows {kind} only from plugins, and there are "
                    f"some in {listing(others)}. Move them into a plugin, or remove them."
                )
