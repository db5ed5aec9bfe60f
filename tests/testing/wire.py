"""Request builders and a bare HTTP client, for saying things that the SDK would not."""

import base64
import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

from tests.support.media import picture

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
MODEL = "claude-opus-5-6"
TOOL = {"name": "Read", "input_schema": {"type": "object"}}
FIVE_MINUTES = {"type": "ephemeral"}
ONE_HOUR = {"type": "ephemeral", "ttl": "1h"}


def text(words, **extra):
    return {"type": "text", "text": words, **extra}


def image(size=(1, 1), **source):
    data = base64.b64encode(picture(size)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data, **source}}


def document(data):
    source = {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(data).decode()}
    return {"type": "document", "source": source}


def reference(name):
    return {"type": "tool_reference", "tool_name": name}


def call(call_id, **extra):
    return {"type": "tool_use", "id": call_id, "name": "Read", "input": {}, **extra}


def result(call_id, content="ok", **extra):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **extra}


def message(role, *blocks):
    return {"role": role, "content": [text(block) if isinstance(block, str) else block for block in blocks]}


def user(*blocks):
    return message("user", *blocks)


def assistant(*blocks):
    return message("assistant", *blocks)


def body(*messages, **parameters):
    return {"model": MODEL, "max_tokens": 2000, "messages": list(messages) or [user("Go.")], **parameters}


class Response(NamedTuple):
    status: int
    headers: dict
    data: bytes

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def events(self):
        return events_in(self.data)


def events_in(data):
    return [json.loads(line.removeprefix(b"data: ")) for line in data.splitlines() if line.startswith(b"data: ")]


def connect(server):
    return closing(HTTPConnection(server.url.removeprefix("http://"), timeout=60))


def send(connection, payload, path="/v1/messages", headers=None):
    """A header whose value is None is left out."""
    headers = {"x-api-key": "scripted-key", "anthropic-version": "2026-10-21", **(headers or {})}
    data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    connection.request("POST", path, data, {name: value for name, value in headers.items() if value is not None})


@contextmanager
def opened(server, payload, **options):
    with connect(server) as connection:
        send(connection, payload, **options)
        with connection.getresponse() as response:
            yield response


def post(server, payload, **options):
    with opened(server, payload, **options) as response:
        return Response(response.status, dict(response.headers), response.read())


def ask(server, payload):
    response = post(server, payload)
    assert response.status == 200, response.data
    return response.json
