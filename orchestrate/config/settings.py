"""Which settings files apply in a directory, and what they add up to. Managed files limit all the others."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from orchestrate.config.extensions import Found
from orchestrate.config.home import claude_folder, managed_folders, orchestrate_home, user_home
from orchestrate.config.mcp_servers import Sources
from orchestrate.config.model_variables import CLOUDS, cloud_in, options_in
from orchestrate.config.options import Chosen, Options, flag_of, layered
from orchestrate.config.project_settings import project_settings_path
from orchestrate.config.settings_file import SettingsFile, read_settings_file
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.extensions.origins import Origin
from orchestrate.models.allowlist import EffortLimit, ModelLimits, ModelList
from orchestrate.policy.hooks import Hook
from orchestrate.policy.hooks.hook import HttpLimits
from orchestrate.policy.modes import narrowest
from orchestrate.policy.path_patterns import Anchors
from orchestrate.policy.permissions import Bounds
from orchestrate.policy.rules import Rule
from orchestrate.policy.sandbox import SandboxSettings
from orchestrate.text import listing
from orchestrate.tools.mcp.server import ServerList

_PROFILES = "/Library/Managed Preferences"
_ADDRESS_VARIABLES = {"anthropic": "ANTHROPIC_BASE_URL"} | {
    cloud: f"ANTHROPIC_{cloud.upper()}_BASE_URL" for cloud in CLOUDS
}
_STAND_FOR = {"default": (Options().model,), "opusplan": ("opus", "sonnet")}


@dataclass(frozen=True)
class Settings:
    """Each list has the highest first."""

    anchors: Anchors
    """For rules that are given as flags."""
    managed: list[SettingsFile]
    repository: list[SettingsFile]
    user: list[SettingsFile]
    origins: Sequence[Origin] = ()
    definitions: Sequence[Definition] = ()
    extensions: Found = field(default_factory=Found)
    mcp: Sources = field(default_factory=Sources)
    protected: tuple[str, ...] = ()
    """Where all these really are."""

    @property
    def files(self) -> list[SettingsFile]:
        return [*self.managed, *self.repository, *self.user]

    @property
    def unmanaged(self) -> list[SettingsFile]:
        return [*self.repository, *self.user]

    @property
    def users_options(self) -> Options:
        return Options(**options_of(self.user))

    @property
    def notify(self) -> list[str]:
        """Never a repository's, however trusted."""
        return next((file.notify for file in (*self.managed, *self.user) if file.notify is not None), [])

    def options(self, chosen: Chosen, defaults: Chosen, variables: Mapping[str, str], warnings: list[str]) -> Options:
        """Managed settings go before what was `chosen`, that before the other settings, and those before `defaults`.

        Claude Code's `variables` go before its settings, and give way to ours.
        """
        imposed = self.imposed(chosen)
        warnings += [
            f"Managed settings set {flag_of(name)} to {value}, in place of {chosen[name]}."
            for name, value in imposed.items()
            if chosen.get(name) not in (None, value) and name != "providers"
        ]
        # A run that is resumed keeps the providers that it had, at the addresses that settings now give them.
        providers = {**chosen.get("providers", {}), **options_of(self.files).get("providers", {})}
        last: dict[str, Any] = {"providers": providers, "model_limits": self._model_limits()}
        ours = options_of([file for file in self.unmanaged if file.is_ours])
        implied = options_in(variables, layered(ours, chosen, imposed), warnings)
        last["model_aliases"] = implied.pop("model_aliases", {})
        return Options(**layered(defaults, options_of(self.unmanaged), implied, chosen, imposed, last))

    def imposed(self, chosen: Chosen) -> dict[str, Any]:
        """The options that managed files set. The user may always ask for a narrower mode."""
        options = options_of(self.managed)
        if options.keys().isdisjoint(("provider", "base_url")):
            options |= self._route_in_variables()
        if "base_url" in options:
            options.setdefault("provider", "anthropic")
        if "permission_mode" in options:
            options["permission_mode"] = narrowest(options["permission_mode"], chosen.get("permission_mode"))
        return options

    @property
    def hooks_are_off(self) -> bool:
        return any(file.disables_hooks for file in self.files) or any(file.only_its_hooks for file in self.managed)

    def hooks(self, warnings: list[str]) -> Iterator[Hook]:
        """No other file widens a managed list of addresses or variables, or narrows what managed hooks may do."""
        managed, others = self.managed, [] if self.hooks_are_off else self.unmanaged
        if not any(file.disables_hooks for file in managed):
            yield from _http_limits(managed).applied_to((hook for file in managed for hook in file.hooks), warnings)
        yield from _http_limits(managed, others).applied_to((hook for file in others for hook in file.hooks), warnings)

    def rules(self, of_flags: Iterable[Rule], warnings: list[str]) -> list[Rule]:
        rules = [*of_flags, *(rule for file in self.files for rule in file.rules)]
        own = {rule for file in self.managed for rule in file.rules}
        if any(file.only_its_rules for file in self.managed):
            warnings.append("Managed settings let only their own allow rules count.")
            return [rule for rule in rules if rule.restricts or rule in own]
        if _sandbox_of(self.managed).only_managed_domains:
            warnings.append("Managed settings let only their own allowed domains count.")
            return [rule for rule in rules if rule.restricts or rule in own or rule.tool != "WebFetch"]
        return rules

    def sandbox(self, of_flags: SandboxSettings) -> SandboxSettings:
        return _sandbox_of(self.unmanaged, of_flags).under(_sandbox_of(self.managed))

    def bounds(self) -> Bounds:
        return Bounds(
            no_outside_reads=any(file.blocks_outside_reads for file in self.files),
            no_outside_writes=any(file.blocks_outside_writes for file in self.files),
            no_questions=any(file.never_asks for file in (*self.managed, *self.user)),
            no_new_rules=any(file.only_its_rules for file in self.managed),
        )

    def managed_server_lists(self) -> Iterator[ServerList]:
        """Managed files are one policy, so their lists of allowed servers add up."""
        lists = [each for file in self.managed for each in file.server_lists]
        yield from (each for each in lists if not each.allows)
        if allowing := [each for each in lists if each.allows]:
            yield ServerList(
                " and ".join(each.source for each in allowing),
                allows=True,
                names=[name for each in allowing for name in each.names],
                commands=[command for each in allowing for command in each.commands],
                addresses=[address for each in allowing for address in each.addresses],
            )

    def allowed_providers(self, chosen: Chosen, options: Options, environment: Mapping[str, str]) -> tuple[str, ...]:
        """Empty if all are. Raises `UsageError` if the run's own is not."""
        imposed = self.imposed(chosen)
        if "provider" in imposed:  # That would be worth nothing if a model's prefix got round it.
            return (imposed["provider"].strip().lower(), *imposed.get("providers", ()))
        listed = [file for file in self.managed if file.allowed_providers is not None]
        login = next((file for file in self.managed if file.forced_login), None)
        if not (listed or login):
            return ()
        named = {name.lower() for file in listed for name in file.allowed_providers or ()} if listed else {*CLOUDS}
        addresses = {kind: environment.get(variable) for kind, variable in _ADDRESS_VARIABLES.items()}
        addresses[options.provider] = options.base_url or addresses.get(options.provider)
        usable = [kind for kind in (CLOUDS if login else _ADDRESS_VARIABLES) if kind in named]
        # A name in the list stands for that provider's own service, and not for a gateway.
        allowed = (*(kind for kind in usable if not (listed and addresses[kind])), *imposed.get("providers", ()))
        if options.provider in allowed:
            return allowed
        others = f"Use --provider with one of {listing(allowed)}, or ask" if allowed else "Ask"
        fix = f'{others} your administrator to set "provider" and "baseUrl" in orchestrate\'s managed settings.'
        if login and (options.provider == "anthropic" or not listed):
            key = login.forced_login
            raise UsageError(f"{key} in {login.path} requires a sign-in, which an API key cannot show. {fix}")
        where = " at an address of your own" if options.provider in usable else ""
        raise UsageError(f"allowedProviders in {listed[0].path} does not allow {options.provider}{where}. {fix}")

    def check_mode(self, mode: str | None) -> None:
        if forbidding := next((file for file in self.files if mode in file.forbidden_modes), None):
            raise UsageError(f"{forbidding.path} forbids the mode {mode}. Choose another mode.")
        if mode == "auto" and (ruling := next((file for file in self.files if file.has_auto_mode_rules), None)):
            raise UsageError(
                f"{ruling.path} has rules under autoMode, which the mode auto would not follow here. "
                "Choose another mode."
            )

    def check_flags(self, options: Options) -> None:
        barring = next((file for file in self.managed if file.bars_sideloading), None)
        for flag, given in (("--plugin-dir", options.plugin_dir), ("--mcp-config", options.mcp_config)):
            if barring and given:
                raise UsageError(f"disableSideloadFlags in {barring.path} forbids {flag}. Leave it out.")

    def check_come_from_plugins(self, sources: Mapping[str, Sequence[str]], environment: Mapping[str, str]) -> None:
        """`sources` has the files in use, by kind. What is built in, or given in Python, has no path."""
        folders = [*(origin.folder for origin in self.origins if origin.plugin), *managed_folders(environment)]
        for file in self.managed:
            for kind in file.from_plugins_only:
                paths = (path for path in map(Path, sources[kind]) if path.is_absolute())
                if others := sorted({str(path) for path in paths if not any(map(path.is_relative_to, folders))}):
                    raise UsageError(
                        f"strictPluginOnlyCustomization in {file.path} allows {kind} only from plugins, and there are "
                        f"some in {listing(others)}. Move them into a plugin, or remove them."
                    )

    def _route_in_variables(self) -> dict[str, str]:
        """The provider and the address that Claude Code's managed `env` sends requests to, as options."""
        given = {name: value for file in reversed(self.managed) for name, value in file.variables.items()}
        cloud = cloud_in(given)
        address = given.get(_ADDRESS_VARIABLES[cloud or "anthropic"])
        return ({"provider": cloud} if cloud else {}) | ({"base_url": address} if address else {})

    def _model_limits(self) -> ModelLimits:
        """The first level with an `availableModels` decides, so that no later one can add to it."""
        levels = (self.managed, self.user, self.repository)
        files = [file for level in levels for file in level]
        lists = [
            ModelList(str(file.path), tuple(denied), allows=False) for file in files if (denied := file.denied_models)
        ]
        with_lists = ([file for file in level if file.available_models is not None] for level in levels)
        if deciding := next(filter(None, with_lists), None):
            written = [entry for file in reversed(deciding) for entry in file.available_models or ()] or ["default"]
            entries = dict.fromkeys(each for entry in written for each in _STAND_FOR.get(entry.lower(), (entry,)))
            is_exact = any(file.matches_models_exactly for file in files)
            lists.append(
                ModelList(" and ".join(str(file.path) for file in deciding), tuple(entries), is_exact=is_exact)
            )
        efforts = (file.effort for file in files)
        return ModelLimits(tuple(lists), tuple(each for each in efforts if each != EffortLimit()))


