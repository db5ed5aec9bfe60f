"""A SOCKS5 proxy on loopback. Whatever host it is asked for, it connects to one port of this machine."""

import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer


class _Handler(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        read, login = self.rfile.read, self.server.login
        read(read(2)[1])
        self.wfile.write(b"\5\2" if login else b"\5\0")
        if login:
            is_known = read(read(2)[1]) + b":" + read(read(1)[0]) == login
            self.wfile.write(b"\1\0" if is_known else b"\1\1")
            if not is_known:
                return
        assert read(4) == b"\5\1\0\3", "a name is for the proxy to look up"
        self.server.asked.append((read(read(1)[0]).decode(), int.from_bytes(read(2))))
        with socket.create_connection(("127.0.0.1", self.server.port)) as far:
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            back = threading.Thread(target=_copy, args=(far, self.connection), daemon=True)
            back.start()
            _copy(self.connection, far)
            back.join()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def socks_proxy(port, login=None):
    """Yields the server, with its `address` and the hosts and ports that it was `asked` for."""
    with ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.port, server.login, server.asked, server.daemon_threads = port, login, [], True
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
