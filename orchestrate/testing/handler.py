"""One HTTP connection."""

import socket
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler
from socketserver import BaseServer
from urllib.parse import unquote, urlsplit

import msgspec

from orchestrate.testing.answer import Answer, closing_events, content_events, new_id
from orchestrate.testing.errors import ApiError, InvalidRequestError, error_body
from orchestrate.testing.models import describe
from orchestrate.testing.request import Json, Request
from orchestrate.testing.script import Failure
from orchestrate.testing.service import Service

_MAX_BODY_SIZE = 128 * 2**20
_OVERLOADED = Failure(529, "Overloaded")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server_version = "scripted"
    disable_nagle_algorithm = True
    connection: socket.socket

    def __init__(
        self, service: Service, connection: socket.socket, address: tuple[str, int], server: BaseServer
    ) -> None:
        self._service = service
        super().__init__(connection, address, server)

    def log_message(self, *_: object, **__: object) -> None:
        """Keep out of the output of the program under test."""

    def _serve(self) -> None:
        self._request_id, self._is_streaming = new_id("req"), False
        self._response_headers = {"request-id": self._request_id}
        try:
            self._route(self._read_body(), {name.lower(): value for name, value in self.headers.items()})
        except ApiError as error:
            if isinstance(error, InvalidRequestError):
                self._service.rejections.append(str(error))
            self._send_failure(error.failure)

    do_GET = do_POST = _serve  # noqa: N815

    def _read_body(self) -> bytes:
        length = self.headers.get("content-length", "0")
        if "transfer-encoding" in self.headers or not length.isdecimal():
            failure = Failure(411, "The scripted server needs a Content-Length")
        elif int(length) > _MAX_BODY_SIZE:
            failure = Failure(413, "Request exceeds the maximum allowed number of bytes")
        else:
            raw = self.rfile.read(int(length))
            if len(raw) < int(length):
                raise ConnectionAbortedError("the client left half-way through its request")
            return raw
        self._response_headers["connection"] = "close"  # The unread body would pass for the next request.
        raise ApiError(failure)

    def _route(self, raw: bytes, headers: dict[str, str]) -> None:
        service = self._service
        service.admit(headers)
        path = urlsplit(self.path).path
        match self.command, path.split("/", 3)[1:]:
            case "POST", ["v1", "messages"]:
                request: Request = Request(raw, headers, lambda seconds: self._keep_waiting(request, seconds))
                self._create_message(request)
            case "POST", ["v1", "messages", "count_tokens"]:
                self._send_json(200, service.count_tokens(raw))
            case "GET", ["v1", "models"]:
                self._send_json(200, service.catalogue.listing())
            case "GET", ["v1", "models", model_id]:
                self._send_json(200, describe(service.catalogue.find(unquote(model_id))))
            case _:
                raise ApiError(Failure(404, f"The scripted server has no {self.command} {path}"))

    def _create_message(self, request: Request) -> None:
        exchange = self._service.prepare(request)
        answer, reply = exchange.answer, exchange.answer.reply
        if reply.delay > 0:
            self._stay_silent(reply.delay)
        if reply.interleave:
            del self._response_headers["request-id"]
        self._service.begin(exchange)
        if exchange.streams:
            self._stream(answer)
        elif reply.interruption is None:
            self._send_json(200, answer.message())
        elif reply.interruption == "error":
            self._send_failure(_OVERLOADED)
        if reply.interruption == "stall":
            self._stay_silent(None)
        elif reply.interruption == "cut":
            self.close_connection = True

    def _keep_waiting(self, request: Request, seconds: float) -> None:
        if request.body.get("stream"):
            self._open_stream()
            self._send_events([{"type": "ping"}], last=False)
        if seconds > 0:
            self._stay_silent(seconds)

    def _open_stream(self) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            self._send_head(200, {"content-type": "text/event-stream; charset=utf-8", "transfer-encoding": "chunked"})

    def _stream(self, answer: Answer) -> None:
        self._open_stream()
        self._send_events(content_events(answer), last=False)
        if answer.reply.interruption is None:
            self._send_events(closing_events(answer), last=True)
        elif answer.reply.interruption == "error":
            self._send_events([error_body(_OVERLOADED, self._request_id)], last=True)

    def _stay_silent(self, seconds: float | None) -> None:
        """Wait, but raise as soon as either end closes the connection."""
        self.connection.settimeout(seconds)
        try:
            self.connection.recv(1, socket.MSG_PEEK)
        except TimeoutError:
            self.connection.settimeout(None)
        else:
            raise ConnectionAbortedError("the connection closed while the server was silent")

    def _send_failure(self, failure: Failure) -> None:
        if self._is_streaming:
            self._send_events([error_body(failure, self._request_id)], last=True)
            return
        if failure.retry_after is not None:
            self._response_headers["retry-after"] = f"{failure.retry_after:g}"
        self._send_json(failure.status, error_body(failure, self._request_id))

    def _send_json(self, status: int, body: Json) -> None:
        encoded = msgspec.json.encode(body)
        self._send_head(status, {"content-type": "application/json", "content-length": str(len(encoded))})
        self.wfile.write(encoded)

    def _send_events(self, events: Iterable[Json], *, last: bool) -> None:
        chunks = [b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event)) for event in events]
        if last:
            chunks.append(b"")
        self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks))

    def _send_head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (self._response_headers | headers).items():
            self.send_header(name, value)
        self.end_headers()
