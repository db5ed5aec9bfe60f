"""One settings file, ours or Claude Code's. What is broken in it is an error that names its line."""

import difflib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

import msgspec

from orchestrate.agents.definitions import Definition
from orchestrate.errors import UsageError
from orchestrate.fields import describe_value, fold_key
from orchestrate.formats import JsonPlaces, parse_json
from orchestrate.models.catalogue import Catalogue, ModelFacts
from orchestrate.models.endpoints import read_endpoint
from orchestrate.policy.hooks import Hook, read_hooks
from orchestrate.policy.modes import MODES, Mode, read_mode
from orchestrate.policy.path_patterns import Anchors
from orchestrate.policy.rules import Behaviour, Rule, UselessRuleError, is_known_tool, parse_rule
from orchestrate.policy.sandbox import SandboxSettings, read_sandbox_settings
from orchestrate.policy.setting import BadSettingError
from orchestrate.runtime.options import Options
from orchestrate.text import MB, did_you_mean, listing, one_line, read_user_file
from orchestrate.tools.mcp.lists import ServerList
from orchestrate.tools.mcp.server import Server

_OPTIONS = {
    fold_key(name): name
    for name in (
        *("model", "lead_model", "fallback_model", "effort", "idle_timeout", "cache_wait", "context_window"),
        *("provider", "base_url"),
        *("budget", "max_turns", "timeout", "agents", "backend", "remote", "max_subagents", "max_depth"),
        *("verify", "setup", "verify_timeout", "work_timeout", "guest_wait", "attempts", "output_style"),
    )
}
_RESTRICTING = ("permissions", "hooks", "sandbox", "deny", "ask", "disableBypassPermissionsMode")
_NOT_SUPPORTED = (
    *("env", "apikeyhelper", "allowedtools", "automemorydirectory", "enabledplugins", "skilloverrides"),
    "strictpluginonlycustomization",
)
_MODE_SWITCHES: dict[str, Mode] = {"disableBypassPermissionsMode": "bypassPermissions", "disableAutoMode": "auto"}

_Where = tuple[str | int, ...]


@dataclass
class SettingsFile:
    path: Path
    options: dict[str, Any] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)
    directories: list[str] = field(default_factory=list)
    hooks: tuple[Hook, ...] = ()
    program: Definition | None = None
    """If the file is an agent definition with a `command`."""
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    forbidden_modes: set[Mode] = field(default_factory=set)
    only_its_rules: bool = False
    only_its_hooks: bool = False
    """These two count in managed files alone."""
    disables_hooks: bool = False
    wishes: list[str] = field(default_factory=list)
    """For a skill: what else of it needs trust, in words."""
    disables_insertions: bool = False
    skipped_instructions: list[str] = field(default_factory=list)
    has_memory: bool = True
    imports: list[str] = field(default_factory=list)
    """For an instruction file: where it leads outside the project."""
    reaches: str | None = None
    """The provider that an agent definition names."""
    servers: tuple[Server, ...] = ()
    servers_off: list[str] = field(default_factory=list)
    """Names in the repository's `.mcp.json`."""
    server_lists: list[ServerList] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_settings_file(path: Path, anchors: Anchors, tools: Collection[str], *, is_ours: bool) -> SettingsFile:
    """Claude Code's files hold much that is not meant for us, so only in ours is an unknown key an error."""
    reader = _Reader(path, anchors, tools, is_ours)
    reader.read()
    return reader.settings


def catalogue_for(home: Path, options: Options, environment: Mapping[str, str] | None = None) -> Catalogue:
    region = (environment or {}).get("CLOUD_ML_REGION")
    return load_catalogue(home).serving(options.provider.strip().lower(), options.model, options.providers, region)


def load_catalogue(home: Path) -> Catalogue:
    """Prices come from the user's own file alone, since a wrong one would defeat `--budget`."""
    path = home / "settings.json"
    document = _Document(path) if os.path.lexists(path) else None
    key = next((key for key in document.data if fold_key(key) == "models"), None) if document else None
    if not (document and key):
        return Catalogue.load({})
    models = {}
    for name, facts in document.object_at(key).items():
        with document.at(key, name):
            try:
                models[name] = msgspec.convert(_with_usual_keys(facts), ModelFacts)
            except msgspec.ValidationError as error:
                raise UsageError(
                    f'{error}. A model looks like this: "my-model": {{"input": 0.5, "output": 2}}'
                ) from error
    return Catalogue.load(models)


def _with_usual_keys(facts: object) -> object:
    usual = {fold_key(name): name for name in ModelFacts.__struct_fields__}
    return {usual.get(fold_key(key), key): value for key, value in facts.items()} if isinstance(facts, dict) else facts