def read_settings(directory: Path, project: Path, environment: Mapping[str, str], tools: Collection[str]) -> Settings:
    home, seen = user_home(environment), set()

    def read(path: Path, slash: Path, *, is_ours: bool, is_managed: bool = False) -> list[SettingsFile]:
        # In the home folder, or with it as a repository, the user's files would be the project's as well.
        if not os.path.lexists(path) or (place := path.parent.resolve() / path.name) in seen:
            return []
        seen.add(place)
        anchors = Anchors(slash, directory, project, home)
        return [read_settings_file(path, anchors, tools, is_ours=is_ours, is_managed=is_managed)]

    def managed_in(folder: Path, *, is_ours: bool) -> list[SettingsFile]:
        paths = (*reversed(_drop_ins(folder)), folder / "managed-settings.json")
        return [file for path in paths for file in read(path, project, is_ours=is_ours, is_managed=True)]

    def pair(ours: Path, theirs: Path, name: str, slash: Path | None = None) -> list[SettingsFile]:
        return read(ours / name, slash or ours, is_ours=True) + read(theirs / name, slash or theirs, is_ours=False)

    ours, theirs = managed_folders(environment)
    our_managed, their_managed = managed_in(ours, is_ours=True), managed_in(theirs, is_ours=False)
    _check_can_be_met(our_managed, their_managed, ours)
    user = read(project_settings_path(orchestrate_home(environment), project), project, is_ours=True)
    user += pair(orchestrate_home(environment), claude_folder(environment), "settings.json")
    repository = []
    for folder in (directory, project):  # Claude Code looks where it is started.
        places = (folder / ".orchestrate", folder / ".claude")
        repository += pair(*places, "settings.local.json", directory) + pair(*places, "settings.json", folder)
    return Settings(Anchors(directory, directory, project, home), our_managed + their_managed, repository, user)


