"""A stand-in for GitHub on loopback. Every request and reply is checked against GitHub's own OpenAPI description."""

import hashlib
import json
import os
import re
import subprocess
import threading
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from jsonschema import Draft4Validator

FOLDER = Path(__file__).resolve().parents[2] / ".venv/github"
TOKEN = "ghp_scratchTokenOfTheTests"
REPOSITORY = "/repos/ann/shop"
_PAGE = 2
_IS_DRAFT_AFTER = {"convertPullRequestToDraft": True, "markPullRequestReadyForReview": False}
_RUN_GRAPHQL = """
const { buildClientSchema, graphqlSync } = require("graphql");
const { query, variables, root } = JSON.parse(process.argv[1]);
const schema = buildClientSchema(require("./node_modules/@octokit/graphql-schema/schema.json"), { assumeValid: true });
console.log(JSON.stringify(graphqlSync({ schema, source: query, variableValues: variables, rootValue: root })));
"""

needs_description = pytest.mark.skipif(
    not ((FOLDER / "api.github.com.json").exists() or os.environ.get("CI")),
    reason="GitHub's OpenAPI description is not installed: make .venv/.github",
)


@cache
def _description():
    def with_nulls(schema):  # JSON Schema lacks OpenAPI 3.0's `nullable`.
        return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema

    return json.loads((FOLDER / "api.github.com.json").read_bytes(), object_hook=with_nulls)


def _resolved(part):
    while "$ref" in part:
        *_, section, name = part["$ref"].split("/")
        part = _description()["components"][section][name]
    return part


def _validate(value, schema):
    Draft4Validator({**schema, "components": _description()["components"]}).validate(value)


def _filled(given, schema):
    """`given`, with a dull value for whatever else the schema requires. It refuses a field that is not described."""
    schema = _resolved(schema)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        is_null = given in (None, ...) and {"type": "null"} in choices
        fitting = (each for each in choices if isinstance(given, dict) and _resolved(each).get("type") != "string")
        return None if is_null else _filled(given, next(fitting, choices[0]))
    if "properties" in schema:
        fields = dict.fromkeys(schema.get("required", ()), ...) | ({} if given is ... else given)
        return {name: _filled(value, schema["properties"][name]) for name, value in fields.items()}
    if schema.get("type") == "array":
        return [] if given is ... else [_filled(each, schema["items"]) for each in given]
    if given is not ...:
        return given
    text = "2026-01-01T00:00:00Z" if schema.get("format") == "date-time" else "x"
    return schema.get("enum", [{"string": text, "boolean": False, "object": {}}.get(schema.get("type"), 1)])[0]


def _operation(method, path):
    fitting = [each for each in _description()["paths"] if re.fullmatch(re.sub(r"\{[^}]+\}", "[^/]+", each), path)]
    return _description()["paths"][min(fitting, key=lambda each: each.count("{"))][method.lower()]


class Asked(NamedTuple):
    method: str
    path: str
    query: dict
    body: dict | None
    headers: dict


class Reply(NamedTuple):
    status: int
    body: object = None
    headers: dict = {}  # noqa: RUF012


