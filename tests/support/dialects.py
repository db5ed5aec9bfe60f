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

KEY = "dummy-key-of-the-front"
_VERTEX = r"/v1/projects/dummy-project/locations/global/publishers/anthropic/models/(.+):(streamRaw|raw)Predict"
_CHAT_FIELDS = {"model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "reasoning_effort"}
_FINISH_REASONS = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}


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
        self.url = f"http://127.0.0.1:{self.server_port}" + {"openai": "/v1", "vertex": "/v1"}.get(kind, "")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def calls(self):
        return [each for each in self.seen if "max_tokens" in each.body or "max_completion_tokens" in each.body]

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
        front.seen.append(Seen(unquote(self.path), headers, json.loads(raw or "{}")))
        with suppress(ConnectionError):
            if front.key and front.key not in headers.get("authorization", "") + headers.get("x-api-key", ""):
                self._fail(401, {"type": "authentication_error", "message": "The security token is invalid."})
            elif front.canned and raw:
                self._play(front.canned.pop(0))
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
        if path != "/v1/chat/completions":
            return path, body
        assert body.keys() - _CHAT_FIELDS <= {"messages", "tools"}
        functions = [tool["function"] for tool in body.get("tools", ())]
        tools = [{"input_schema" if key == "parameters" else key: f[key] for key in f} for f in functions]
        system = [{"type": "text", "text": each["content"]} for each in body["messages"] if each["role"] == "system"]
        translated = {
            "model": body["model"],
            "stream": body["stream"],
            "max_tokens": body.get("max_tokens") or body["max_completion_tokens"],
            "cache_control": {"type": "ephemeral"},
            "output_config": "reasoning_effort" in body and {"effort": body["reasoning_effort"]},
            "tools": tools,
            "system": [block | {"cache_control": {"type": "ephemeral"}} for block in system],
            "messages": [_message(each) for each in body["messages"] if each["role"] != "system"],
        }
        return "/v1/messages", {name: value for name, value in translated.items() if value}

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
        self._head(200, "application/vnd.amazon.eventstream" if kind == "bedrock" else "text/event-stream")
        for piece in {"bedrock": _as_frames, "openai": _as_chunks}.get(kind, _as_events)(events):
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


def _message(message):
    content = message["content"] or []
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        return {"role": "user", "content": [result]}
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else [_part(part) for part in content]
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return {"role": message["role"], "content": blocks}


def _part(part):
    if part["type"] == "text":
        return part
    media_type, data = re.fullmatch("data:(.+);base64,(.+)", part["image_url"]["url"]).groups()
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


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


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _as_chunks(events):
    calls = []
    for event in events:
        match event:
            case {"content_block": {"type": "tool_use", "id": call_id, "name": name}, "index": index}:
                calls.append(index)
                yield _data(chunk(tool_calls=[{"index": len(calls) - 1, "id": call_id, "function": {"name": name}}]))
            case {"delta": {"partial_json": piece}, "index": index}:
                yield _data(chunk(tool_calls=[{"index": calls.index(index), "function": {"arguments": piece}}]))
            case {"delta": {"text": text}}:
                yield _data(chunk(content=text))
            case {"delta": {"thinking": text}}:
                yield _data(chunk(reasoning_content=text))
            case {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}:
                read, written = usage["cache_read_input_tokens"], usage.get("cache_creation_input_tokens", 0)
                counts = {
                    "prompt_tokens": usage["input_tokens"] + read + written,
                    "completion_tokens": usage["output_tokens"],
                    "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
                }
                yield _data(chunk(_FINISH_REASONS[reason])) + _data({"choices": [], "usage": counts}) + _data("[DONE]")
            case {"type": "error", "error": {"message": message}}:
                yield _data({"error": {"message": message, "code": 503}})
