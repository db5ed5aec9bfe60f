import logging
import os
import socket
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from orchestrate import open_agent
from orchestrate.runtime.tracing import recording
from orchestrate.testing import Failure, Reply, Search, in_order
from tests.support.chatting import chatting
from tests.support.processes import private_tmux_server
from tests.support.programs import needs
from tests.support.scripts import PATIENCE, Signal, bash, call, read, spawn, steps, team, write
from tests.support.sizes import only_in_full

CONVENTIONS = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}
CHAT = "chat claude-sonnet-5-6"


@dataclass
class Span:
    raw: object
    path: tuple
    """The names from the root down to it."""
    attributes: dict


class Collector(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.posts = []
        self.status = 200
        self.may_answer = threading.Event()
        self.may_answer.set()

    def spans(self):
        requests = [ExportTraceServiceRequest.FromString(body) for _, _, body in self.posts]
        resources = [resource for request in requests for resource in request.resource_spans]
        by_id = {span.span_id: span for each in resources for scope in each.scope_spans for span in scope.spans}

        def path(span):
            return (*path(by_id[span.parent_span_id]), span.name) if span.parent_span_id in by_id else (span.name,)

        def attributes(span):
            return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}

        return [Span(span, path(span), attributes(span)) for span in by_id.values()]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.may_answer.wait(PATIENCE)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(monkeypatch):
    monkeypatch.setattr(recording, "CLOSING_SECONDS", PATIENCE)  # The machine may be busy.
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        yield server
        server.may_answer.set()
        server.shutdown()


def errors(spans):
    assert all(("error.type" in span.attributes) == (span.raw.status.code == 2) for span in spans)
    return {(*span.path[1:], span.attributes["error.type"]) for span in spans if "error.type" in span.attributes}


@pytest.mark.parametrize(
    "backend",
    ["task", pytest.param("process", marks=only_in_full), pytest.param("tmux", marks=[needs("tmux"), only_in_full])],
)
@pytest.mark.usefixtures(private_tmux_server.__name__)
def test_a_swarm_is_one_trace(user, collector, monkeypatch, backend):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=SECRET%20key")
    script = team(
        {
            "a": [bash("env; echo SECRET-output; false"), write("SECRET.txt", "SECRET")],
            "b": [call("TaskUpdate", taskId="b", status="failed", reason="SECRET")],
        }
    )
    tasks = [{"id": "a", "subject": "SECRET"}, {"id": "b", "blockedBy": "a"}]
    flags = ("--backend", backend, "--verify", "true SECRET", "--permission-mode", "bypassPermissions")
    ran = user.run(tasks, *flags, script=script, code=1)

    spans = collector.spans()
    assert len({span.raw.trace_id for span in spans}) == 1
    assert {span.path[0] for span in spans} == {"invoke_workflow run"}
    assert {span.path[1:] for span in spans} == {
        *[(), ("verify",), ("task a",), ("task a", "verify"), ("task a", CHAT)],
        *[("task a", "execute_tool Bash"), ("task a", "execute_tool Write")],
        *[("task b",), ("task b", CHAT), ("task b", "execute_tool TaskUpdate")],
        *[("invoke_agent review-1", *step) for step in [(), (CHAT,), ("execute_tool Verdict",)]],
    }
    assert errors(spans) == {("failed",), ("task b", "failed"), ("task a", "execute_tool Bash", "tool_error")}
    by_id = {span.raw.span_id: span.raw for span in spans}
    for span in by_id.values():
        parent = by_id.get(span.parent_span_id, span)
        assert parent.start_time_unix_nano <= span.start_time_unix_nano
        assert span.start_time_unix_nano <= span.end_time_unix_nano <= parent.end_time_unix_nano

    calls = [span.attributes for span in spans if span.path[-1] == CHAT]
    assert [each["gen_ai.provider.name"] for each in calls] == ["anthropic"] * len(
        user.server.requests + user.server.reviews
    )
    tokens = sum(each["gen_ai.usage.input_tokens"] + each["gen_ai.usage.output_tokens"] for each in calls)
    assert tokens == sum(ran.json["usage"].values())
    assert sum(each["orchestrate.cost_usd"] for each in calls) == pytest.approx(user.server.bill)
    assert {name for span in spans for name in span.attributes if name.startswith("gen_ai")} <= CONVENTIONS

    for path, headers, body in collector.posts:
        assert (path, headers["x-key"], b"SECRET" in body) == ("/v1/traces", "SECRET key", False)
    [seen] = user.requests(task="a")[1].results
    assert ("OTEL_EXPORTER_OTLP_ENDPOINT" in seen.text, "x-key" in seen.text) == (True, False)
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    assert "trace" not in ran.err


