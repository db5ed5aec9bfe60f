"""A bare repository, and real git serving it on loopback."""

import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.repos import git


class Hub:
    def __init__(self, path, *flags):
        self.path = path
        git(path.parent, "init", "-q", "--bare", "--template=", *flags, path)

    def branches(self):
        """Each one's commit, by the name that it has within its run."""
        listed = git(self.path, "for-each-ref", "--format=%(refname:lstrip=4) %(objectname)", "refs/heads/orchestrate")
        return dict(line.split() for line in listed.splitlines())

    def hook(self, name, script):
        hook = self.path / "hooks" / name
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(f"#!/bin/sh\n{script}\n")
        hook.chmod(0o755)
        return hook


class WebHub(ThreadingHTTPServer):
    """`git http-backend`, speaking the old protocol. Connections are refused until it is `serving`.

    Each request meets the next of `faults`: a status, "stall", or "lose" to do the work and drop the answer.
    """

    def __init__(self, hub, authorization=None):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server_bind()
        self.hub, self.authorization, self.faults = hub, authorization, []
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{hub.path.name}"
        self.stalled, self.hung_up = threading.Event(), threading.Event()

    @contextmanager
    def serving(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        try:
            yield
        finally:
            self.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") != server.authorization:
            return self.wfile.write(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic\r\n\r\n")
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            return self.send_error(fault)
        if fault == "stall":
            server.stalled.set()
            with suppress(OSError):
                self.rfile.read()
            return server.hung_up.set()
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(server.hub.path.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "user",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        command = ["env", *map("=".join, variables.items()), "git", "http-backend"]
        answer = subprocess.run(command, input=body, capture_output=True).stdout
        if fault == "lose":
            return self.connection.shutdown(socket.SHUT_RDWR)
        return self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

    do_GET = do_POST = serve  # noqa: N815

    def log_message(self, *_):
        pass