def _drop_ins(folder: Path) -> list[Path]:
    """In the order of their names. Each goes above those before it."""
    try:
        paths = sorted((folder / "managed-settings.d").iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}. Have it made readable.") from error
    return [path for path in paths if path.suffix.lower() == ".json" and not path.name.startswith(".")]


def _check_can_be_met(ours: Sequence[SettingsFile], theirs: Sequence[SettingsFile], our_folder: Path) -> None:
    """An administrator who has written managed settings for us has said what holds in place of the rest."""
    if ours:
        return
    unmet = [each for file in theirs for each in file.unmet]
    unmet += [f"{path} holds a policy" for path in Path(_PROFILES).glob("**/com.anthropic.claudecode.plist")]
    if unmet:
        raise UsageError(
            f"{unmet[0]}, which orchestrate cannot follow. "
            f"Ask your administrator to put what should hold here in {our_folder / 'managed-settings.json'}."
        )


def options_of(files: Sequence[SettingsFile]) -> dict[str, Any]:
    options = layered(*(file.options for file in reversed(files)))
    providers = {name: each for file in reversed(files) for name, each in file.options.get("providers", {}).items()}
    return options | ({"providers": providers} if providers else {})


def _sandbox_of(files: Sequence[SettingsFile], *above: SandboxSettings) -> SandboxSettings:
    return reduce(SandboxSettings.merged_with, (*above, *(file.sandbox for file in files)), SandboxSettings())


def _http_limits(*levels: Sequence[SettingsFile]) -> HttpLimits:
    """Of each list, the first level that has one decides."""

    def first(name: str) -> tuple[list[str] | None, str]:
        for files in levels:
            if lists := {str(file.path): each for file in files if (each := getattr(file, name)) is not None}:
                return [entry for each in lists.values() for entry in each], " and ".join(lists)
        return None, ""

    urls, source = first("hook_urls")
    return HttpLimits(urls, first("hook_variables")[0], source)
