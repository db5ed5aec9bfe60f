"""Runs for a moment inside an agent's network, and passes sockets that belong to it out through stdin.

A socket stays in the network where it was made, and a descriptor keeps a namespace alive. So no process has to stay.
It runs as a script, with no `site`. Its arguments are `listen PORT...` or `spare COUNT`.
"""

import fcntl
import os
import socket
import sys

_NS_GET_USERNS = 0xB701


def main(job: str, *numbers: str) -> None:
    if job == "listen":
        network = os.open("/proc/self/ns/net", os.O_RDONLY)
        descriptors = [fcntl.ioctl(network, _NS_GET_USERNS), network]
        descriptors += [socket.create_server(("127.0.0.1", int(port))).detach() for port in numbers]
    else:
        descriptors = [socket.socket().detach() for _ in range(int(numbers[0]))]
    socket.send_fds(socket.socket(fileno=0), [b"."], descriptors)


if __name__ == "__main__":
    main(*sys.argv[1:])
