"""The keys of a settings file that only restrict. `docs/reference/settings.md` says what becomes of each."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from orchestrate.config.settings_document import SettingsDocument
from orchestrate.formats.fields import fold_key
from orchestrate.models.allowlist import EFFORTS, EffortLimit

CUSTOMISATIONS = ("skills", "agents", "hooks", "mcp")
_SKILL_STATES = ("on", "name-only", "user-invocable-only", "off")

Readers = dict[str, Callable[..., object]]


@dataclass
class Restrictions:
    """A list that is None is not in the file. An empty one allows nothing."""

    models: list[str] | None = None
    denied_models: list[str] | None = None
    matches_models_exactly: bool = False
    effort: EffortLimit = field(default_factory=EffortLimit)
    hook_urls: list[str] | None = None
    hook_variables: list[str] | None = None
    skills_off: list[str] = field(default_factory=list)
    skills_for_user_only: list[str] = field(default_factory=list)
    blocks_outside_reads: bool = False
    blocks_outside_writes: bool = False
    never_asks: bool = False
    has_auto_mode_rules: bool = False

    # The rest count in managed files alone.
    providers: list[str] | None = None
    forced_login: str | None = None
    """The key that ties Anthropic's service to a way of signing in."""
    variables: dict[str, str] = field(default_factory=dict)
    bars_sideloading: bool = False
    from_plugins_only: list[str] = field(default_factory=list)
    unmet: list[str] = field(default_factory=list)
    """What the file asks for and we cannot do, in words."""


def is_for_routing(variable: str) -> bool:
    """Of a managed `env` we follow only those that say where requests go."""
    return bool(
        re.fullmatch(
            r"ANTHROPIC_((BEDROCK|VERTEX|FOUNDRY)_)?BASE_URL|CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY)", variable
        )
    )


class RestrictionReader:
    def __init__(self, document: SettingsDocument, found: Restrictions) -> None:
        self._document, self._found = document, found

    def at_top(self) -> Readers:
        return {
            "availableModels": partial(self._texts, "models"),
            "enforceAvailableModels": self._document.flag_at,  # The list always holds for the default model too.
            "availableModelsMatch": self._model_match,
            "deniedModels": partial(self._texts, "denied_models"),
            "maxEffortLevel": self._most_effort,
            "modelSettings": self._model_settings,
            "allowedHttpHookUrls": partial(self._texts, "hook_urls"),
            "httpHookAllowedEnvVars": partial(self._texts, "hook_variables"),
            "skillOverrides": self._skill_overrides,
            "allowedProviders": partial(self._texts, "providers"),
            "allowManagedMcpServersOnly": self._document.flag_at,  # No other file's list ever widens a managed one.
            "disableSideloadFlags": partial(self._flag, "bars_sideloading"),
            "strictPluginOnlyCustomization": self._plugins_only,
        }

    def in_permissions(self) -> Readers:
        return {
            "blockReadsOutsideWorkingDirectories": partial(self._flag, "blocks_outside_reads"),
            "blockWritesOutsideWorkingDirectories": partial(self._flag, "blocks_outside_writes"),
            "denyInsteadOfPrompting": partial(self._flag, "never_asks"),
        }

    def of_claude_code(self, *, is_managed: bool) -> Readers:
        """For features of Claude Code's own, so not for our files."""
        managed: Readers = {
            "env": self._variables,
            **dict.fromkeys(("forceLoginMethod", "forceLoginOrgUUID", "forceLoginGatewayUrl"), self._login),
            "policyHelper": partial(self._unmet, "has a program work out the policy"),
            "forceRemoteSettingsRefresh": partial(self._unmet, "requires the policy from Anthropic's server"),
            "processWrapper": partial(self._unmet, "has background processes start through a launcher"),
        }
        if os.path.lexists("/run/WSL"):
            managed["wslInheritsWindowsSettings"] = partial(self._unmet, "takes the policy from Windows")
        return {"autoMode": self._auto_mode} | (managed if is_managed else {})

    def _texts(self, name: str, *where: str) -> None:
        setattr(self._found, name, [text.strip() for text, _ in self._document.texts_at(*where)])

    def _flag(self, name: str, *where: str) -> None:
        setattr(self._found, name, self._document.flag_at(*where))

    def _model_match(self, key: str) -> None:
        self._found.matches_models_exactly = self._document.word_at(("prefix", "exact"), key) == "exact"

    def _most_effort(self, key: str) -> None:
        self._found.effort = EffortLimit(self._document.word_at(EFFORTS, key), self._found.effort.by_model)

    def _model_settings(self, key: str) -> None:
        for model in self._document.object_at(key):
            for name in self._document.object_at(key, model):
                if fold_key(name) == "maxeffortlevel":
                    self._found.effort.by_model[model] = self._document.word_at(EFFORTS, key, model, name)

    def _skill_overrides(self, key: str) -> None:
        lists = {"off": self._found.skills_off, "user-invocable-only": self._found.skills_for_user_only}
        for name in self._document.object_at(key):
            lists.get(self._document.word_at(_SKILL_STATES, key, name), []).append(name.lower())

    def _plugins_only(self, key: str) -> None:
        if isinstance(value := self._document.value_at(key), list):
            self._found.from_plugins_only = [self._document.word_at(CUSTOMISATIONS, key, n) for n in range(len(value))]
        elif self._document.flag_at(key):
            self._found.from_plugins_only = list(CUSTOMISATIONS)

    def _auto_mode(self, key: str) -> None:
        given: dict[str, Any] = {fold_key(name): value for name, value in self._document.object_at(key).items()}
        rules = (given.get(name) for name in ("softdeny", "harddeny", "classifyallshell"))
        self._found.has_auto_mode_rules = any(each and each != ["$defaults"] for each in rules)

    def _variables(self, key: str) -> None:
        self._found.variables = {name: str(value).strip() for name, value in self._document.object_at(key).items()}

    def _login(self, key: str) -> None:
        if self._document.value_at(key) != "console":  # That is where API keys come from.
            self._found.forced_login = key

    def _unmet(self, what: str, key: str) -> None:
        if self._document.value_at(key):
            self._found.unmet.append(f"{self._document.place(key)}: {key!r} {what}")