class _Document:
    def __init__(self, path: Path) -> None:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise UsageError(f"{path} is not a readable file. Repair or remove it.")
        self.path, self._text = path, read_user_file(path, max_bytes=MB)
        self.data: Any = parse_json(self._text, str(path)) if self._text.strip() else {}
        self.object_at()

    @cached_property
    def _places(self) -> JsonPlaces:
        return JsonPlaces(self._text)

    def place(self, *where: str | int) -> str:
        return f"{self.path}, line {self._places.line_of(where)}"

    @contextmanager
    def at(self, *where: str | int) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            deeper = error.where if isinstance(error, BadSettingError) else ()
            raise UsageError(f"{self.place(*where, *deeper)}: {error}") from error

    def value_at(self, *where: str | int) -> Any:
        value = self.data
        for step in where:
            value = value[step]
        return value

    def object_at(self, *where: str | int) -> dict[str, Any]:
        if not isinstance(value := self.value_at(*where), dict):
            raise UsageError(f"{self.place(*where)}: expected an object in braces, found {describe_value(value)}.")
        return value

    def texts_at(self, *where: str | int) -> Iterator[tuple[str, _Where]]:
        if not isinstance(value := self.value_at(*where), list):
            raise UsageError(f"{self.place(*where)}: expected a list in brackets, found {describe_value(value)}.")
        for position, item in enumerate(value):
            if not isinstance(item, str) or "\0" in item:
                raise UsageError(
                    f"{self.place(*where, position)}: expected text in quotes, found {describe_value(item)}."
                )
            yield item, (*where, position)


