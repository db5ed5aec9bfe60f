"""One agent's sandbox. Each command gets a fresh view of the files, and all share one network."""

import os
import socket
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

import trio

from orchestrate.concurrency import in_background
from orchestrate.errors import OrchestrateError
from orchestrate.mailbox.blocks import Block
from orchestrate.policy.agent_paths import PROTECTED_NAMES
from orchestrate.policy.domains import AllowList, Endpoint, OpenList
from orchestrate.policy.sandbox import places, variables
from orchestrate.policy.sandbox.bubblewrap import Bubblewrap, Namespace
from orchestrate.policy.sandbox.explanation import Explainer
from orchestrate.policy.sandbox.openings import Openings
from orchestrate.policy.sandbox.proxy import AskHost, Proxy
from orchestrate.policy.sandbox.reservations import reserve
from orchestrate.policy.sandbox.seatbelt import own_folder_name, seatbelt_prefix
from orchestrate.policy.sandbox.settings import SandboxSettings
from orchestrate.policy.sandbox.view import Layout, View, plan_program_view, plan_view

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
# They make a program load code, so they are set only inside.
_LOADER_VARIABLES = ("LD_", "GCONV_PATH", "LOCPATH")


class SandboxAccess(Enum):
    LISTED = auto()
    """A network of its own, from which the listed hosts are reached."""
    NETWORK = auto()
    """The user's network. What goes through the proxy is noted."""
    HOME = auto()
    """The user's network, home and variables. For another agent, which has to log in."""


@dataclass(frozen=True)
class SandboxedCommand:
    """How to start one command inside."""

    prefix: Sequence[str]
    directory: Path
    environment: Mapping[str, str]
    explainer: Explainer

    def prefix_with_mounts(self, *, read_only: Mapping[Path, Path], writable: Mapping[Path, Path]) -> list[str]:
        """Each maps a place to the folder that appears there. macOS has no mounts, so there nothing changes."""
        if sys.platform != "linux":
            return list(self.prefix)
        mounts = [("--ro-bind", source, place) for place, source in read_only.items()]
        mounts += [("--bind", source, place) for place, source in writable.items()]
        return [*self.prefix[:-1], *(str(word) for mount in mounts for word in mount), self.prefix[-1]]


@dataclass(frozen=True)
class _Network:
    proxy: Proxy
    port: int
    joining: Sequence[str]
    namespace: Namespace | None