def test_a_job_with_a_child_a_retry_and_a_denial(user, collector, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{'ab' * 16}-{'cd' * 8}-01")
    script = in_order(Failure(529, retry_after=0.01), spawn("kid"), read("README.md"), "Seen.", write("a"), "Done.")
    user.execute(script, mode="dontAsk", code=1)
    spans, kid = collector.spans(), ("invoke_agent main", "execute_tool Agent", "invoke_agent kid")
    assert {(*kid, CHAT), (*kid, "execute_tool Read")} <= {span.path for span in spans}
    assert errors(spans) == {(CHAT, "overloaded"), ("execute_tool Write", "denied"), ("failed",)}
    [root] = [span.raw for span in spans if len(span.path) == 1]
    assert (root.trace_id.hex(), root.parent_span_id.hex()) == ("ab" * 16, "cd" * 8)


def test_each_job_of_a_batch_is_a_trace(user, collector, tmp_path):
    (jobs := tmp_path / "jobs.jsonl").write_text('{"id": "a", "prompt": "Go"}\n{"id": "b", "prompt": "Go"}')
    user("batch", jobs, script=steps(), code=0)
    spans = collector.spans()
    assert sorted(span.path for span in spans) == [("invoke_agent main",)] * 2 + [("invoke_agent main", CHAT)] * 2
    assert len({span.raw.trace_id for span in spans}) == 2


async def test_a_chat_is_one_trace_with_the_fees_of_its_searches(user, collector):
    found = Reply("Found.", searches=[Search("trio", {"https://docs.example": "Docs"})])
    user.server.script = in_order("Hello.", call("WebSearch", query="trio"), found, "Done.")
    async with chatting(user) as chat:
        await chat.say("Hi")
        await chat.say("Search")
    spans = collector.spans()
    assert sorted(span.path[1:] for span in spans) == [
        *[(), ("chat claude-haiku-5-5",), (CHAT,), (CHAT,), (CHAT,), ("execute_tool WebSearch",)]
    ]
    assert sum(span.attributes.get("orchestrate.cost_usd", 0) for span in spans) == pytest.approx(user.server.bill)


async def test_from_python_a_run_goes_under_the_callers_span(user, collector, monkeypatch):
    user.server.script, environment = steps(), dict(os.environ)
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    with TracerProvider(shutdown_on_exit=False).get_tracer("caller").start_as_current_span("mine") as mine:
        async with open_agent("Go", cwd=user.repo, env=environment) as agent:
            await agent.result()
    root, _ = sorted(collector.spans(), key=lambda span: span.path)
    assert int.from_bytes(root.raw.parent_span_id) == mine.get_span_context().span_id


def test_a_stopped_task_goes_on_in_the_next_trace(user, collector):
    asked, stopped = Signal(), Signal()
    with user.stopping(asked):
        user.run(["a"], script=steps(asked.fire(stopped.then("Too late."))), code=3)
    stopped.set()
    assert {s.path[1:] for s in collector.spans() if "orchestrate.unfinished" in s.attributes} == {
        ("task a",),
        ("task a", CHAT),
    }
    collector.posts.clear()
    user("resume", script=steps(write("a.txt")), code=0)
    assert {span.path[1:2] for span in collector.spans()} == {(), ("task a",), ("invoke_agent review-1",)}


def notes_of(ran):
    return [line for line in ran.err.splitlines() if "--max-new-tasks" not in line]


def test_a_bad_collector_costs_one_note(user, collector, monkeypatch):
    monkeypatch.setattr(logging.getLogger("opentelemetry"), "propagate", False)  # Or pytest would take its log.

    def note():
        [line] = notes_of(user.execute(steps()))
        return line

    collector.status = 401
    assert "refused them" in note()
    with socket.socket() as unused, monkeypatch.context() as patch:
        unused.bind(("127.0.0.1", 0))
        patch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert "could not be reached" in note()
    collector.may_answer.clear()
    monkeypatch.setattr(recording, "CLOSING_SECONDS", 0.05)
    assert "did not answer" in note()


@pytest.mark.parametrize(
    ("name", "value", "note"),
    [
        ("OTEL_SDK_DISABLED", "TRUE", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_TRACES_EXPORTER", "zipkin", "OTEL_TRACES_EXPORTER=otlp"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "http/protobuf"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "is not valid"),
        ("OTEL_SERVICE_NAME", "without the extra", "[otel]"),
    ],
)
def test_what_is_not_traced_still_runs(user, collector, monkeypatch, name, value, note):
    monkeypatch.setenv(name, value)
    if note == "[otel]":
        monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    said = "".join(notes_of(user.execute(steps())))
    assert note in said if note else not said
    assert not collector.posts
