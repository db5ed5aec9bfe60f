"""A web site of our own, on loopback."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def page(body, kind="text/html", status=200, **headers):
    headers = {"Content-Type": kind} | {name.replace("_", "-"): value for name, value in headers.items()}
    return status, headers, body if isinstance(body, bytes) else body.encode()


def redirect(location):
    return page("", status=302, Location=location)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers))
        status, headers, body = self.server.pages.get(self.path) or page("<notice>", status=404)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)
            if status == 206:  # The rest never comes.
                self.rfile.read()

    def log_message(self, *_):
        pass


@contextmanager
def website(pages, tls=None):
    """Yields the server, with `url`, `pages`, and the paths and headers that it was `asked` for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.pages, server.asked, server.url = pages, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
