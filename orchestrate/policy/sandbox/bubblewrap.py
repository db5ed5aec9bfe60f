"""The sandbox on Linux: bubblewrap's arguments for a view, and a network namespace for each agent."""

import os
import shutil
import socket
import stat
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import trio

from orchestrate.errors import OrchestrateError
from orchestrate.policy.sandbox.view import Grant, View, Visibility

ALWAYS = ("--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
"""Without the last, root would keep its capabilities inside."""

_HIDDEN_FILE = Path(__file__).with_name("hidden.txt")
_PACKAGES = {"bwrap": "bubblewrap", "nsenter": "util-linux", "bash": "bash"}
_FIRST_PASSED_DESCRIPTOR = 20
_O_PATH = 0o10000000
"""Linux's number for it. Pythons that are built for old systems, as conda's are, lack the name."""
MAX_PORTS = 200
"""One message carries 253 descriptors at most."""

_MAKER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("socket_maker.py")))
_FIRST_FREE_PORT = 1024
_SPARES_AT_ONCE = 16


class NoSandboxError(OrchestrateError):
    pass


class MissingProgramError(NoSandboxError):
    def __init__(self, program: str) -> None:
        super().__init__(f"{program} was not found.")
        self.package = _PACKAGES[program]


def our_descriptor(descriptor: int) -> str:
    """A path by which a process that we start can open it, with no need to inherit it."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"


@dataclass(frozen=True)
class Bubblewrap:
    bwrap: str
    nsenter: str
    bash: str
    binds_descriptors: bool
    """Since 0.10, and in older releases that were patched for CVE-2024-42472."""
    bars_namespaces: bool
    """Since 0.8."""

    @classmethod
    async def find(cls, environment: Mapping[str, str]) -> Self:
        """The system's own folders come first: PATH may hold one that an agent can write to."""
        folders = ("/usr/bin", "/bin", *environment.get("PATH", "").split(os.pathsep))
        search = os.pathsep.join(folder for folder in folders if folder.startswith("/"))
        found = {}
        for program in _PACKAGES:
            if not (path := shutil.which(program, path=search)):
                raise MissingProgramError(program)
            found[program] = path
        usage = await trio.run_process(
            [found["bwrap"], "--help"], capture_stdout=True, stderr=subprocess.STDOUT, check=False, env={}
        )
        has = usage.stdout.split()
        return cls(**found, binds_descriptors=b"--ro-bind-fd" in has, bars_namespaces=b"--disable-userns" in has)

    def prefix(
        self, view: View, cwd: Path, joining: Sequence[str], late_variables: Mapping[str, str], cleanup: ExitStack
    ) -> list[str]:
        """The words before a command. `joining` enters the agent's network. Touches the disk."""
        _prepare_private_folders(view)
        opened = self._open_exposed_sources(view, cleanup)
        numbers = {path: number for number, path in enumerate(opened, _FIRST_PASSED_DESCRIPTOR)}
        words = [*joining, self.bwrap, *ALWAYS, "--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try"]
        if self.bars_namespaces and view.pinned():  # In a namespace of its own, a command could shed the pins.
            words.append("--disable-userns")
        words += ["--ro-bind", "/", "/", *_mounts(view, numbers), "--chdir", str(cwd)]
        words += [word for name, value in late_variables.items() for word in ("--setenv", name, value)]
        if opened:
            redirects = " ".join(f"{numbers[path]}<{our_descriptor(each)}" for path, each in opened.items())
            words = [self.bash, "--norc", "-p", "-c", f'exec "$@" {redirects}', "sandbox", *words]
        return [*words, "--"]

    def _open_exposed_sources(self, view: View, cleanup: ExitStack) -> dict[Path, int]:
        """A command that is already running could swap one of these for a link, between our look and the mount."""
        opened = {}
        for grant in view.grants:
            is_itself = grant.visibility is Visibility.READ_ONLY and grant.source in (None, grant.path)
            if self.binds_descriptors and is_itself and view.is_exposed(grant.path):
                descriptor = os.open(grant.path, _O_PATH | os.O_NOFOLLOW)
                cleanup.callback(os.close, descriptor)
                mode = os.fstat(descriptor).st_mode
                if Path(our_descriptor(descriptor)).readlink() != grant.path or stat.S_ISLNK(mode):
                    raise OrchestrateError(f"{grant.path} changed while the sandbox was being set up. Try again.")
                if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
                    opened[grant.path] = descriptor
        return opened


def _prepare_private_folders(view: View) -> None:
    """A mount deep in a private folder gets a file system to stand on, so that no command can alter the way to it."""
    for grant in view.grants:
        around = view.grant_for(grant.path.parent)
        if around.visibility is not Visibility.PRIVATE or not around.source:
            continue
        name = grant.path.relative_to(around.path).parts[0]
        if (around.source / name).is_symlink():
            (around.source / name).unlink()
        if around.path / name != grant.path:
            is_temporary = around.path.name == "tmp"  # There, a write beside the project must fail and not vanish.
            view.set(around.path / name, Visibility.HIDDEN if is_temporary else Visibility.PRIVATE)


