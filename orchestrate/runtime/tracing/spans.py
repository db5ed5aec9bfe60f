"""Events into spans, by the GenAI semantic conventions. Spans hold names and numbers, and never what was said."""

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from orchestrate import events
from orchestrate.config.names import MAIN, MERGE_QUEUE
from orchestrate.models.messages import Usage
from orchestrate.runs.record import RunRecord
from orchestrate.runs.run import Run
from orchestrate.store.files import StoreError
from orchestrate.text import one_line

_Attributes = Mapping[str, str | int | float | bool | list[str] | None]

_PROVIDER_NAMES = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "foundry": "azure.ai.inference"}
_WORKFLOW: _Attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": "run"}
_UNFINISHED = {"orchestrate.unfinished": True}


class Spans:
    def __init__(self, tracer: Tracer, run: Run) -> None:
        self._tracer, self._run = tracer, run
        self._root = self._start_root()
        self._tasks: dict[str, Span] = {}
        self._held: dict[str, str] = {}
        self._agents: dict[str, Span] = {}
        self._tools: dict[str, dict[str, Span]] = defaultdict(dict)
        self._commands: dict[str, Span] = {}
        self._delegations: dict[str, Span] = {}
        """The `Agent` calls, which a child in the background outlives."""

    async def take_over_held_tasks(self) -> None:
        """Those that an earlier execution began."""
        with suppress(StoreError):  # Resuming repairs it.
            for task in (await self._run.store.board.read()).held.values():
                if task.owner and task.owner != MAIN:
                    self._note_task(events.TaskStarted(task.id, task.subject, task.owner))

    async def note(self, event: events.Event) -> None:
        self._note_task(event)
        self._note_tool(event)
        self._note_command(event)
        match event:
            case events.ModelCalled():
                self._interrupt_tools(event.agent, event.at)
                self._scope(event.agent, event.at)
            case events.ModelAnswered():
                self._model_call(event)
            case events.AgentSpawned() if event.agent not in self._agents:
                parent = await self._call_that_spawned(event.agent) or self._scope(event.parent, event.at)
                self._start_agent(event.agent, parent, event.at)
            case events.AgentEnded():
                self._interrupt_tools(event.agent, event.at)
                _end(self._agents.pop(event.agent, None), event.at, "failed" if event.status == "failed" else None)

    def finish(self, record: RunRecord, crash: str | None) -> None:
        now = time.time()
        calls = (span for of_agent in self._tools.values() for span in of_agent.values())
        for span in (*calls, *self._commands.values(), *self._tasks.values()):
            _end(span, now, None, _UNFINISHED)
        for span in self._agents.values():
            _end(span, now)
        outcome = {"orchestrate.run.state": None if crash else record.state, "orchestrate.run.cause": record.cause}
        _end(self._root, now, crash or ("failed" if record.state == "failed" else None), outcome)

    def _start_root(self) -> Span:
        """Under the span that `TRACEPARENT` names, or else the one that the calling program is in."""
        carrier = {name: self._run.environment.get(name.upper(), "") for name in ("traceparent", "tracestate")}
        parent = TraceContextTextMapPropagator().extract(carrier, context.get_current())
        kind = self._run.record.kind
        name, attributes = ("invoke_workflow run", _WORKFLOW) if kind == "run" else self._invocation(MAIN)
        attributes = {**attributes, "orchestrate.run.id": self._run.store.id, "orchestrate.run.kind": kind}
        return self._tracer.start_span(name, parent, attributes=_present(attributes))

    def _start(
        self, name: str, parent: Span, at: float, attributes: _Attributes, kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        under = trace.set_span_in_context(parent)
        return self._tracer.start_span(name, under, kind, _present(attributes), start_time=_nanoseconds(at))

    def _invocation(self, agent: str) -> tuple[str, _Attributes]:
        return f"invoke_agent {agent}", {"gen_ai.operation.name": "invoke_agent", **self._of_agent(agent)}

    def _of_agent(self, agent: str) -> _Attributes:
        return {"gen_ai.agent.name": agent, "gen_ai.conversation.id": f"{self._run.store.id}/{agent}"}

    def _start_agent(self, agent: str, parent: Span, at: float) -> Span:
        name, attributes = self._invocation(agent)
        self._agents[agent] = self._start(name, parent, at, attributes)
        return self._agents[agent]

    def _scope(self, agent: str, at: float) -> Span:
        """The span that the agent's calls go under. A lead or a revived child gets its own when it first acts."""
        if agent in (MAIN, MERGE_QUEUE):
            return self._root
        task = self._tasks.get(self._held.get(agent, ""))
        return task or self._agents.get(agent) or self._start_agent(agent, self._root, at)

    async def _call_that_spawned(self, agent: str) -> Span | None:
        with suppress(StoreError):
            if (member := (await self._run.store.roster.read()).find(agent)) and member.origin:
                return self._delegations.get(member.origin)
        return None

    def _note_task(self, event: events.Event) -> None:
        match event:
            case events.TaskStarted() if self._held.get(event.agent) != event.task:
                for taken_away in filter(None, (self._held.get(event.agent), event.task)):
                    self._end_task(taken_away, event.at, None, _UNFINISHED)
                attributes = {**self._invocation(event.agent)[1], "orchestrate.task.id": event.task}
                self._tasks[event.task] = self._start(f"task {event.task}", self._root, event.at, attributes)
                self._held[event.agent] = event.task
            case events.TaskSubmitted() if span := self._tasks.get(event.task):
                span.set_attribute("orchestrate.task.attempts", event.attempt)
                span.add_event("submitted", timestamp=_nanoseconds(event.at))
            case events.TaskReturned() if span := self._tasks.get(event.task):
                span.add_event("returned", timestamp=_nanoseconds(event.at))
            case events.TaskLanded():
                landing = {"orchestrate.task.commit": event.commit, "orchestrate.task.verified": event.verified}
                self._end_task(event.task, event.at, None, landing)
            case events.TaskFailed():
                self._end_task(event.task, event.at, "failed", {})

    def _end_task(self, task: str, at: float, error: str | None, attributes: _Attributes) -> None:
        if holder := next((agent for agent, held in self._held.items() if held == task), None):
            self._interrupt_tools(holder, at)
            del self._held[holder]
        _end(self._tasks.pop(task, None), at, error, attributes)

    def _note_tool(self, event: events.Event) -> None:
        match event:
            case events.ToolStarted():
                _end(self._tools[event.agent].get(event.call), event.at, None, _UNFINISHED)  # It is being replayed.
                self._tools[event.agent][event.call] = span = self._start_tool(event)
                if event.tool == "Agent":
                    self._delegations[event.call] = span
            case events.ToolFinished():
                started = self._tools[event.agent].pop(event.call, None)
                _end(started or self._start_tool(event), event.at, "tool_error" if event.is_error else None)
            case events.ToolDenied():
                _end(self._start_tool(event), event.at, "denied")

    def _start_tool(self, event: events.ToolStarted | events.ToolFinished | events.ToolDenied) -> Span:
        tool = one_line(event.tool, 128)  # A model can make one up.
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": event.call.rpartition("/")[2],
            **self._of_agent(event.agent),
        }
        return self._start(f"execute_tool {tool}", self._scope(event.agent, event.at), event.at, attributes)

    def _interrupt_tools(self, agent: str, at: float) -> None:
        """A call that is interrupted has no event for its end."""
        for span in self._tools.pop(agent, {}).values():
            _end(span, at, None, _UNFINISHED)

    def _note_command(self, event: events.Event) -> None:
        match event:
            case events.CommandStarted():
                _end(self._commands.get(event.worktree), event.at, None, _UNFINISHED)
                own_task = event.tasks[0] if len(event.tasks) == 1 else self._held.get(event.worktree, "")
                attributes = {"orchestrate.task.ids": list(event.tasks) or None}
                parent = self._tasks.get(own_task, self._root)
                self._commands[event.worktree] = self._start(event.kind, parent, event.at, attributes)
            case events.CommandCancelled():
                _end(self._commands.pop(event.worktree, None), event.at, None, _UNFINISHED)
            case events.CommandFinished():
                _end(self._commands.pop(event.worktree, None), event.at, None if event.passed else "failed")

    def _model_call(self, event: events.ModelAnswered) -> None:
        catalogue, usage = self._run.catalogue, Usage(**event.usage)
        kind, model = catalogue.kind(catalogue.provider_of(event.model)), catalogue.served_id(event.model)
        request = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDER_NAMES.get(kind, kind),
            "gen_ai.request.model": model,
            "gen_ai.request.max_tokens": event.max_tokens,
            **self._of_agent(event.agent),
        }
        parent = self._scope(event.agent, event.started_at)
        span = self._start(f"chat {model}", parent, event.started_at, request, SpanKind.CLIENT)
        response = {
            "gen_ai.response.finish_reasons": [event.stop_reason] if event.stop_reason else None,
            "gen_ai.usage.input_tokens": usage.prompt_tokens,  # By the conventions, cached ones count too.
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_input_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_creation_input_tokens,
            "orchestrate.cost_usd": catalogue.cost(event.model, usage, event.searches),
        }
        _end(span, event.at, event.fault, response if event.stop_reason or event.fault else response | _UNFINISHED)


def _end(span: Span | None, at: float, error: str | None = None, attributes: _Attributes | None = None) -> None:
    """An error has a type and no message, since messages quote files and commands."""
    if span:
        span.set_attributes(_present({**(attributes or {}), "error.type": error}))
        if error:
            span.set_status(StatusCode.ERROR)
        span.end(_nanoseconds(at))


def _present(attributes: _Attributes) -> dict[str, str | int | float | bool | list[str]]:
    return {name: value for name, value in attributes.items() if value is not None}


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