class Sandbox:
    def __init__(
        self,
        settings: SandboxSettings,
        environment: Mapping[str, str],
        reach: SandboxAccess = SandboxAccess.LISTED,
        package_hosts: Sequence[str] = (),
    ) -> None:
        """`environment` is the user's own. Nothing is started before the first command."""
        self._settings = settings
        self._environment = environment
        self._reach = reach
        self._allow_list = (
            AllowList(settings.allowed_domains, settings.denied_domains, package_hosts)
            if reach is SandboxAccess.LISTED
            else OpenList(settings.denied_domains)
        )
        self.reached: set[Endpoint] = set()
        """The hosts to which the proxy has connected commands."""
        self._bubblewrap: Bubblewrap | None = None
        self._network: _Network | None = None
        self._forwarded: dict[int, trio.CancelScope] = {}
        self._starting = trio.Lock()
        self._cleanup = ExitStack()
        self._nursery: trio.Nursery | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Commands can be enclosed inside this block. The network ends with it."""
        try:
            with self._cleanup:
                async with in_background() as self._nursery:
                    yield
        finally:
            self._network = self._nursery = None
            self._forwarded = {}

    def openings(self, layout: Layout) -> Openings:
        return Openings(layout, self._settings, self._environment)

    @asynccontextmanager
    async def enclose(
        self,
        layout: Layout,
        cwd: Path,
        environment: Mapping[str, str],
        granted: Sequence[Block] = (),
        ask_host: AskHost | None = None,
    ) -> AsyncIterator[SandboxedCommand]:
        """The command must have ended when the block does. `granted` has paths and ports beyond the settings."""
        with ExitStack() as cleanup:
            try:
                await self._start()
                closed = self._network if self._reach is SandboxAccess.LISTED else None
                refusals = cleanup.enter_context(closed.proxy.recording(ask_host)) if closed else None
                if closed:
                    await self._forward({int(each.target) for each in granted if each.kind == "port"}, closed)
                sandboxed = await trio.to_thread.run_sync(
                    self._prepare, layout, cwd, self._variables(environment, layout), granted, refusals, cleanup
                )
            except OSError as error:
                raise OrchestrateError(
                    f"The sandbox could not be set up, so the command did not run: {error}"
                ) from error
            yield sandboxed

    async def _forward(self, ports: set[int], network: _Network) -> None:
        """From now on these are forwarded, beside the ports that the settings list."""

        async def serve(listener: socket.socket, port: int, scope: trio.CancelScope) -> None:
            with scope, listener:
                await network.proxy.serve(listener, port)

        assert self._nursery
        for port in self._forwarded.keys() - ports:
            self._forwarded.pop(port).cancel()
        for port in ports - self._forwarded.keys():
            with suppress(OSError):  # The agent's own server has the port.
                if network.namespace:
                    listener = await network.namespace.listen(port)
                    self._forwarded[port] = scope = trio.CancelScope()
                    self._nursery.start_soon(serve, listener, port, scope)

    async def _start(self) -> None:
        async with self._starting:
            if sys.platform == "linux" and not self._bubblewrap:
                self._bubblewrap = await Bubblewrap.find(self._environment)
            if self._needs_proxy and not self._network:
                self._network = await self._start_network()

    @property
    def _needs_proxy(self) -> bool:
        return self._reach in (SandboxAccess.LISTED, SandboxAccess.NETWORK)

    async def _start_network(self) -> _Network:
        assert self._nursery, "commands are enclosed only inside `running`"
        environment, ports = self._environment, self._host_ports()
        namespace = None
        if port := self._settings.http_proxy_port:
            environment = dict.fromkeys(_PROXY_VARIABLES, f"http://localhost:{port}")
        if self._bubblewrap and self._reach is SandboxAccess.LISTED:
            namespace = await Namespace.create(self._bubblewrap, [*ports, 0], self._cleanup)
            proxy, joining = Proxy(self._allow_list, environment, namespace.connect), namespace.joining
            *forwarding, listener = namespace.listeners
            for each, port in zip(forwarding, ports, strict=True):
                self._nursery.start_soon(proxy.serve, each, port)
        else:
            proxy, joining = Proxy(self._allow_list, environment), []
            listener = self._cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.reached = proxy.reached
        self._nursery.start_soon(proxy.serve, listener)
        return _Network(proxy, listener.getsockname()[1], joining, namespace)

    def _host_ports(self) -> list[int]:
        listed = (each for each in self._allow_list.allowed if each.is_loopback and not self._allow_list.denies(each))
        return sorted({*self._settings.host_ports, *(each.port for each in listed if each.port)})

    def _variables(self, environment: Mapping[str, str], layout: Layout) -> dict[str, str]:
        if self._reach is SandboxAccess.HOME:
            return dict(environment)
        ours = {name: value for name, value in environment.items() if name not in self._environment}
        given = variables.passed(environment, self._settings) | ours
        given |= {name: value for name, value in layout.variables.items() if environment.get(name) == value}
        if not self._network:
            return given
        # If the host's loopback is listed, the proxy must see such requests. It tries the agent's own servers first.
        lists_loopback = any(each.is_loopback and not each.port for each in self._allow_list.allowed)
        is_all_proxied = lists_loopback or self._reach is SandboxAccess.NETWORK
        proxies = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{self._network.port}")
        proxies["no_proxy"] = "0.0.0.0" if is_all_proxied else "localhost,127.0.0.1,::1,0.0.0.0"
        given |= proxies | {name.upper(): value for name, value in proxies.items()}
        if self._reach is SandboxAccess.NETWORK or self._allow_list.package_hosts:
            given |= _proxy_of_package_managers(given, self._network.port)
        return given

    def _prepare(
        self,
        layout: Layout,
        cwd: Path,
        given: dict[str, str],
        granted: Sequence[Block],
        refusals: list[str] | None,
        cleanup: ExitStack,
    ) -> SandboxedCommand:
        for folder in (layout.scratch, layout.cache, *layout.shared):
            folder.mkdir(parents=True, exist_ok=True)
        mounts = self._bubblewrap is not None
        if self._reach is SandboxAccess.HOME:
            view = plan_program_view(layout, self._environment, mounts=mounts)
        else:
            paths = {kind: tuple(each.target for each in granted if each.kind == kind) for kind in ("read", "write")}
            settings = self._settings.merged_with(SandboxSettings(allow_read=paths["read"], allow_write=paths["write"]))
            inner = (Path(folder, name) for folder in paths["write"] for name in PROTECTED_NAMES)
            layout = replace(layout, read_only=(*layout.read_only, *filter(places.exists, inner)))
            view = plan_view(layout, settings, {**self._environment, **layout.variables}, mounts=mounts)
        for path in view.reserved:
            cleanup.enter_context(reserve(path))
        _add_git_settings(given, layout.git_settings)
        explainer = Explainer(view, layout, cwd, places.home_of(self._environment), refusals)
        if not self._bubblewrap:
            if self._reach is not SandboxAccess.HOME:
                given["XDG_CACHE_HOME"] = str(layout.cache)
                given["DIRHELPER_USER_DIR_SUFFIX"] = own_folder_name(layout.scratch)
            return SandboxedCommand(self._seatbelt(view, layout, granted), cwd, given, explainer)
        late = {name: given.pop(name) for name in list(given) if name.startswith(_LOADER_VARIABLES)}
        joining = self._network.joining if self._network else ()
        prefix = self._bubblewrap.prefix(view, cwd, joining, late, cleanup)
        if layout.nests and os.geteuid() == 0:  # Linux lets no root without capabilities make a user namespace.
            prefix = [*prefix[:-1], "--uid", "65534", prefix[-1]]
        return SandboxedCommand(prefix, Path("/"), given, explainer)

    def _seatbelt(self, view: View, layout: Layout, granted: Sequence[Block]) -> list[str]:
        ports = [*self._host_ports(), *(int(each.target) for each in granted if each.kind == "port")]
        return seatbelt_prefix(
            view,
            scratch=layout.scratch,
            sockets=[layout.scratch, *map(Path, self._settings.unix_sockets)],
            ports=[self._network.port, *ports] if self._network and self._reach is SandboxAccess.LISTED else None,
            any_local_port=bool(self._settings.allow_local_binding),
            has_logins=self._reach is SandboxAccess.HOME,
        )


def _proxy_of_package_managers(given: Mapping[str, str], port: int) -> dict[str, str]:
    """Variables for package managers that ignore HTTP_PROXY, or prefer an unreachable proxy in their own settings."""
    address = f"http://127.0.0.1:{port}"
    java = [f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https")]
    java.append("-Daether.connector.http.useSystemProperties=true")
    return {
        "JAVA_TOOL_OPTIONS": " ".join([given.get("JAVA_TOOL_OPTIONS", ""), *java]).strip(),
        "NODE_USE_ENV_PROXY": "1",
        **dict.fromkeys(("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY", "PIP_PROXY", "CARGO_HTTP_PROXY"), address),
        **dict.fromkeys(("npm_config_proxy", "npm_config_https_proxy"), address),
    }


def _add_git_settings(given: dict[str, str], settings: Sequence[tuple[str, str]]) -> None:
    count = given.get("GIT_CONFIG_COUNT", "")
    for number, (key, value) in enumerate(settings, int(count) if count.isdecimal() else 0):
        given |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        given["GIT_CONFIG_COUNT"] = str(number + 1)