def _mounts(view: View, descriptors: Mapping[Path, int]) -> list[str]:
    pins: dict[Path, list[str]] = {}
    for folder in view.pinned():
        pins.setdefault(view.grant_for(folder).path, []).extend(["--tmpfs", str(folder)])
    words: list[str] = []
    kernel = ["--dev", "/dev", "--proc", "/proc"]
    for grant in view.grants:
        if grant.path.parents:
            words, kernel = words + kernel, []
        mount = _mount(grant, descriptors)
        # A folder with a mount on it cannot be renamed, even if a second mount then covers the first.
        words += [*mount, *pins[grant.path], *mount] if grant.path in pins else mount
    emptied = (grant.path for grant in view.grants if grant.visibility is Visibility.HIDDEN and grant.path.is_dir())
    return [*words, *kernel, *(word for folder in emptied for word in ("--remount-ro", str(folder)))]


def _mount(grant: Grant, descriptors: Mapping[Path, int]) -> list[str]:
    path, source = str(grant.path), str(grant.source or grant.path)
    match grant.visibility:
        case Visibility.READ_ONLY if grant.path in descriptors:
            return ["--ro-bind-fd", str(descriptors[grant.path]), path]
        case Visibility.READ_ONLY:
            return ["--ro-bind", source, path]
        case Visibility.LINK:
            return ["--symlink", source, path]
        case Visibility.HIDDEN if not grant.path.is_dir():
            return ["--ro-bind", str(_HIDDEN_FILE), path]
        case Visibility.HIDDEN | Visibility.PRIVATE if not grant.source:
            return ["--tmpfs", path]
        case _:
            return ["--bind", source, path]


class Namespace:
    """An agent's own network. Only a few descriptors in our process keep it alive."""

    def __init__(self, joining: list[str], listeners: list[socket.socket], cleanup: ExitStack) -> None:
        self.joining = joining
        """The words that start a program in this network."""
        self.listeners = listeners
        self._spares: list[int] = []
        cleanup.callback(self._close_spares)

    @classmethod
    async def create(cls, programs: Bubblewrap, ports: Sequence[int], cleanup: ExitStack) -> Self:
        """With a listener on each of `ports`, in their order. It lasts until `cleanup` closes."""
        if len(ports) > MAX_PORTS:
            raise NoSandboxError(f"sandbox.network.hostPorts lists over {MAX_PORTS} ports. List fewer.")
        needs_low_port = any(0 < port < _FIRST_FREE_PORT for port in ports)
        rights = ("--cap-add", "CAP_NET_BIND_SERVICE") if needs_low_port else ()
        start = [programs.bwrap, *ALWAYS, *rights, "--unshare-net", "--ro-bind", "/", "/"]
        user, network, *listening = await _receive([*start, *_MAKER, "listen", *map(str, ports)])
        cleanup.callback(os.close, user)
        cleanup.callback(os.close, network)
        listeners = [cleanup.enter_context(socket.socket(fileno=each)) for each in listening]
        joining = [f"--user={our_descriptor(user)}", f"--net={our_descriptor(network)}", "--preserve-credentials"]
        return cls([programs.nsenter, *joining], listeners, cleanup)

    async def connect(self, host: str, port: int) -> trio.SocketStream:
        """To a server that the agent has started, at an IPv4 address."""
        with ExitStack() as on_failure:
            inside = on_failure.enter_context(trio.socket.socket(fileno=await self._spare()))
            await inside.connect((host, port))
            on_failure.pop_all()
        return trio.SocketStream(inside)

    async def listen(self, port: int) -> socket.socket:
        """On a further port of its loopback. Raises OSError if that is taken, or is below 1024."""
        with ExitStack() as on_failure:
            listener = on_failure.enter_context(socket.socket(fileno=await self._spare()))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(("127.0.0.1", port))
            listener.listen()
            on_failure.pop_all()
        return listener

    async def _spare(self) -> int:
        if not self._spares:
            self._spares.extend(await _receive([*self.joining, *_MAKER, "spare", str(_SPARES_AT_ONCE)]))
        return self._spares.pop()

    def _close_spares(self) -> None:
        while self._spares:
            os.close(self._spares.pop())


async def _receive(command: Sequence[str]) -> list[int]:
    ours, theirs = socket.socketpair()
    needed_by_python = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    with ours, theirs:
        done = await trio.run_process(
            command,
            stdin=theirs,
            capture_stdout=True,
            stderr=subprocess.STDOUT,
            check=False,
            env=needed_by_python,
            cwd="/",
        )
        if done.returncode:
            said = done.stdout.decode(errors="replace").strip().splitlines()
            raise NoSandboxError(said[-1] if said else f"{command[0]} exited with {done.returncode}.")
        _, descriptors, flags, _ = socket.recv_fds(ours, 1, MAX_PORTS + 2)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    if flags & socket.MSG_CTRUNC:
        for descriptor in descriptors:
            os.close(descriptor)
        raise NoSandboxError("There are too many open files. Raise the limit with ulimit -n.")
    return descriptors