class GitHub:
    """An Enterprise Server with one repository. `replies` holds what a GET gives, by the path below the repository."""

    def __init__(self, url):
        self.url, self.asked, self.statuses, self.faults = url, [], [], []
        self.interruptions = []
        """Replies that come first, whatever is asked."""
        self.after_write = lambda _: None
        self.pull, self.resolved = None, []
        self.replies = {
            "": {"full_name": "ann/shop", "default_branch": "main"},
            "/collaborators/ann/permission": {"permission": "admin"},
            "/collaborators/eve/permission": {"permission": "read"},
            **{path: [] for path in ("/pulls", "/pulls/7/comments", "/pulls/7/reviews", "/issues/7/comments")},
        }

    def add_issue(self, number, title, author="ann", repository="ann/shop", **fields):
        issue = {"number": number, "title": title, "state": "open", "user": {"login": author}, **fields}
        issue["html_url"] = f"{self.url}/{repository}/issues/{number}"
        if repository == "ann/shop":
            self.replies |= {f"/issues/{number}": issue, f"/issues/{number}/comments": []}
        return issue

    def say(self, where, author, body, **fields):
        number = 100 * len(where) + len(self.replies[where])
        self.replies[where].append({"id": number, "user": {"login": author}, "body": body, **fields})
        return self.replies[where][-1]

    def writes(self, ending):
        return [each.body for each in self.asked if each.method != "GET" and each.path.endswith(ending)]

    def serve(self, asked):
        if asked.path == "/api/v1/version":  # The question to a host that is not known, which only Gitea answers.
            assert "Authorization" not in asked.headers
            return Reply(404)
        self.asked.append(asked)
        if asked.path == "/api/graphql":
            return self._graphql(asked.body)
        path = asked.path.removeprefix("/api/v3")
        operation = _operation(asked.method, path)
        self._check_request(asked, operation)
        assert asked.headers.get("Authorization") == (None if path == "/meta" else f"Bearer {TOKEN}")
        if path == "/meta":
            reply = Reply(200, {}, {"X-GitHub-Enterprise-Version": "3.19.0"})
        elif self.interruptions:
            reply = self.interruptions.pop(0)
        elif asked.method == "GET":
            reply = self._read(path.removeprefix(REPOSITORY), asked)
        else:
            reply = self._write(path.removeprefix(REPOSITORY), asked.body)
            reply = self.after_write(asked) or reply
        return self._checked_reply(reply, operation, asked)

    def _check_request(self, asked, operation):
        described = {each["name"]: each["schema"] for each in map(_resolved, operation.get("parameters", ()))}
        for name, value in asked.query.items():
            _validate(int(value) if described[name].get("type") == "integer" else value, described[name])
        if asked.body is not None:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            _validate(asked.body, schema)
            assert asked.body.keys() <= schema["properties"].keys()

    def _checked_reply(self, reply, operation, asked):
        """Limits and outages can meet any request, and few operations list them. They have the shape of any error."""
        is_general = reply.status in (403, 429, 502)
        described = (
            {"$ref": "#/components/responses/forbidden"} if is_general else operation["responses"][str(reply.status)]
        )
        if not (content := _resolved(described).get("content")):
            return reply
        schema = content["application/json"]["schema"]
        _validate(body := _filled(reply.body, schema), schema)
        tag = f'"{hashlib.sha256(json.dumps([body, reply.headers]).encode()).hexdigest()}"'
        if asked.headers.get("If-None-Match") == tag:
            return Reply(304)
        return Reply(reply.status, body, {"ETag": tag, **reply.headers})

    def _read(self, path, asked):
        no_results = {"status": {"state": "pending"}, "check-runs": {}}.get(path.rpartition("/")[2])
        found = self.replies.get(path, no_results)
        if not isinstance(found, list):
            return found if isinstance(found, Reply) else Reply(404, {}) if found is None else Reply(200, found)
        page = int(asked.query.get("page", 1))
        link = f'<{self.url}/api/v3/repositories/1{path}?{urlencode(asked.query | {"page": page + 1})}>; rel="next"'
        return Reply(200, found[(page - 1) * _PAGE :][:_PAGE], {"Link": link} if found[page * _PAGE :] else {})

    def _write(self, path, body):
        if path == "/pulls":
            head = {"ref": body["head"], "repo": {"full_name": "ann/shop"}}
            self.pull = {"number": 7, "node_id": "PR_7", "state": "open", "html_url": f"{self.url}/ann/shop/pull/7"}
            self.pull |= {"head": head, **{key: body[key] for key in ("title", "body", "draft")}}
            self.replies |= {"/pulls": [self.pull], "/pulls/7": self.pull}
            return Reply(201, self.pull)
        if path == "/pulls/7":
            self.pull |= body
            return Reply(200, self.pull)
        if thread := re.fullmatch(r"(/pulls/7/comments)/(\d+)/replies", path):
            return Reply(201, self.say(thread[1], "ann", body["body"], in_reply_to_id=int(thread[2])))
        return Reply(201, self.say(path, "ann", body["body"]))

    def _graphql(self, body):
        """The OpenAPI description leaves this out. So the request is run against the GraphQL schema, on our data."""
        threads = [
            {"isResolved": True, "comments": {"nodes": [{"fullDatabaseId": str(each)}]}} for each in self.resolved
        ]
        found = {"nodes": threads, "pageInfo": {"hasNextPage": False}}
        root = {"repository": {"pullRequest": {"reviewThreads": found}}, **{name: {} for name in _IS_DRAFT_AFTER}}
        command = ["node", "-e", _RUN_GRAPHQL, json.dumps({**body, "root": root})]
        answer = json.loads(subprocess.run(command, cwd=FOLDER, check=True, capture_output=True).stdout)
        assert "errors" not in answer, answer
        for name in answer["data"].keys() & _IS_DRAFT_AFTER:
            assert body["variables"] == {"id": self.pull["node_id"]}
            self.pull["draft"] = _IS_DRAFT_AFTER[name]
        return Reply(200, answer)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        github, url = self.server.github, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        try:
            reply = github.serve(Asked(self.command, url.path, dict(parse_qsl(url.query)), body, dict(self.headers)))
        except Exception as error:
            github.faults.append(f"{self.command} {self.path}: {error!r:.500}")
            reply = Reply(400)
        github.statuses.append(reply.status)
        with suppress(OSError):
            self.send_response(reply.status)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if reply.body is None else json.dumps(reply.body).encode())

    do_POST = do_PATCH = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def github_stand_in():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.github = GitHub(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.github
        finally:
            server.shutdown()
    assert server.github.faults == [], "GitHub's description does not allow these"
