"""The server's life: listening, stopping, and reporting what went wrong in its threads."""

import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from http.server import ThreadingHTTPServer
from socketserver import TCPServer
from types import TracebackType
from typing import Any, Self

from orchestrate.testing.handler import Handler
from orchestrate.testing.models import Catalogue
from orchestrate.testing.request import Request
from orchestrate.testing.script import Script, approve
from orchestrate.testing.service import LenientService, Service

_HOST = "127.0.0.1"


class ScriptedServer:
    """A Messages API server that refuses what the service refuses, and otherwise answers from a script.

    It serves from its own threads for the length of a `with` block, so synchronous and asynchronous code can use it
    alike. If the script raises, the client gets a 400, and leaving the block raises the first such exception again.

    Args:
        script: Called once for each accepted request, in that request's thread. It may block.
        api_key: The only key accepted.
        extra_models: Further ids to serve, with the rules and prices of claude-sonnet-5-6.
        port: The port on loopback; 0 takes a free one.
        context_window: Replaces the context window of every model.
        clock: The time in seconds, by which cache entries expire.
        lenient: For benchmarks and other clients: check only the key and the model, cache nothing, keep no request.
        reviewer: Takes the place of `script` for the requests of reviewers. By default it approves.
    """

    def __init__(
        self,
        script: Script,
        api_key: str = "scripted-key",
        extra_models: Iterable[str] = (),
        *,
        port: int = 0,
        context_window: int | None = None,
        clock: Callable[[], float] = time.monotonic,
        lenient: bool = False,
        reviewer: Script = approve,
    ) -> None:
        service = LenientService if lenient else Service
        self._service = service(script, reviewer, api_key, Catalogue(extra_models, context_window), clock)
        self._port = port

    def __enter__(self) -> Self:
        self._listener = _Listener(self._port, self._service)
        self._port = self._listener.server_address[1]
        self._listener.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._listener.stop()
        if not self._service.crashes:
            return
        # The crash is the likely cause of any error in the block, but it must not swallow a cancellation or Ctrl-C.
        if error is None or isinstance(error, Exception):
            raise self._service.crashes[0]
        error.add_note(f"The scripted server's script raised {self._service.crashes[0]!r}")

    @property
    def url(self) -> str:
        if not self._port:
            raise RuntimeError("a ScriptedServer has no address until its `with` block is entered")
        return f"http://{_HOST}:{self._port}"

    @property
    def api_key(self) -> str:
        return self._service.api_key

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point a client at this server, even if its user has set it up for a cloud."""
        no_cloud = {f"CLAUDE_CODE_USE_{cloud}": "0" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")}
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": self.api_key, **no_cloud}

    @property
    def script(self) -> Script:
        return self._service.script

    @script.setter
    def script(self, script: Script) -> None:
        self._service.script = script

    @property
    def reviewer(self) -> Script:
        return self._service.reviewer

    @reviewer.setter
    def reviewer(self, script: Script) -> None:
        self._service.reviewer = script

    @property
    def reviews(self) -> list[Request]:
        """The requests that reached `reviewer`. They are not among `requests`."""
        return self._service.reviews

    @property
    def requests(self) -> list[Request]:
        """The requests that reached the script, in order of arrival."""
        return self._service.requests

    @property
    def rejections(self) -> list[str]:
        """Why each invalid request was refused. Scripted failures are not among them."""
        return self._service.rejections

    @property
    def bill(self) -> float:
        """US dollars for every reply that began, interrupted or not."""
        return self._service.bill


class _Listener(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self, port: int, service: Service) -> None:
        super().__init__((_HOST, port), partial(Handler, service))
        self._service = service
        self._connections: set[socket.socket] = set()
        self._connections_lock = threading.Lock()
        self._stopping = False
        self._acceptor = threading.Thread(target=self._accept_until_stopped, name="scripted-server", daemon=True)

    def start(self) -> None:
        self._acceptor.start()

    def stop(self) -> None:
        """Drop every connection. A script that is still blocked is left to its daemon thread."""
        self._stopping = True
        # A last connection wakes the acceptor at once, where `serve_forever` would have to poll.
        with socket.socket() as doorbell:
            doorbell.connect((_HOST, self.server_address[1]))
            self._acceptor.join()
        self.server_close()
        with self._connections_lock:
            for connection in self._connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def server_bind(self) -> None:
        # HTTPServer would also look up the host's name, which can take seconds.
        TCPServer.server_bind(self)

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._connections_lock:
            self._connections.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._connections_lock:
            self._connections.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exception()
        if error and not isinstance(error, OSError):  # A client may hang up whenever it likes.
            self._service.crashes.append(error)

    def _accept_until_stopped(self) -> None:
        while not self._stopping:
            self.handle_request()
