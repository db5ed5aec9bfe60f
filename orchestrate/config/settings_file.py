"""Reads one settings file, ours or Claude Code's. What is broken is named with its line.

It is skipped with a warning if it could only have allowed or added something. Otherwise it is an error.
"""

import difflib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from orchestrate.config.model_variables import is_followed, service_environment
from orchestrate.config.options import OPTIONS, Options
from orchestrate.config.settings_document import SettingsDocument
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.formats.fields import describe_value, fold_key
from orchestrate.models.allowlist import EFFORTS, EffortLimit
from orchestrate.models.catalogue import Catalogue, ModelFacts
from orchestrate.models.endpoints import read_endpoint
from orchestrate.policy.hooks import Hook, read_hooks
from orchestrate.policy.modes import MODES, Mode, read_mode
from orchestrate.policy.path_patterns import Anchors
from orchestrate.policy.rules import Behaviour, Rule, is_known_tool, parse_rule
from orchestrate.policy.sandbox import SandboxSettings, read_sandbox_settings
from orchestrate.text import did_you_mean, listing, one_line
from orchestrate.tools.mcp.server import Server, ServerList

_OPTIONS = {fold_key(name): name for name, option in OPTIONS.items() if option.setting and not option.key}
_RESTRICTING = ("permissions", "hooks", "sandbox", "deny", "ask", "disableBypassPermissionsMode")
_NOT_SUPPORTED = ("env", "apikeyhelper", "allowedtools", "automemorydirectory", "enabledplugins", "processwrapper")
_GUARDS_NEVER_FIRED = ("userpromptexpansion", "posttoolbatch", "premodelswitch")
_CUSTOMISATIONS = ("skills", "agents", "hooks", "mcp")
_SKILL_STATES = ("on", "name-only", "user-invocable-only", "off")
_ROUTING = re.compile(r"ANTHROPIC_((BEDROCK|VERTEX|FOUNDRY)_)?BASE_URL|CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY)")
"""Of a managed `env` we follow only the variables that say where requests go."""
_Readers = dict[str, Callable[..., object]]
_MODE_SWITCHES: dict[str, Mode] = {"disableBypassPermissionsMode": "bypassPermissions", "disableAutoMode": "auto"}


@dataclass
class SettingsFile:
    """What a file says. Any other file that needs trust, such as a skill, is described by one too."""

    path: Path
    is_ours: bool = field(default=False, kw_only=True)
    options: dict[str, Any] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)
    directories: list[str] = field(default_factory=list)
    hooks: tuple[Hook, ...] = ()
    program: Definition | None = None
    """If the file is an agent definition with a `command`."""
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    forbidden_modes: set[Mode] = field(default_factory=set)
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

    # A list that is None is not in the file. An empty one allows nothing.
    available_models: list[str] | None = None
    denied_models: list[str] | None = None
    matches_models_exactly: bool = False
    effort: EffortLimit = field(default_factory=EffortLimit)
    notify: list[str] | None = field(default=None, repr=False)
    hook_urls: list[str] | None = None
    hook_variables: list[str] | None = None
    skills_off: list[str] = field(default_factory=list)
    skills_for_user_only: list[str] = field(default_factory=list)
    blocks_outside_reads: bool = False
    blocks_outside_writes: bool = False
    never_asks: bool = False
    has_auto_mode_rules: bool = False

    # The rest count in managed files alone.
    only_its_rules: bool = False
    only_its_hooks: bool = False
    allowed_providers: list[str] | None = None
    forced_login: str | None = None
    """The key that ties Anthropic's service to a way of signing in."""
    variables: dict[str, str] = field(default_factory=dict)
    bars_sideloading: bool = False
    from_plugins_only: list[str] = field(default_factory=list)
    unmet: list[str] = field(default_factory=list)
    """What the file asks for and we cannot do, in words."""


def read_settings_file(
    path: Path, anchors: Anchors, tools: Collection[str], *, is_ours: bool, is_managed: bool = False
) -> SettingsFile:
    """Claude Code's files hold much that is not meant for us, so only in ours is an unknown key an error."""
    return _Reader(path, anchors, tools, is_ours=is_ours).read(is_managed=is_managed)


