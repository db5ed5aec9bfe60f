"""An agent's own network on Linux. It is nothing but a few descriptors in our process."""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import trio

from orchestrate.policy.sandbox.bubblewrap import ALWAYS, Bubblewrap, NoSandboxError, our_descriptor

MAX_PORTS = 200
"""One message carries 253 descriptors at most."""

_MAKER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("socket_maker.py")))
_FIRST_FREE_PORT = 1024
_SPARES_AT_ONCE = 16


class Namespace:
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
        if not self._spares:
            self._spares.extend(await _receive([*self.joining, *_MAKER, "spare", str(_SPARES_AT_ONCE)]))
        with ExitStack() as on_failure:
            inside = on_failure.enter_context(trio.socket.socket(fileno=self._spares.pop()))
            await inside.connect((host, port))
            on_failure.pop_all()
        return trio.SocketStream(inside)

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
