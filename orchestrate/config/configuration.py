"""From flags and settings files to a run's options and policy."""

import shlex
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec
import trio

from orchestrate.config import trust
from orchestrate.config.extensions import Extensions, find_extensions
from orchestrate.config.home import managed_folders, orchestrate_home
from orchestrate.config.instruction_places import ways_out
from orchestrate.config.library import definitions_of, origins_of, subfolders_of
from orchestrate.config.mcp_servers import commands_of, environments_of, find_servers
from orchestrate.config.model_choice import built_in_provider_of, check_definition, prices_for, within_limits
from orchestrate.config.model_variables import service_environment
from orchestrate.config.options import Chosen, Options, flag_of
from orchestrate.config.policy import Policy
from orchestrate.config.protected_files import protected_files
from orchestrate.config.settings import Settings, options_of, read_settings
from orchestrate.config.settings_file import SettingsFile, catalogue_for
from orchestrate.config.validation import TOOL_NAMES, check_schema, settle_options
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition, Library
from orchestrate.extensions.origins import nested_origins
from orchestrate.models.allowlist import ModelLimits
from orchestrate.models.catalogue import Catalogue
from orchestrate.policy.hooks import Hook, scripts_of
from orchestrate.policy.hooks.hook import McpTool
from orchestrate.policy.path_patterns import Anchors
from orchestrate.policy.rules import Behaviour, Rule, is_known_tool, parse_rule, split_rules
from orchestrate.policy.sandbox import SandboxSettings, variable_name, why_unavailable
from orchestrate.store.location import NOTIFY_VARIABLE
from orchestrate.text import listing, plural, printable
from orchestrate.tools.mcp.server import Server
from orchestrate.worktrees import drivers
from orchestrate.worktrees.checkout import Checkout

AskTrust = Callable[[trust.Offer, bool], Awaitable[bool]]
"""Gets what the repository wants, and whether it was trusted before that changed."""


@dataclass(frozen=True)
class Configuration:
    options: Options
    policy: Policy
    warnings: list[str]
    notify: Sequence[str] = field(default=(), repr=False)


