"""Checks of the user's set-up, each with its fix. Nothing here spends money."""

import secrets
import shlex
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import trio

from orchestrate.checks.suggestions import suggest_setup
from orchestrate.concurrency import in_background
from orchestrate.config.configuration import Configuration, Configurator
from orchestrate.config.home import orchestrate_home, prepare_home
from orchestrate.config.library import definitions_of
from orchestrate.config.model_variables import service_environment
from orchestrate.config.options import MODEL_OPTIONS
from orchestrate.config.remote_options import settle_spreading
from orchestrate.config.settings_file import catalogue_for, load_catalogue
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.models.provider import Fault, ModelError
from orchestrate.models.providers.switchboard import Switchboard
from orchestrate.policy.sandbox import why_unavailable
from orchestrate.policy.sandbox.availability import trouble_with_tools
from orchestrate.runs.home import Home
from orchestrate.store.doorbell import FALLBACK_SECONDS, Doorbell
from orchestrate.store.location import store_url, without_password
from orchestrate.store.outages import OutageRetry
from orchestrate.text import plural, well_formed
from orchestrate.worktrees.checkout import Checkout, NoHistoryError
from orchestrate.worktrees.git import Git, check_git_version, commit_tree
from orchestrate.worktrees.remote.remote import Remote


class Finding(msgspec.Struct, frozen=True):
    name: str
    status: Literal["ok", "warning", "error"]
    detail: str


class _WarningError(OrchestrateError):
    """Raised by a check whose finding is only a warning."""


@dataclass(frozen=True)
class Doctor:
    directory: Path
    environment: Mapping[str, str]
    chosen: Mapping[str, Any]

    async def examine(self) -> list[Finding]:
        return [
            await _finding("git", check_git_version),
            await _finding("repository", self._repository),
            await _finding("home", self._home),
            await _finding("doorbell", self._doorbell),
            *([await _finding("store", self._store)] if store_url(self.environment) else []),
            *await self._remote(),
            await _finding("settings", self._settings),
            *await self._providers(),
            self._agents(),
            await _finding("sandbox", self._sandbox),
            self._program("rg", "Searches work without it, but more slowly. Install ripgrep."),
            self._program("git-lfs", "Only repositories that use Git LFS need it."),
            self._program("tmux", "Only --backend tmux needs it."),
        ]

    async def _repository(self) -> str:
        try:
            checkout = await Checkout.find(self.directory)
        except NoHistoryError as error:
            if not store_url(self.environment):
                raise
            raise _WarningError(f"{self.directory} is not in one. A worker needs none, but a run does.") from error
        facts = f"{checkout.root} at {(await checkout.head())[:8]}"
        if await checkout.uncommitted_paths():
            facts += ", with uncommitted changes (see --include-dirty)"
        setup = suggest_setup(checkout.root, self.environment)
        return f"{facts}\nIts worktrees probably need: --setup {shlex.quote(setup)}" if setup else facts

    async def _home(self) -> str:
        home = Home.locate(self.environment)
        prepare_home(home.path)
        load_catalogue(home.path)
        return str(home.path)

    async def _doorbell(self) -> str:
        """In the home, since some file systems have no FIFOs."""
        home = Home.locate(self.environment).path
        try:
            with tempfile.TemporaryDirectory(prefix=".doctor-", dir=home) as folder:
                is_heard = await _try_doorbell(Doorbell(Path(folder)))
        except (OrchestrateError, OSError) as error:
            raise UsageError(
                f"No FIFO can be made in {home}: {error}\nSet ORCHESTRATE_HOME to a local disk."
            ) from error
        if not is_heard:
            raise _WarningError(
                f"A write to a FIFO in {home} woke no reader, so agents will notice each other up to "
                f"{FALLBACK_SECONDS:g} s late. Set ORCHESTRATE_HOME to a local disk."
            )
        return "a write woke a sleeping reader"

    async def _store(self) -> str:
        home = replace(Home.locate(self.environment), patience_seconds=0)
        return f"{without_password(home.store_url or '')} holds {plural(len(await home.records()), 'run')}"

    async def _remote(self) -> list[Finding]:
        try:
            options = (await self._configure(self.chosen)).options
        except UsageError:  # That is the finding about the model.
            return []

        async def check() -> str:
            url = (await settle_spreading(options, self.directory, self.environment)).remote
            assert url
            await _try_remote(url)
            return f"{url} can be read and pushed to"

        return [await _finding("remote", check)] if options.remote is not None or options.backend == "remote" else []

    async def _settings(self) -> str:
        configuration = await self._configure({})
        if configuration.warnings:
            raise _WarningError("\n".join(configuration.warnings))
        policy = configuration.policy
        return f"{plural(len(policy.rules), 'rule')} and {plural(len(policy.hooks), 'hook')}"

    async def _providers(self) -> list[Finding]:
        """The models that a run here would begin with, and then each named provider, which it may never need."""
        try:
            configuration = await self._configure(self.chosen)
        except UsageError as error:
            return [Finding("model", "error", well_formed(str(error)))]
        options, only = configuration.options, configuration.policy.only_providers
        catalogue = catalogue_for(orchestrate_home(self.environment), options, self.environment)
        models = dict.fromkeys(filter(None, (getattr(options, name) for name in MODEL_OPTIONS)))
        others = [name for name in options.providers if name not in map(catalogue.provider_of, models)]
        variables = service_environment(self.environment, options.base_url)
        async with Switchboard(
            catalogue, variables, options.base_url, options.idle_timeout, only, options.context_window
        ) as board:
            findings = [await _finding("model", partial(_model, board, model)) for model in models]
            return findings + [await _finding("provider", partial(_provider, board, name)) for name in others]

    async def _sandbox(self) -> str:
        if why := await why_unavailable(self.environment):
            raise _WarningError(f"There is none, so a run needs --sandbox off. {why}")
        with suppress(UsageError):  # That is the finding about the settings.
            if why := (await self._configure({})).policy.no_sandbox_because:
                raise _WarningError(f"There is one, but it is not used. {why}")
        if trouble := await trouble_with_tools(self.environment):
            raise _WarningError(f"It confines commands, but builds may fail in it. {trouble}")
        return "a trial command ran inside it, and was confined; temporary files and git work there"

    async def _configure(self, chosen: Mapping[str, Any]) -> Configuration:
        return await Configurator(self.directory, self.environment).configure(chosen, {})

    def _agents(self) -> Finding:
        ready = [each for each in definitions_of(()).definitions.values() if each.is_ready_made_agent]
        found = {each.name: each.installed_at(self.environment) for each in ready}
        lines = [f"{name} is at {path}. To use it: run --agent {name}" for name, path in found.items() if path]
        missing = [name for name, path in found.items() if not path]
        return Finding(
            "agents", "ok", "\n".join([*lines, *([f"Not installed: {', '.join(missing)}"] if missing else [])])
        )

    def _program(self, name: str, advice: str) -> Finding:
        path = shutil.which(name, path=self.environment.get("PATH"))
        return Finding(name, "ok", path) if path else Finding(name, "warning", f"Not found. {advice}")