class _Reader:
    def __init__(self, path: Path, anchors: Anchors, tools: Collection[str], is_ours: bool) -> None:
        self.settings = SettingsFile(path)
        self._document, self._anchors, self._tools, self._is_ours = _Document(path), anchors, tools, is_ours

    def read(self) -> None:
        ours = dict.fromkeys(_OPTIONS.values(), self._option) | {"models": self._models, "providers": self._providers}
        shared: dict[str, Callable[..., None]] = {
            "permissions": self._permissions,
            "hooks": self._hooks,
            "sandbox": self._sandbox,
            "disableAllHooks": partial(self._switch, "disables_hooks"),
            "disableSkillShellExecution": partial(self._switch, "disables_insertions"),
            "claudeMdExcludes": partial(self._texts, "skipped_instructions"),
            "autoMemoryEnabled": partial(self._switch, "has_memory"),
            "allowManagedHooksOnly": partial(self._switch, "only_its_hooks"),
            "allowManagedPermissionRulesOnly": partial(self._switch, "only_its_rules"),
            **dict.fromkeys(_MODE_SWITCHES, self._forbid_mode),
            "outputStyle": self._option,
            "disabledMcpjsonServers": partial(self._texts, "servers_off"),
            "allowedMcpServers": partial(self._server_list, allows=True),
            "deniedMcpServers": partial(self._server_list, allows=False),
            "$schema": lambda *_: None,
        }
        self._read_keys((), shared | (ours if self._is_ours else {"model": self._their_model}))

    def _read_keys(self, where: _Where, readers: dict[str, Callable[..., None]]) -> None:
        by_folded = {fold_key(key): read for key, read in readers.items()}
        for key, value in self._document.object_at(*where).items():
            if fold_key(key) not in by_folded:
                self._unknown(key, where, readers)
            elif value is not None:
                by_folded[fold_key(key)](*where, key)

    def _unknown(self, key: str, where: _Where, known: Collection[str]) -> None:
        place, folded = self._document.place(*where, key), fold_key(key)
        if not where and folded in ("deny", "ask"):
            raise UsageError(f'{place}: {key!r} belongs inside "permissions": {{…}}. Move it there.')
        if self._is_ours and not where and folded == "store":
            raise UsageError(f"{place}: no settings file can choose the store. Use --store, or ORCHESTRATE_STORE.")
        if folded in ("disallowedtools", "ignorepatterns"):
            raise UsageError(
                f'{place}: {key!r} would not hold here. Write it as rules in "permissions": {{"deny": […]}}.'
            )
        lookalikes = [fold_key(each) for each in _RESTRICTING if each in known]
        if self._is_ours or difflib.get_close_matches(folded, lookalikes, 1, 0.7):
            hint = did_you_mean(key, known) or f" There are: {listing(known, 30)}."
            raise UsageError(f"{place}: unknown key {one_line(key)!r}.{hint}")
        if where or folded in _NOT_SUPPORTED:
            self.settings.warnings.append(f"{place}: {one_line(key)!r} has no effect here.")

    def _permissions(self, *where: str) -> None:
        readers: dict[str, Callable[..., None]] = {
            **dict.fromkeys(get_args(Behaviour), self._rules),
            "additionalDirectories": self._directories,
            "defaultMode": self._mode,
            **dict.fromkeys(_MODE_SWITCHES, self._forbid_mode),
        }
        self._read_keys(where, readers)

    def _rules(self, *where: str) -> None:
        behaviour = next(each for each in get_args(Behaviour) if each == fold_key(where[-1]))
        for text, position in self._document.texts_at(*where):
            place = self._document.place(*position)
            with self._document.at(*position):
                try:
                    rule = parse_rule(text, behaviour, place, self._anchors, self._tools)
                except UselessRuleError as error:
                    if behaviour != "allow" or self._is_ours:
                        raise
                    self.settings.warnings.append(f"{place}: this rule allows nothing here. {error}")
                    continue
            self.settings.rules.append(rule)
            if not is_known_tool(rule.tool, self._tools):
                self.settings.warnings.append(f"{place}: there is no tool {rule.tool!r} here.")

    def _directories(self, *where: str) -> None:
        for text, _ in self._document.texts_at(*where):
            path = self._anchors.home / text[2:] if f"{text}/".startswith("~/") else self._anchors.project / text
            self.settings.directories.append(os.path.realpath(path))

    def _mode(self, *where: str) -> None:
        written = self._document.value_at(*where)
        if (mode := read_mode(written) if isinstance(written, str) else None) is None:
            raise UsageError(
                f"{self._document.place(*where)}: {describe_value(written)} is no mode. Use one of {listing(MODES)}."
            )
        self.settings.options["permission_mode"] = mode

    def _forbid_mode(self, *where: str) -> None:
        if self._document.value_at(*where) is not False:
            self.settings.forbidden_modes |= {
                m for key, m in _MODE_SWITCHES.items() if fold_key(key) == fold_key(where[-1])
            }

    def _switch(self, name: str, key: str) -> None:
        if not isinstance(value := self._document.value_at(key), bool):
            raise UsageError(f"{self._document.place(key)}: expected true or false, found {describe_value(value)}.")
        setattr(self.settings, name, value)

    def _hooks(self, key: str) -> None:
        with self._document.at(key):
            self.settings.hooks, warnings = read_hooks(self._document.value_at(key), str(self.settings.path))
        self.settings.warnings += warnings

    def _texts(self, name: str, key: str) -> None:
        setattr(self.settings, name, [text for text, _ in self._document.texts_at(key)])

    def _server_list(self, key: str, *, allows: bool) -> None:
        if not isinstance(entries := self._document.value_at(key), list):
            raise UsageError(
                f"{self._document.place(key)}: expected a list in brackets, found {describe_value(entries)}."
            )
        self.settings.server_lists.append(servers := ServerList(str(self.settings.path), allows))
        for position, entry in enumerate(entries):
            with self._document.at(key, position):
                servers.add(entry)

    def _sandbox(self, key: str) -> None:
        anchor = self._anchors.project if self._anchors.slash == self._anchors.start else self._anchors.slash
        with self._document.at(key):
            self.settings.sandbox, warnings = read_sandbox_settings(
                self._document.value_at(key), anchor, self._anchors.home
            )
        self.settings.warnings += [f"{self.settings.path}: {warning}" for warning in warnings]

    def _option(self, key: str) -> None:
        name = _OPTIONS[fold_key(key)]
        try:
            self.settings.options[name] = getattr(msgspec.convert({name: self._document.value_at(key)}, Options), name)
        except msgspec.ValidationError as error:
            raise UsageError(
                f"{self._document.place(key)}: bad {key!r}: {str(error).partition(' - at ')[0]}."
            ) from error

    def _their_model(self, key: str) -> None:
        """Claude Code has names, such as `opusplan`, that no service knows."""
        catalogue, model = Catalogue.load({}), str(self._document.value_at(key)).removesuffix("[1m]")
        if catalogue.resolve(model) in catalogue.models:
            self.settings.options["model"] = model
        elif model != "default":
            self.settings.warnings.append(
                f"{self._document.place(key)}: the model {one_line(model)!r} is not known here, so it is not used."
            )

    def _providers(self, key: str) -> None:
        endpoints = self.settings.options["providers"] = {}
        for name, written in self._document.object_at(key).items():
            with self._document.at(key, name):
                endpoints[name.lower()] = read_endpoint(name.lower(), written)

    def _models(self, key: str) -> None:
        if self._anchors.slash != self.settings.path.parent or self.settings.path.name != "settings.json":
            self.settings.warnings.append(
                f"{self._document.place(key)}: prices count only in ORCHESTRATE_HOME/settings.json."
            )