@dataclass(frozen=True)
class Configurator:
    directory: Path
    environment: Mapping[str, str]
    own_tools: Sequence[str] = ()
    ask_trust: AskTrust | None = None
    own_hooks: Sequence[Hook] = ()
    how_to_trust: str = "orchestrate trust"
    chooses_model: bool = True
    """A worker does not: it serves the models of each run."""
    editors_servers: Path | None = None

    async def settings(self, plugin_dirs: Sequence[str] = ()) -> tuple[Settings, trust.Offer]:
        checkout, directory = await Checkout.around(self.directory), self.directory.resolve()
        project = checkout.root if checkout else directory
        subfolders = await subfolders_of(project, checkout)

        def read() -> tuple[Settings, trust.Offer]:
            origins = origins_of(directory, project, self.environment, [directory / each for each in plugin_dirs])
            origins += nested_origins(project, subfolders, origins)
            settings = replace(read_settings(directory, project, self.environment, self._tools), origins=origins)
            library = definitions_of(origins)
            settings = replace(settings, definitions=tuple(library.definitions.values()))
            settings = _with_extensions(_with_hooks(settings, library), self._tools)
            settings = _with_servers(settings, library, self.environment)
            settings = replace(settings, protected=protected_files(settings, library, self.environment))
            settings.repository.extend(ways_out(directory, project, self.environment))
            return settings, trust.offer_of(project, settings.repository, settings.users_options)

        return await trio.to_thread.run_sync(read)

    def addresses_to_notify(self, settings: Settings) -> list[str]:
        return self.environment.get(NOTIFY_VARIABLE, "").split() or settings.notify

    async def configure(self, chosen: Chosen, defaults: Chosen, trusted_before: str | None = None) -> Configuration:
        """A run's options and policy. `trusted_before` is the digest of the repository that --trust was given for."""
        settings, offer = await self.settings(chosen.get("plugin_dir", ()))
        by_flag = bool(chosen.get("trust")) or offer.digest == trusted_before
        is_trusted = by_flag or await self._is_trusted(offer)
        barred = [f"{file.path}: only your own settings can set notify." for file in settings.repository if file.notify]
        if not is_trusted:
            usual = settings.users_options
            settings = replace(settings, repository=[trust.untrusted(file, usual) for file in settings.repository])
        files = settings.files
        warnings = [warning for file in files for warning in file.warnings] + barred
        notify = self.addresses_to_notify(settings)
        if not is_trusted:
            warnings.append(_untrusted_note(offer, self.how_to_trust))

        variables = service_environment(self.environment)
        options = settings.options(chosen, defaults, variables, warnings)
        options = self._settle_models(options, settings, chosen, warnings)
        settings.check_mode(options.permission_mode)
        settings.check_flags(options)
        hooks = (*settings.hooks(warnings), *self.own_hooks)
        sandbox = settings.sandbox(_sandbox_of_flags(options))
        rules = settings.rules(self._flag_rules(options, settings.anchors), warnings)
        extensions, style, doubts = await trio.to_thread.run_sync(_extensions, settings, options, chosen, is_trusted)
        options, warnings = msgspec.structs.replace(options, output_style=style), [*warnings, *doubts]
        barred_by = partial(_barred_by, settings, hooks, self.environment, options)
        mcp = settings.mcp
        if self.editors_servers:
            barring = next((file.path for file in settings.managed if file.bars_sideloading), None)
            mcp = await trio.to_thread.run_sync(mcp.with_editors, self.editors_servers, barring)
        choose = partial(mcp.chosen, options.mcp_config, self.directory.resolve(), barred_by, is_trusted=is_trusted)
        mcp = await trio.to_thread.run_sync(choose)
        if mcp.servers and not (by_flag or await self._was_trusted_by_user(offer)):
            mcp = await trio.to_thread.run_sync(mcp.kept_out_of, offer.project)
        warnings += mcp.warnings
        sources = {
            "skills": [each.source for each in extensions.skills.values()],
            "agents": [each.source for each in settings.definitions],
            "hooks": [each.source for each in hooks],
            "mcp": [each.source for each in mcp.servers],
        }
        settings.check_come_from_plugins(sources, self.environment)
        env_file = [
            shlex.quote(str(self.directory / name)) for name in [self.environment.get("CLAUDE_ENV_FILE")] if name
        ]
        scripts = scripts_of(hooks, offer.project, [*trust.programs_in(files), *commands_of(mcp.servers), *env_file])
        checkout = await Checkout.around(self.directory)
        of_git = (await drivers.commands_in(checkout.git)).values() if checkout else ()
        policy = Policy(
            project=str(offer.project),
            home=str(settings.anchors.home),
            rules=tuple(rules),
            bounds=settings.bounds(),
            directories=tuple(directory for file in files for directory in file.directories),
            imports=tuple(path for file in files for path in file.imports),
            skipped_instructions=tuple(pattern for file in files for pattern in file.skipped_instructions),
            has_memory=all(file.has_memory for file in files)
            and self.environment.get("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "").lower() not in ("1", "true"),
            hooks=hooks,
            hook_scripts=tuple(map(str, scripts)),
            driver_scripts=tuple(map(str, scripts_of((), offer.project, of_git))),
            programs=trust.programs_in(files),
            hooks_are_off=settings.hooks_are_off,
            mcp_servers=tuple(server.for_store() for server in mcp.servers),
            sandbox=sandbox,
            no_sandbox_because=await self._why_no_sandbox(options, sandbox, settings.managed),
            must_be_sandboxed=any(file.sandbox.enabled for file in settings.managed),
            only_providers=settings.allowed_providers(chosen, options, variables),
            extensions=extensions,
            is_trusted=is_trusted,
            managed_mode=options_of(settings.managed).get("permission_mode"),
            trusted_digest=offer.digest if by_flag else None,
            prices=prices_for(options, self._catalogue(options)),
        )
        return Configuration(options, policy, [printable(warning) for warning in warnings], notify)

    async def check_change(self, name: str, value: str) -> None:
        """Refuse a model or a mode, chosen while a run goes on, that it could not have been started with."""
        settings, _ = await self.settings()
        if name == "permission_mode":
            settings.check_mode(value)
        imposed = settings.imposed({name: value}).get(name, value)
        options = Options(**options_of([*settings.managed, *settings.user]))
        if imposed != value and self._catalogue(options).resolve(imposed) != value:
            raise UsageError(f"Managed settings set {flag_of(name)} to {imposed}, so it cannot be {value}.")

    def check_main_role(self, role: Definition, configuration: Configuration, chosen: Chosen) -> None:
        """The model that it has put among the options is not the user's choice of provider."""
        options = msgspec.structs.replace(configuration.options, model=chosen.get("model", ""))
        check_definition(role, options, self._catalogue(options), is_trusted=configuration.policy.is_trusted)

    @property
    def _tools(self) -> list[str]:
        return [*TOOL_NAMES, "StructuredOutput", *self.own_tools]

    async def _is_trusted(self, offer: trust.Offer) -> bool:
        home = orchestrate_home(self.environment)
        if not offer.items or (known := await trust.trusted_digest(home, offer.project)) == offer.digest:
            return True
        if agrees := self.ask_trust is not None and await self.ask_trust(offer, known is not None):
            await trust.remember(home, offer.project, offer.digest)
        return agrees

    async def _was_trusted_by_user(self, offer: trust.Offer) -> bool:
        """A repository with no settings passes for trusted, but the user has not vouched for its code."""
        return await trust.trusted_digest(orchestrate_home(self.environment), offer.project) == offer.digest

    def _settle_models(self, options: Options, settings: Settings, chosen: Chosen, warnings: list[str]) -> Options:
        if not self.chooses_model:  # The limits are for the models of runs, and may bar the unused one here.
            settled = self._settle(msgspec.structs.replace(options, model_limits=ModelLimits()))
            return msgspec.structs.replace(settled, model_limits=options.model_limits)
        options, changes = within_limits(options, catalogue := self._catalogue(options), chosen)
        warnings += changes
        warnings += [
            f"The agent type {role.name} goes on without its model. {why}"
            for role in settings.definitions
            if role.named_model and Path(role.source).is_absolute() and (why := catalogue.why_barred(role.named_model))
        ]
        return self._settle(options)

    def _settle(self, options: Options) -> Options:
        if (self.own_tools or self.own_hooks) and options.backend != "task":
            raise UsageError("Python tools and hooks run in this process, so they need the backend 'task'.")
        plugins = tuple(str((self.directory / each).resolve()) for each in options.plugin_dir)
        options = msgspec.structs.replace(options, plugin_dir=plugins)
        if options.json_schema is not None:
            check_schema(options.json_schema)
        return settle_options(options, self._catalogue(options), self.own_tools)

    def _catalogue(self, options: Options) -> Catalogue:
        return catalogue_for(orchestrate_home(self.environment), options, self.environment)

    def _flag_rules(self, options: Options, anchors: Anchors) -> Iterator[Rule]:
        given: dict[Behaviour, Sequence[str]] = {"deny": options.deny, "ask": options.ask, "allow": options.allow}
        for behaviour, values in given.items():
            for text in (text for value in values for text in split_rules(value)):
                try:
                    rule = parse_rule(text, behaviour, f"--{behaviour}", anchors, self._tools)
                    if not is_known_tool(rule.tool, self._tools):
                        raise UsageError(f"There is no tool {rule.tool!r}. The tools are: {listing(self._tools, 50)}.")
                except UsageError as error:
                    raise UsageError(f"--{behaviour}: {error}") from error
                yield rule

    async def _why_no_sandbox(
        self, options: Options, sandbox: SandboxSettings, managed: Sequence[SettingsFile]
    ) -> str | None:
        insisting = next((file for file in managed if file.sandbox.enabled), None)
        if options.sandbox == "off" and insisting:
            raise UsageError(f"{insisting.path} requires the sandbox. Leave out --sandbox off.")
        if options.sandbox == "off" or (options.sandbox is None and sandbox.enabled is False):
            return f"{'--sandbox off' if options.sandbox else 'A setting'} turns it off."
        why = await why_unavailable(self.environment)
        if why and (options.sandbox == "on" or sandbox.fail_if_unavailable):
            raise UsageError(f"A sandbox is required, and there is none. {why}")
        return why


def _with_hooks(settings: Settings, library: Library) -> Settings:
    """The hooks and the command of an agent definition are trusted like those of a settings file beside it."""
    own = [origin.folder / "agents" for origin in settings.origins if not origin.is_repository]
    files = [SettingsFile(path, hooks=hooks) for path, hooks in library.hooks.items()]
    users = [file for file in files if any(map(file.path.is_relative_to, own))]
    theirs = [file for file in files if file not in users]
    for each in (each for each in library.definitions.values() if each.command and not each.is_ready_made_agent):
        (theirs if each.is_repository else users).append(SettingsFile(Path(each.source), program=each))
    theirs += [
        SettingsFile(Path(role.source), reaches=provider)
        for role in library.definitions.values()
        if role.is_repository and (provider := built_in_provider_of(role.named_model))
    ]
    return replace(settings, repository=settings.repository + theirs, user=settings.user + users)


def _with_extensions(settings: Settings, tools: Sequence[str]) -> Settings:
    found = find_extensions(settings.origins, settings.anchors, tools)
    return replace(
        settings, repository=settings.repository + found.repository, user=settings.user + found.user, extensions=found
    )


def _extensions(
    settings: Settings, options: Options, chosen: Chosen, is_trusted: bool
) -> tuple[Extensions, str | None, list[str]]:
    """Also the style's name, and warnings. A settings file may name a style that only another program has."""
    found, may_allow = settings.extensions, not any(file.only_its_rules for file in settings.managed)
    text, doubts = found.style(options.output_style, is_required=bool(chosen.get("output_style")))
    files = settings.files
    may_insert = not any(file.disables_insertions for file in files)
    extensions = found.settle(settings.anchors, is_trusted=is_trusted, may_allow=may_allow, may_insert=may_insert)
    off = {name for file in files for name in file.skills_off}
    for_user = {name for file in files for name in file.skills_for_user_only}
    skills = {
        name: skill if for_user.isdisjoint(skill.names) else msgspec.structs.replace(skill, is_for_model=False)
        for name, skill in extensions.skills.items()
        if off.isdisjoint(skill.names)
    }
    extensions = msgspec.structs.replace(extensions, skills=skills, style=text or "", protected=settings.protected)
    return extensions, None if text is None else options.output_style, [*found.first_warnings, *doubts]


def _with_servers(settings: Settings, library: Library, environment: Mapping[str, str]) -> Settings:
    """The repository's MCP servers are trusted like its settings."""
    off = [name for file in settings.files for name in file.servers_off]
    roles, managed = library.definitions.values(), managed_folders(environment)
    mcp = find_servers(settings.anchors.project, environment, settings.origins, roles, off, managed)
    files = [SettingsFile(Path(server.source), servers=(server,)) for server in mcp.of_repository]
    return replace(settings, repository=settings.repository + files, mcp=mcp)


def _barred_by(
    settings: Settings, hooks: Sequence[Hook], environment: Mapping[str, str], options: Options, server: Server
) -> str | None:
    """Every file's lists hold, but a repository cannot disarm a hook by barring the server that it calls."""
    serves_hook = any(isinstance(hook.handler, McpTool) and hook.handler.server == server.name for hook in hooks)
    files = (*settings.user, *(() if serves_hook else settings.repository))
    assert server.endpoint, "it has just been read"
    filled, _ = server.endpoint.expanded(environments_of(server, settings.anchors.project, environment, options)[1])
    lists = (*settings.managed_server_lists(), *(each for file in files for each in file.server_lists))
    return next((each.source for each in lists if each.bars(server.name, server.endpoint, filled)), None)


def _sandbox_of_flags(options: Options) -> SandboxSettings:
    names = (name for value in options.pass_env for name in (value.split(",") if "=" not in value else [value]))
    try:
        return SandboxSettings(passed_variables=tuple(map(variable_name, names)))
    except UsageError as error:
        raise UsageError(f"--pass-env: {error}") from error


def _untrusted_note(offer: trust.Offer, how_to_trust: str) -> str:
    return (
        f"This repository is not trusted as it now is, so {plural(len(offer.items), 'setting')} of its own will not "
        f"count. Its deny rules do. To see them and trust it: {how_to_trust}"
    )