def catalogue_for(home: Path, options: Options, environment: Mapping[str, str] | None = None) -> Catalogue:
    region = service_environment(environment).get("CLOUD_ML_REGION") if environment else None
    catalogue = load_catalogue(home).serving(options.provider.strip().lower(), options.model, options.providers, region)
    return msgspec.structs.replace(catalogue, limits=options.model_limits, own_aliases=options.model_aliases)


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


class _Reader(SettingsDocument):
    def __init__(self, path: Path, anchors: Anchors, tools: Collection[str], *, is_ours: bool) -> None:
        super().__init__(path)
        self._file, self._anchors, self._tools, self._is_ours = SettingsFile(path), anchors, tools, is_ours
        self._passed_over: list[str] = []

    def read(self, *, is_managed: bool) -> SettingsFile:
        own = self._our_keys() if self._is_ours else self._claude_codes_keys(is_managed=is_managed)
        self._file.is_ours = self._is_ours
        self._read_keys((), self._shared_keys() | own)
        self._passed_over += [f"env.{name}" for name in self._file.variables if not _ROUTING.fullmatch(name)]
        if is_managed and self._passed_over:
            keys = listing(map(one_line, self._passed_over), 30)
            self._file.warnings.append(f"{self.path}: these have no effect here: {keys}.")
        return self._file

    def _shared_keys(self) -> _Readers:
        return {
            "permissions": self._permissions,
            "hooks": self._hooks,
            "sandbox": self._sandbox,
            "disableAllHooks": partial(self._flag, "disables_hooks"),
            "disableSkillShellExecution": partial(self._flag, "disables_insertions"),
            "claudeMdExcludes": partial(self._texts, "skipped_instructions"),
            "autoMemoryEnabled": partial(self._flag, "has_memory"),
            "allowManagedHooksOnly": partial(self._flag, "only_its_hooks"),
            "allowManagedPermissionRulesOnly": partial(self._flag, "only_its_rules"),
            **dict.fromkeys(_MODE_SWITCHES, self._forbid_mode),
            "outputStyle": self._style,
            "disabledMcpjsonServers": partial(self._texts, "servers_off"),
            "allowedMcpServers": partial(self._server_list, allows=True),
            "deniedMcpServers": partial(self._server_list, allows=False),
            "availableModels": partial(self._names, "available_models"),
            "enforceAvailableModels": self.flag_at,  # The list always holds for the default model too.
            "availableModelsMatch": self._model_match,
            "deniedModels": partial(self._names, "denied_models"),
            "maxEffortLevel": self._most_effort,
            "modelSettings": self._model_settings,
            "allowedHttpHookUrls": partial(self._names, "hook_urls"),
            "httpHookAllowedEnvVars": partial(self._names, "hook_variables"),
            "skillOverrides": self._skill_overrides,
            "allowedProviders": partial(self._names, "allowed_providers"),
            "allowManagedMcpServersOnly": self.flag_at,  # No other file's list ever widens a managed one.
            "disableSideloadFlags": partial(self._flag, "bars_sideloading"),
            "strictPluginOnlyCustomization": self._plugins_only,
            "$schema": lambda *_: None,
        }

    def _our_keys(self) -> _Readers:
        others: _Readers = {"models": self._models, "providers": self._providers, "notify": self._notify}
        return dict.fromkeys(_OPTIONS.values(), self._option) | others

    def _claude_codes_keys(self, *, is_managed: bool) -> _Readers:
        managed: _Readers = {
            "env": self._variables,
            **dict.fromkeys(("forceLoginMethod", "forceLoginOrgUUID", "forceLoginGatewayUrl"), self._login),
            "policyHelper": partial(self._unmet, "has a program work out the policy"),
            "forceRemoteSettingsRefresh": partial(self._unmet, "requires the policy from Anthropic's server"),
            "processWrapper": partial(self._unmet, "has background processes start through a launcher"),
        }
        if os.path.lexists("/run/WSL"):
            managed["wslInheritsWindowsSettings"] = partial(self._unmet, "takes the policy from Windows")
        users: _Readers = {"env": self._users_variables} if self._anchors.slash == self.path.parent else {}
        return {"model": self._their_model, "autoMode": self._auto_mode} | (managed if is_managed else users)

    def _read_keys(self, where: tuple[str, ...], readers: _Readers) -> None:
        by_folded = {fold_key(key): read for key, read in readers.items()}
        for key, value in self.object_at(*where).items():
            if fold_key(key) not in by_folded:
                self._unknown(key, where, readers)
            elif value is not None:
                by_folded[fold_key(key)](*where, key)

    def _unknown(self, key: str, where: tuple[str, ...], known: Collection[str]) -> None:
        place, folded = self.place(*where, key), fold_key(key)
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
            self._file.warnings.append(f"{place}: {one_line(key)!r} has no effect here.")
        else:
            self._passed_over.append(key)

    def _permissions(self, *where: str) -> None:
        readers: _Readers = {
            "blockReadsOutsideWorkingDirectories": partial(self._flag, "blocks_outside_reads"),
            "blockWritesOutsideWorkingDirectories": partial(self._flag, "blocks_outside_writes"),
            "denyInsteadOfPrompting": partial(self._flag, "never_asks"),
            "allow": partial(self._each_usable, partial(self._rule, "allow")),
            "ask": partial(self._each, partial(self._rule, "ask")),
            "deny": partial(self._each, partial(self._rule, "deny")),
            "additionalDirectories": partial(self._each_usable, self._directory),
            "defaultMode": self._mode,
            **dict.fromkeys(_MODE_SWITCHES, self._forbid_mode),
        }
        self._read_keys(where, readers)

    @contextmanager
    def _skipping(self) -> Iterator[None]:
        """For what restricts nothing, so that a run without it can do no more than with it."""
        try:
            yield
        except UsageError as error:
            self._file.warnings.append(f"{error} Until then it is skipped.")

    def _each(self, read: Callable[..., None], *where: str) -> None:
        for position in range(len(self.list_at(*where))):
            read(*where, position)

    def _each_usable(self, read: Callable[..., None], *where: str) -> None:
        with self._skipping():
            self._each(self._skipping()(read), *where)

    def _rule(self, behaviour: Behaviour, *where: str | int) -> None:
        text = self.text_at(*where)
        with self.at(*where):
            rule = parse_rule(text, behaviour, self.place(*where), self._anchors, self._tools)
        self._file.rules.append(rule)
        if not is_known_tool(rule.tool, self._tools):
            self._warn(f"there is no tool {rule.tool!r} here.", *where)

    def _directory(self, *where: str | int) -> None:
        text = self.text_at(*where)
        path = self._anchors.home / text[2:] if f"{text}/".startswith("~/") else self._anchors.project / text
        self._file.directories.append(os.path.realpath(path))

    def _mode(self, *where: str) -> None:
        written = self.value_at(*where)
        if (mode := read_mode(written) if isinstance(written, str) else None) is None:
            raise UsageError(
                f"{self.place(*where)}: {describe_value(written)} is no mode. Use one of {listing(MODES)}."
            )
        self._file.options["permission_mode"] = mode

    def _forbid_mode(self, *where: str) -> None:
        if self.value_at(*where) is not False:
            self._file.forbidden_modes |= {
                m for key, m in _MODE_SWITCHES.items() if fold_key(key) == fold_key(where[-1])
            }

    def _warn(self, text: str, *where: str | int) -> None:
        self._file.warnings.append(f"{self.place(*where)}: {text}")

    def _flag(self, name: str, *where: str) -> None:
        setattr(self._file, name, self.flag_at(*where))

    def _hooks(self, key: str) -> None:
        with self.at(key):
            self._file.hooks, warnings = read_hooks(self.value_at(key), str(self.path), partial(self.place, key))
        self._file.warnings += warnings
        for event in self.object_at(key):
            if fold_key(event) in _GUARDS_NEVER_FIRED and self.value_at(key, event):
                self._file.unmet.append(f"{self.place(key, event)}: {event} hooks have to run")

    def _texts(self, name: str, key: str) -> None:
        setattr(self._file, name, self.texts_at(key))

    def _names(self, name: str, key: str) -> None:
        setattr(self._file, name, [text.strip() for text in self.texts_at(key)])

    def _server_list(self, key: str, *, allows: bool) -> None:
        self._file.server_lists.append(servers := ServerList(str(self.path), allows))
        for position, entry in enumerate(self.list_at(key)):
            with self.at(key, position):
                servers.add(entry)

    def _sandbox(self, key: str) -> None:
        anchor = self._anchors.project if self._anchors.slash == self._anchors.start else self._anchors.slash
        with self.at(key):
            self._file.sandbox, warnings = read_sandbox_settings(self.value_at(key), anchor, self._anchors.home)
        self._file.warnings += [f"{self.path}: {warning}" for warning in warnings]

    def _option(self, key: str) -> None:
        name = _OPTIONS[fold_key(key)]
        try:
            self._file.options[name] = getattr(msgspec.convert({name: self.value_at(key)}, Options), name)
        except msgspec.ValidationError as error:
            raise UsageError(f"{self.place(key)}: bad {key!r}: {str(error).partition(' - at ')[0]}.") from error

    def _style(self, key: str) -> None:
        with self._skipping():
            self._option(key)

    def _notify(self, key: str) -> None:
        """The error does not repeat the value, which may hold a token."""
        urls = value if isinstance(value := self.value_at(key), list) else [value]
        if not all(isinstance(url, str) for url in urls):
            raise UsageError(f"{self.place(key)}: expected a URL in quotes, or a list of them.")
        self._file.notify = [url.strip() for url in urls if url.strip()]

    def _their_model(self, key: str) -> None:
        """Claude Code has names, such as `opusplan`, that no service knows."""
        catalogue, model = Catalogue.load({}), str(self.value_at(key)).removesuffix("[1m]")
        if catalogue.resolve(model) in catalogue.models:
            self._file.options["model"] = model
        elif model != "default":
            self._warn(f"the model {one_line(model)!r} is not known here, so it is not used.", key)

    def _providers(self, key: str) -> None:
        endpoints = self._file.options["providers"] = {}
        for name, written in self.object_at(key).items():
            with self.at(key, name):
                endpoints[name.lower()] = read_endpoint(name.lower(), written)

    def _models(self, key: str) -> None:
        if self._anchors.slash != self.path.parent or self.path.name != "settings.json":
            self._warn("prices count only in ORCHESTRATE_HOME/settings.json.", key)

    def _model_match(self, key: str) -> None:
        self._file.matches_models_exactly = self.word_at(("prefix", "exact"), key) == "exact"

    def _most_effort(self, key: str) -> None:
        self._file.effort = EffortLimit(self.word_at(EFFORTS, key), self._file.effort.by_model)

    def _model_settings(self, key: str) -> None:
        for model in self.object_at(key):
            for name in self.object_at(key, model):
                if fold_key(name) == "maxeffortlevel":
                    self._file.effort.by_model[model] = self.word_at(EFFORTS, key, model, name)

    def _skill_overrides(self, key: str) -> None:
        lists = {"off": self._file.skills_off, "user-invocable-only": self._file.skills_for_user_only}
        for name in self.object_at(key):
            lists.get(self.word_at(_SKILL_STATES, key, name), []).append(name.lower())

    def _plugins_only(self, key: str) -> None:
        if isinstance(value := self.value_at(key), list):
            self._file.from_plugins_only = [self.word_at(_CUSTOMISATIONS, key, n) for n in range(len(value))]
        elif self.flag_at(key):
            self._file.from_plugins_only = list(_CUSTOMISATIONS)

    def _auto_mode(self, key: str) -> None:
        given: dict[str, Any] = {fold_key(name): value for name, value in self.object_at(key).items()}
        rules = (given.get(name) for name in ("softdeny", "harddeny", "classifyallshell"))
        self._file.has_auto_mode_rules = any(each and each != ["$defaults"] for each in rules)

    def _variables(self, key: str) -> None:
        self._file.variables = {name: str(value).strip() for name, value in self.object_at(key).items()}

    def _users_variables(self, key: str) -> None:
        names = written if isinstance(written := self.value_at(key), dict) else [key]
        if others := [one_line(name) for name in names if not is_followed(name)]:
            self._file.warnings.append(f"{self.place(key)}: 'env' has no effect here for {listing(others, 30)}.")

    def _login(self, key: str) -> None:
        if self.value_at(key) != "console":  # That is where API keys come from.
            self._file.forced_login = key

    def _unmet(self, what: str, key: str) -> None:
        if self.value_at(key):
            self._file.unmet.append(f"{self.place(key)}: {key!r} {what}")
