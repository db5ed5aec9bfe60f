"""The command that an outside agent starts as our MCP server. It joins its stdio to the actor's port.

It runs as a script, with nothing but the standard library.
"""

import os
import socket
import sys
import threading

TOKEN_VARIABLE = "ORCHESTRATE_TOOLS_TOKEN"


def main(port: int) -> None:
    actor = socket.create_connection(("127.0.0.1", port))
    actor.sendall(os.environ[TOKEN_VARIABLE].encode())

    def send() -> None:
        while data := os.read(0, 1 << 16):
            actor.sendall(data)
        actor.shutdown(socket.SHUT_WR)

    threading.Thread(target=send, daemon=True).start()
    while data := actor.recv(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
