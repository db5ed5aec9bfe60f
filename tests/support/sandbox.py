"""What tests of the sandbox share. Every server here is the test's own, on loopback."""

import functools
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from tempfile import TemporaryDirectory

import pytest
import trio

from orchestrate.policy.sandbox import why_unavailable


@functools.cache
def _why_unavailable():
    with TemporaryDirectory() as home:
        return trio.run(why_unavailable, {"PATH": os.environ["PATH"], "HOME": home})


def needs_sandbox():
    """Skip a test where there is no sandbox, except in CI, where that is a failure."""
    reason = _why_unavailable()
    return pytest.mark.skipif(reason is not None and not os.environ.get("CI"), reason=reason or "")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.requestline, dict(self.headers), body))
        self.send_response(200)
        self.send_header("Content-Length", "7")
        self.end_headers()
        self.wfile.write(b"outside")

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def outside_server():
    """Answers "outside". Yields its port, and the list of the requests that reached it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.seen = []
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server.server_port, server.seen
        finally:
            server.shutdown()
            thread.join()
