"""One settings file, ours or Claude Code's. What is broken in it is an error that names its line."""

import difflib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, get_args

import msgspec

from orchestrate.config.options import OPTIONS, Options
from orchestrate.config.restrictions import Readers, RestrictionReader, Restrictions, is_for_routing
from orchestrate.config.settings_document import SettingsDocument
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.formats.fields import describe_value, fold_key
from orchestrate.models.catalogue import Catalogue, ModelFacts
from orchestrate.models.endpoints import read_endpoint
from orchestrate.policy.hooks import Hook, read_hooks
from orchestrate.policy.modes import MODES, Mode, read_mode
from orchestrate.policy.path_patterns import Anchors
from orchestrate.policy.rules import Behaviour, Rule, UselessRuleError, is_known_tool, parse_rule
from orchestrate.policy.sandbox import SandboxSettings, read_sandbox_settings
from orchestrate.text import did_you_mean, listing, one_line
from orchestrate.tools.mcp.lists import ServerList
from orchestrate.tools.mcp.server import Server

_OPTIONS = {fold_key(name): name for name, option in OPTIONS.items() if option.setting and not option.key}
_RESTRICTING = ("permissions", "hooks", "sandbox", "deny", "ask", "disableBypassPermissionsMode")
_NOT_SUPPORTED = ("env", "apikeyhelper", "allowedtools", "automemorydirectory", "enabledplugins", "processwrapper")
_GUARDS_NEVER_FIRED = ("userpromptexpansion", "posttoolbatch", "premodelswitch")
_MODE_SWITCHES: dict[str, Mode] = {"disableBypassPermissionsMode": "bypassPermissions", "disableAutoMode": "auto"}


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
    restrictions: Restrictions = field(default_factory=Restrictions)
    warnings: list[str] = field(default_factory=list)


def read_settings_file(
    path: Path, anchors: Anchors, tools: Collection[str], *, is_ours: bool, is_managed: bool = False
) -> SettingsFile:
    """Claude Code's files hold much that is not meant for us, so only in ours is an unknown key an error."""
    reader = _Reader(path, anchors, tools, is_ours=is_ours, is_managed=is_managed)
    reader.read()
    return reader.settings


def catalogue_for(home: Path, options: Options, environment: Mapping[str, str] | None = None) -> Catalogue:
    region = (environment or {}).get("CLOUD_ML_REGION")
    catalogue = load_catalogue(home).serving(options.provider.strip().lower(), options.model, options.providers, region)
    return msgspec.structs.replace(catalogue, limits=options.model_limits)


def load_catalogue(home: Path) -> Catalogue:
    """Prices come from the user's own file alone, since a wrong one would defeat `--budget`."""
    path = home / "settings.json"
    document = SettingsDocument(path) if os.path.lexists(path) else None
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


def _looks_misspelt(folded: str, known: tuple[str, ...]) -> bool:
    """The keys that matter most need to be less like it. Many of Claude Code's differ from the rest in a word."""
    gravest = [fold_key(each) for each in _RESTRICTING if each in known]
    others = [fold_key(each) for each in known if each.startswith(("allow", "avail", "den", "dis", "block", "http"))]
    word = folded[:100]
    return bool(difflib.get_close_matches(word, gravest, 1, 0.7) or difflib.get_close_matches(word, others, 1, 0.9))


class _Reader:
    def __init__(
        self, path: Path, anchors: Anchors, tools: Collection[str], *, is_ours: bool, is_managed: bool
    ) -> None:
        self.settings = SettingsFile(path)
        self._document, self._anchors, self._tools = SettingsDocument(path), anchors, tools
        self._is_ours, self._is_managed = is_ours, is_managed
        self._restrictions = RestrictionReader(self._document, self.settings.restrictions)
        self._passed_over: list[str] = []

    def read(self) -> None:
        ours = dict.fromkeys(_OPTIONS.values(), self._option) | {"models": self._models, "providers": self._providers}
        theirs = {"model": self._their_model} | self._restrictions.of_claude_code(is_managed=self._is_managed)
        shared: Readers = {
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
            **self._restrictions.at_top(),
            "$schema": lambda *_: None,
        }
        self._read_keys((), shared | (ours if self._is_ours else theirs))
        self._passed_over += [
            f"env.{name}" for name in self.settings.restrictions.variables if not is_for_routing(name)
        ]
        if self._is_managed and self._passed_over:
            keys = listing(map(one_line, self._passed_over), 30)
            self.settings.warnings.append(f"{self.settings.path}: these have no effect here: {keys}.")

    def _read_keys(self, where: tuple[str, ...], readers: Readers) -> None:
        by_folded = {fold_key(key): read for key, read in readers.items()}
        for key, value in self._document.object_at(*where).items():
            if fold_key(key) not in by_folded:
                self._unknown(key, where, readers)
            elif value is not None:
                by_folded[fold_key(key)](*where, key)

    def _unknown(self, key: str, where: tuple[str, ...], known: Collection[str]) -> None:
        place, folded = self._document.place(*where, key), fold_key(key)
        if not where and folded in ("deny", "ask"):
            raise UsageError(f'{place}: {key!r} belongs inside "permissions": {{…}}. Move it there.')
        if self._is_ours and not where and folded == "store":
            raise UsageError(f"{place}: no settings file can choose the store. Use --store, or ORCHESTRATE_STORE.")
        if folded in ("disallowedtools", "ignorepatterns"):
            raise UsageError(
                f'{place}: {key!r} would not hold here. Write it as rules in "permissions": {{"deny": […]}}.'
            )
        if self._is_ours or _looks_misspelt(folded, tuple(known)):
            hint = did_you_mean(one_line(key), known) or f" There are: {listing(known, 30)}."
            raise UsageError(f"{place}: unknown key {one_line(key)!r}.{hint}")
        if where or folded in _NOT_SUPPORTED:
            self.settings.warnings.append(f"{place}: {one_line(key)!r} has no effect here.")
        else:
            self._passed_over.append(key)

    def _permissions(self, *where: str) -> None:
        readers: Readers = {
            **self._restrictions.in_permissions(),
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
        setattr(self.settings, name, self._document.flag_at(key))

    def _hooks(self, key: str) -> None:
        with self._document.at(key):
            self.settings.hooks, warnings = read_hooks(self._document.value_at(key), str(self.settings.path))
        self.settings.warnings += warnings
        for event in self._document.object_at(key):
            if fold_key(event) in _GUARDS_NEVER_FIRED and self._document.value_at(key, event):
                self.settings.restrictions.unmet.append(
                    f"{self._document.place(key, event)}: {event} hooks have to run"
                )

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