async def _try_doorbell(doorbell: Doorbell) -> bool:
    """Whether a sleeper wakes before it would have looked by itself."""
    looks, is_asleep = 0, trio.Event()

    async def look() -> bool:
        nonlocal looks
        if (looks := looks + 1) == 2:  # The last before it sleeps.
            is_asleep.set()
        return looks > 2

    async def ring() -> None:
        await is_asleep.wait()
        await trio.to_thread.run_sync(doorbell.ring)

    async with in_background(ring):
        with trio.move_on_after(0.8 * FALLBACK_SECONDS):
            return await doorbell.until(look)
    return False


async def _try_remote(url: str) -> None:
    """With an empty commit, so that a check publishes none of the user's."""
    remote = Remote(url, f"doctor-{secrets.token_hex(4)}", OutageRetry(0))
    with tempfile.TemporaryDirectory() as folder:
        await Git(Path(folder)).run("init", "--quiet", "--template=")
        scratch = await Checkout.find(Path(folder))
        git = replace(scratch.git, environment=await scratch.identity())
        await remote.check(git, commit=await commit_tree(git, await git.text("write-tree"), "Check this remote"))
        await remote.delete(git, await remote.branches(git))


async def _model(switchboard: Switchboard, model: str) -> str:
    endpoint = (await switchboard.open(switchboard.catalogue.provider_of(model))).endpoint
    served = switchboard.catalogue.served_id(model)
    if await switchboard.probe(model):
        return f"{endpoint} accepts the key and knows {served}"
    raise _WarningError(f"{endpoint} is there, but does not confirm the key or {served} without a paid call.")


async def _provider(switchboard: Switchboard, name: str) -> str:
    try:
        provider = await switchboard.open(name)
        is_openai = switchboard.catalogue.kind(name) == "openai"
        await (provider.probe("") if is_openai else switchboard.probe(switchboard.catalogue.resolve(f"{name}:sonnet")))
    except OrchestrateError as error:
        if not (isinstance(error, ModelError) and error.fault is Fault.UNKNOWN_MODEL):
            raise _WarningError(f"{name}: {error}") from error
    return f"{name}: {provider.endpoint} answers"


async def _finding(name: str, check: Callable[[], Awaitable[str]]) -> Finding:
    try:
        return Finding(name, "ok", well_formed(await check()))
    except OrchestrateError as error:
        return Finding(name, "warning" if isinstance(error, _WarningError) else "error", well_formed(str(error)))
