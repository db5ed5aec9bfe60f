"""A front for the scripted server that speaks each provider's wire format, so that one script serves them all."""

import base64
import http.client
import json
import re
import struct
import threading
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.support import openai_dialects

KEY = "dummy-key-of-the-front"
_VERTEX = r"/v1/projects/dummy-project/locations/global/publishers/anthropic/models/(.+):(streamRaw|raw)Predict"


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict


@dataclass
class Canned:
    """Sent in place of the script's answer. A list is a stream of chunks."""

    body: object
    status: int = 200
    headers: dict | None = None


class Front(ThreadingHTTPServer):
    def __init__(self, kind, scripted, key=KEY):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.kind, self.scripted, self.key = kind, scripted, key
        self.seen, self.canned = [], []
        self.like = None
        """For the kind openai, whose rules it has: "mistral", "deepseek" or "openrouter"."""
        self.ollama_window, self.loaded = None, set()
        self.url = f"http://127.0.0.1:{self.server_port}" + {"openai": "/v1", "vertex": "/v1"}.get(kind, "")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def calls(self):
        return [
            each
            for each in self.seen
            if each.body.keys() & {"max_tokens", "max_completion_tokens", "max_output_tokens"}
        ]

    @property
    def environment(self):
        """The variables by which each SDK finds it. Vertex's token comes from a library, not from a variable."""
        return {
            "anthropic": {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY},
            "bedrock": {
                "ANTHROPIC_BEDROCK_BASE_URL": self.url,
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": KEY,
                "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            },
            "vertex": {
                "ANTHROPIC_VERTEX_BASE_URL": self.url,
                "ANTHROPIC_VERTEX_PROJECT_ID": "dummy-project",
                "CLOUD_ML_REGION": "global",
            },
            "foundry": {"ANTHROPIC_FOUNDRY_BASE_URL": self.url, "ANTHROPIC_FOUNDRY_API_KEY": KEY},
            "openai": {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": KEY},
        }[self.kind]


class _Handler(BaseHTTPRequestHandler):
    """It speaks HTTP/1.0, so a stream ends with its connection."""

    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.do_POST()

    def do_POST(self):
        front, raw = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.body = json.loads(raw or "{}")
        front.seen.append(Seen(unquote(self.path), headers, json.loads(raw or "{}")))
        with suppress(ConnectionError):
            if front.key and front.key not in headers.get("authorization", "") + headers.get("x-api-key", ""):
                self._fail(401, {"type": "authentication_error", "message": "The security token is invalid."})
            elif self.path.startswith("/api/"):
                self._as_ollama()
            elif front.canned and raw:
                self._play(front.canned.pop(0))
            elif front.kind == "openai" and (refusal := openai_dialects.refusal(front.like, self.body)):
                self._fail(400, {"message": refusal})
            else:
                self._relay(*getattr(self, f"_from_{front.kind}")(unquote(self.path), json.loads(raw or "{}")))

    def _from_anthropic(self, path, body):
        return path, body

    def _from_foundry(self, path, body):
        return path if body else "/no-such-route", body

    def _from_vertex(self, path, body):
        model, _ = re.fullmatch(_VERTEX, path).groups()
        assert body.pop("anthropic_version")
        if model == "count-tokens":
            return "/v1/messages/count_tokens", body
        return "/v1/messages", {**body, "model": model.replace("@", "-")}

    def _from_bedrock(self, path, body):
        model, action = re.fullmatch(r"/model/(?:\w+\.anthropic\.)?(.+)/([\w-]+)", path).groups()
        inner = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"])) if "input" in body else body
        if re.search("-4-[56]", model):
            assert inner["anthropic_version"] == "bedrock-2023-05-31"
            model = re.sub(r"-v1(:0)?$", "", model)
        if action == "count-tokens":
            return "/v1/messages/count_tokens", {"model": model, "messages": inner["messages"]}
        assert action in ("invoke", "invoke-with-response-stream")
        assert body.pop("anthropic_version")
        assert not {"model", "stream", "cache_control"} & body.keys()
        return "/v1/messages", {**body, "model": model, "stream": action != "invoke"}

    def _from_openai(self, path, body):
        if path == "/v1/chat/completions":
            return "/v1/messages", openai_dialects.from_chat(self.server.like, body)
        return ("/v1/messages", openai_dialects.from_responses(body)) if path == "/v1/responses" else (path, body)

    def _as_ollama(self):
        """Only a model that has been loaded is listed, with its tag."""
        front, body = self.server, self.body
        if front.ollama_window is None:
            self._play(Canned({"error": "Not found."}, 404))
        elif self.path == "/api/generate":
            assert "prompt" not in body
            front.loaded.add(body["model"] if ":" in body["model"] else f"{body['model']}:latest")
            self._play(Canned({"done": True, "done_reason": "load"}))
        else:
            self._play(Canned({"models": [{"name": n, "context_length": front.ollama_window} for n in front.loaded]}))

    def _relay(self, path, body):
        scripted = self.server.scripted
        headers = {"x-api-key": scripted.api_key, "anthropic-version": "2026-10-21"}
        with closing(http.client.HTTPConnection(scripted.url.removeprefix("http://"))) as upstream:
            upstream.request(self.command, path, json.dumps(body) if body else None, headers)
            with upstream.getresponse() as response:
                if response.status != 200:
                    self._fail(response.status, json.load(response)["error"], response.getheader("retry-after"))
                elif not body.get("stream"):
                    self._play(Canned(json.load(response)))
                else:
                    with suppress(http.client.IncompleteRead):
                        self._stream(json.loads(line[5:]) for line in response if line.startswith(b"data:"))

    def _stream(self, events):
        kind = self.server.kind
        if kind == "openai":
            self._answer_as_openai(events)
            return
        self._head(200, "application/vnd.amazon.eventstream" if kind == "bedrock" else "text/event-stream")
        for piece in (_as_frames if kind == "bedrock" else _as_events)(events):
            self.wfile.write(piece)

    def _answer_as_openai(self, events):
        is_chat = "messages" in self.body
        pieces = (
            openai_dialects.as_chunks(self.server.like, events)
            if is_chat
            else openai_dialects.as_response_events(events)
        )
        if not self.body["stream"]:
            self._play(Canned(openai_dialects.as_completion(pieces) if is_chat else [*pieces][-1]["response"]))
            return
        self._head(200, "text/event-stream")
        for piece in map(_data, pieces) if is_chat else _as_events(pieces):
            self.wfile.write(piece)

    def _fail(self, status, error, retry_after=None):
        kind, message = self.server.kind, error["message"]
        if kind == "openai" and (sizes := re.search(r"(\d+) tokens > (\d+)", message)):
            message = "The maximum context length is {1} tokens. However, your messages resulted in {0} tokens."
            message = message.format(*sizes.groups())
        elif kind == "openai" and message.startswith("model: "):
            message = f"The model `{message.removeprefix('model: ')}` does not exist"
        if kind in ("bedrock", "openai"):
            status = {529: 503, 401: 403 if kind == "bedrock" else 401}.get(status, status)
        body = {"bedrock": {"message": message}, "openai": {"error": {"message": message, "code": None}}}
        if self.server.like == "openrouter":
            cause = {"raw": json.dumps({"error": error})}
            body["openai"] = {"error": {"message": "Provider returned error", "code": status, "metadata": cause}}
        headers = {"retry-after": retry_after} if retry_after else None
        self._play(Canned(body.get(kind, {"type": "error", "error": error}), status, headers))

    def _play(self, canned):
        is_stream = canned.status == 200 and isinstance(canned.body, list)
        self._head(canned.status, "text/event-stream" if is_stream else "application/json", canned.headers)
        self.wfile.write(b"".join(map(_data, canned.body)) if is_stream else json.dumps(canned.body).encode())

    def _head(self, status, content_type, headers=None):
        self.send_response(status)
        for name, value in {"content-type": content_type, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()


def _data(chunk):
    return f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk)}\n\n".encode()


def _as_events(events):
    return (f"event: {event['type']}\n".encode() + _data(event) for event in events)


def _as_frames(events):
    for event in events:
        if event["type"] == "error":
            headers = {":message-type": "exception", ":exception-type": "serviceUnavailableException"}
            payload = {"message": event["error"]["message"]}
        else:
            headers = {":message-type": "event", ":event-type": "chunk"}
            payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
        head = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for name, value in {**headers, ":content-type": "application/json"}.items()
        )
        rest = head + json.dumps(payload).encode()
        yield _with_checksum(_with_checksum(struct.pack(">II", len(rest) + 16, len(head))) + rest)


def _with_checksum(data):
    return data + struct.pack(">I", zlib.crc32(data))
