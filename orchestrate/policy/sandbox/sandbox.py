"""One agent's sandbox. Each command gets a fresh view of the files, and all share one network."""

import socket
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from orchestrate.concurrency import in_background
from orchestrate.errors import OrchestrateError
from orchestrate.policy.domains import AllowList
from orchestrate.policy.sandbox import places
from orchestrate.policy.sandbox.bubblewrap import Bubblewrap
from orchestrate.policy.sandbox.explanation import Explainer
from orchestrate.policy.sandbox.namespace import Namespace
from orchestrate.policy.sandbox.proxy import Proxy
from orchestrate.policy.sandbox.reservations import reserve
from orchestrate.policy.sandbox.seatbelt import seatbelt_prefix
from orchestrate.policy.sandbox.settings import SandboxSettings
from orchestrate.policy.sandbox.view import Layout, View, plan_view

_LEADING_OUTSIDE = (
    *("SSH_AUTH_SOCK", "SSH_AGENT_PID", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "TMUX", "TMUX_PANE", "STY"),
)
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
# They make a program load code, so they are set only inside.
_LOADER_VARIABLES = ("LD_", "GCONV_PATH", "LOCPATH")


@dataclass(frozen=True)
class Enclosure:
    """How to start one command inside."""

    prefix: Sequence[str]
    directory: Path
    environment: Mapping[str, str]
    explainer: Explainer


@dataclass(frozen=True)
class _Network:
    proxy: Proxy
    port: int
    joining: Sequence[str]


class Sandbox:
    def __init__(
        self, settings: SandboxSettings, environment: Mapping[str, str], *, open_network: bool = False
    ) -> None:
        """`environment` is the user's own. Nothing is started before the first command."""
        self._settings = settings
        self._environment = environment
        self._has_open_network = open_network
        self._allow_list = AllowList(settings.allowed_domains, settings.denied_domains)
        self._bubblewrap: Bubblewrap | None = None
        self._network: _Network | None = None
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

    @asynccontextmanager
    async def enclose(self, layout: Layout, cwd: Path, environment: Mapping[str, str]) -> AsyncIterator[Enclosure]:
        """The command must have ended when the block does."""
        with ExitStack() as cleanup:
            try:
                await self._start()
                refusals = cleanup.enter_context(self._network.proxy.recording()) if self._network else None
                enclosure = await trio.to_thread.run_sync(
                    self._prepare, layout, cwd, self._variables(environment), refusals, cleanup
                )
            except OSError as error:
                raise OrchestrateError(
                    f"The sandbox could not be set up, so the command did not run: {error}"
                ) from error
            yield enclosure

    async def _start(self) -> None:
        async with self._starting:
            if sys.platform == "linux" and not self._bubblewrap:
                self._bubblewrap = await Bubblewrap.find(self._environment)
            if not self._has_open_network and not self._network:
                self._network = await self._start_network()

    async def _start_network(self) -> _Network:
        assert self._nursery, "commands are enclosed only inside `running`"
        environment, ports = self._environment, self._host_ports()
        if port := self._settings.http_proxy_port:
            environment = dict.fromkeys(_PROXY_VARIABLES, f"http://localhost:{port}")
        if self._bubblewrap:
            namespace = await Namespace.create(self._bubblewrap, [*ports, 0], self._cleanup)
            proxy, joining = Proxy(self._allow_list, environment, namespace.connect), namespace.joining
            *forwarding, listener = namespace.listeners
            for each, port in zip(forwarding, ports, strict=True):
                self._nursery.start_soon(proxy.serve, each, port)
        else:
            proxy, joining = Proxy(self._allow_list, environment), []
            listener = self._cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._nursery.start_soon(proxy.serve, listener)
        return _Network(proxy, listener.getsockname()[1], joining)

    def _host_ports(self) -> list[int]:
        listed = (each for each in self._allow_list.allowed if each.is_loopback and not self._allow_list.denies(each))
        return sorted({*self._settings.host_ports, *(each.port for each in listed if each.port)})

    def _variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        dropped = {*self._settings.hidden_variables, *(() if self._settings.unix_sockets else _LEADING_OUTSIDE)}
        variables = {name: value for name, value in environment.items() if name not in dropped}
        if not self._network:
            return variables
        # If the host's loopback is listed, the proxy must see such requests. It tries the agent's own servers first.
        lists_loopback = any(each.is_loopback and not each.port for each in self._allow_list.allowed)
        proxies = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{self._network.port}")
        proxies["no_proxy"] = "0.0.0.0" if lists_loopback else "localhost,127.0.0.1,::1,0.0.0.0"
        return variables | proxies | {name.upper(): value for name, value in proxies.items()}

    def _prepare(
        self, layout: Layout, cwd: Path, variables: dict[str, str], refusals: list[str] | None, cleanup: ExitStack
    ) -> Enclosure:
        for folder in (layout.scratch, layout.cache, *layout.shared):
            folder.mkdir(parents=True, exist_ok=True)
        view = plan_view(layout, self._settings, self._environment, mounts=self._bubblewrap is not None)
        for path in view.reserved:
            cleanup.enter_context(reserve(path))
        _add_git_settings(variables, layout.git_settings)
        explainer = Explainer(view, layout, cwd, places.home_of(self._environment), refusals)
        if not self._bubblewrap:
            variables["XDG_CACHE_HOME"] = str(layout.cache)
            return Enclosure(self._seatbelt(view, layout), cwd, variables, explainer)
        late = {name: variables.pop(name) for name in list(variables) if name.startswith(_LOADER_VARIABLES)}
        joining = self._network.joining if self._network else ()
        return Enclosure(self._bubblewrap.prefix(view, cwd, joining, late, cleanup), Path("/"), variables, explainer)

    def _seatbelt(self, view: View, layout: Layout) -> list[str]:
        return seatbelt_prefix(
            view,
            sockets=[layout.scratch, *map(Path, self._settings.unix_sockets)],
            ports=[self._network.port, *self._host_ports()] if self._network else None,
            any_local_port=bool(self._settings.allow_local_binding),
        )


def _add_git_settings(variables: dict[str, str], settings: Sequence[tuple[str, str]]) -> None:
    count = variables.get("GIT_CONFIG_COUNT", "")
    for number, (key, value) in enumerate(settings, int(count) if count.isdecimal() else 0):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
