"""Runs one tool call: validate, ask hooks and the gate, run. Whatever happens, the model gets a result."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import msgspec
import trio

from orchestrate.errors import OrchestrateError
from orchestrate.events import Emit, ToolDenied, ToolFinished, ToolStarted, Warned
from orchestrate.models.messages import Content, Text, ToolResult, ToolUse
from orchestrate.policy.access import Access, Attempt, RunsCommand, WritesPath
from orchestrate.policy.decision import Decision
from orchestrate.policy.gate import Gate
from orchestrate.store.files import StoreError, noticing_full_disk
from orchestrate.text import did_you_mean, listing, one_line, well_formed
from orchestrate.tools.coercion import coerced
from orchestrate.tools.contract import AnyTool, Call, ToolError
from orchestrate.tools.diffs import Diff, diff_of
from orchestrate.tools.recording import confirm_losses, watching
from orchestrate.tools.schema import schema_of
from orchestrate.tools.workspace import Workspace

_EXCERPT_LINES = 6
_LIST_LINES = 30
_GIVE_LISTS = ("TodoWrite", "AskUserQuestion")
_EXCERPT_WIDTH = 200
# Lines, characters in a line, and characters in all.
_DIFF_IN_EVENT = (80, 240, 6_000)
_DIFF_IN_QUESTION = (1_000, 2_000, 60_000)


class Scheduling(Enum):
    ALONE = auto()
    READ = auto()
    DELEGATE = auto()


@dataclass(frozen=True)
class Outcome:
    result: ToolResult
    denied: bool = False


class _DeniedError(ToolError):
    pass


class Rewrite(Exception):  # noqa: N818 (it is no error)
    """A hook has answered the gate's question with another input, which has to be judged afresh."""

    def __init__(self, given: dict[str, Any], decision: Decision) -> None:
        self.given = given
        self.decision = decision


class CallHooks(Protocol):
    @property
    def may_rewrite(self) -> bool: ...

    async def before(self, attempt: Attempt) -> tuple[Decision | None, dict[str, Any] | None]:
        """What the hooks make of the call, and the input that they want in its place."""

    def starting(self, attempt: Attempt) -> None: ...

    async def after(self, call_id: str, outcome: Outcome) -> Outcome: ...


class Remote(Protocol):
    """The tools of servers, which come and go while a conversation goes on."""

    def allows(self, tool: str) -> bool:
        """Whether the agent would have a tool of this name, if a server offered one."""

    async def tools(self, wanted: str | None) -> Iterable[AnyTool]:
        """With `wanted`, it waits for any server that may have that tool. If that one has failed, it raises."""


AroundCall = Callable[[Sequence[Access], bool, bool], AbstractAsyncContextManager[None]]
"""Encloses an approved call. Gets what it touches, whether it only reads, and whether a server runs it."""


class Toolbox:
    def __init__(self, agent: str, workspace: Workspace, gate: Gate, emit: Emit) -> None:
        self.workspace = workspace
        self.gate = gate
        self._agent = agent
        self._emit = emit
        self._tools: dict[str, AnyTool] = {}
        self._remote_tools: dict[str, AnyTool] = {}
        self.remote: Remote | None = None
        self._preparing = trio.Lock()
        self.before_first_change: Callable[[], Awaitable[None]] | None = None
        """Runs once, before any call that could change a file. It may move the workspace."""
        self.around_call: AroundCall = lambda *_: nullcontext()
        self.hooks: CallHooks | None = None
        self.shows_results = False
        """Whether events carry excerpts and diffs. Those of a large team would only fill the disk."""

    def offer(self, tools: Iterable[AnyTool]) -> None:
        self._tools = {tool.name: tool for tool in sorted(tools, key=lambda tool: tool.name)}

    def offers(self, name: str) -> bool:
        """A tool that is wholly denied is not offered."""
        return self._find(name) is not None and not self.gate.permissions.hides(name)

    def own(self) -> list[AnyTool]:
        return [tool for tool in self._tools.values() if self.offers(tool.name)]

    def offered(self) -> list[AnyTool]:
        return [*self.own(), *(tool for tool in self._remote_tools.values() if self.offers(tool.name))]

    def allows_remote(self, name: str) -> bool:
        return bool(self.remote and self.remote.allows(name)) and not self.gate.permissions.hides(name)

    async def refresh(self, wanted: str | None = None) -> None:
        if self.remote:
            self._remote_tools = {tool.name: tool for tool in await self.remote.tools(wanted)}

    def _find(self, name: str) -> AnyTool | None:
        return self._tools.get(name) or self._remote_tools.get(name)

    async def prepare_for_changes(self) -> None:
        async with self._preparing:
            if self.before_first_change:
                await self.before_first_change()
                self.before_first_change = None

    def pace_of(self, use: ToolUse) -> Scheduling:
        tool = self._find(use.name)
        is_final = not (self.hooks and self.hooks.may_rewrite)
        if tool and (tool.read_only or (is_final and tool.only_reads and tool.only_reads(use.input, self.workspace))):
            return Scheduling.READ
        return Scheduling.DELEGATE if tool and tool.delegates else Scheduling.ALONE

    def can_replay(self, use: ToolUse) -> bool:
        if (tool := self._find(use.name)) is None:  # Its server may only have yet to start.
            return not self.allows_remote(use.name)
        return tool.replayable or self.pace_of(use) is Scheduling.READ

    async def run(self, use: ToolUse, call_id: str, in_context: Callable[[str], bool]) -> Outcome:
        diff = Diff()

        def show_change(before: str, after: str) -> None:
            nonlocal diff
            diff = diff_of(before, after) if self.shows_results else diff

        outcome = await self._outcome(use, Call(call_id, self.workspace, in_context, show_change=show_change))
        if not outcome.denied:
            await self._emit(self._finished(use.name, call_id, outcome.result, diff))
        return await self.hooks.after(call_id, outcome) if self.hooks else outcome

    def _finished(self, tool: str, call_id: str, result: ToolResult, diff: Diff) -> ToolFinished:
        text = result.shown.strip("\n")
        excerpt = _excerpt(text, tool) if self.shows_results or result.is_error else ""
        change = (diff.text(*_DIFF_IN_EVENT), diff.count("+"), diff.count("-"))
        return ToolFinished(self._agent, call_id, tool, result.is_error, excerpt, text.count("\n") + 1, *change)

    async def _outcome(self, use: ToolUse, call: Call) -> Outcome:
        try:
            with noticing_full_disk(self.workspace.root):
                content = await self._run(use, call)
            return Outcome(ToolResult(use.id, _acceptable(content)))
        except StoreError:
            raise  # Nothing that a model can repair.
        except (OrchestrateError, OSError) as error:
            result = ToolResult(use.id, well_formed(str(error)), is_error=True)
            return Outcome(result, denied=isinstance(error, _DeniedError))
        except Exception as error:  # Or each restart would replay the call and meet the bug again.
            if isinstance(error, ExceptionGroup) and error.subgroup(StoreError):
                raise
            text = well_formed(f"{use.name} met a bug in orchestrate: {one_line(repr(error), 300)}")
            await self._emit(Warned(f"{self._agent}: {text}"))
            return Outcome(ToolResult(use.id, text, is_error=True))

    async def _run(self, use: ToolUse, call: Call) -> Content:
        if self._find(use.name) is None:
            await self.refresh(use.name)
        if (tool := self._find(use.name)) is None:
            offered = [each.name for each in self.offered()]
            raise ToolError(
                f"There is no tool {use.name!r}.{did_you_mean(use.name, offered)} You have: {listing(offered, 60)}."
            )
        arguments, attempt = await self._prepare(tool, use.input, call.id)
        decision, rewritten = await self.hooks.before(attempt) if self.hooks else (None, None)
        async with AsyncExitStack() as stack:
            while True:
                if rewritten is not None:
                    arguments, attempt = await self._prepare(tool, rewritten, call.id, "A hook gave invalid input")
                summary = one_line(tool.summary(arguments), 200)
                try:
                    await self._check(attempt, summary, decision)
                    await stack.enter_async_context(self._recording(tool, attempt, summary))
                    break
                except Rewrite as rewrite:  # At most once.
                    decision, rewritten = rewrite.decision, rewrite.given
            await self._emit(ToolStarted(self._agent, tool.name, summary, call.id))
            if self.hooks:
                self.hooks.starting(attempt)
            is_read, is_remote = self.pace_of(use) is Scheduling.READ, tool.name not in self._tools
            await stack.enter_async_context(self.around_call(attempt.accesses, is_read, is_remote))
            return await tool.run(arguments, replace(call, workspace=self.workspace, accesses=attempt.accesses))

    async def _check(self, attempt: Attempt, summary: str, decision: Decision | None) -> None:
        if refusal := await self.gate.check(attempt, decision):
            await self._emit(ToolDenied(self._agent, attempt.tool, summary, well_formed(refusal.reason), attempt.id))
            raise _DeniedError(f"Permission denied: {refusal.reason}")

    def _recording(self, tool: AnyTool, attempt: Attempt, summary: str) -> AbstractAsyncContextManager[None]:
        recorder, agent_paths = self.workspace.recorder, self.gate.permissions.agent_paths
        # Commands and file tools stay in an agent's worktree. MCP servers and the user's functions know nothing of it.
        if not recorder or (agent_paths.worktree and any(map(_writes_or_runs, attempt.accesses))):
            return nullcontext()
        if tool.changes_any_file:
            confirm = partial(self._confirm, attempt, summary)
            return watching(recorder, attempt, agent_paths, self.workspace.background, confirm)
        paths = [access.path for access in attempt.accesses if isinstance(access, WritesPath)]
        return recorder.around(paths) if paths else nullcontext()

    @asynccontextmanager
    async def recording_merge(self, call_id: str, paths: Sequence[Path]) -> AsyncIterator[None]:
        """A merge learns which files it writes only once its call has begun."""
        recorder = None if self.gate.permissions.agent_paths.worktree else self.workspace.recorder
        if recorder:
            await confirm_losses(recorder, paths, partial(self._confirm, Attempt("Merge", id=call_id), "Merge"))
        async with recorder.around(paths) if recorder else nullcontext():
            yield

    async def _confirm(self, attempt: Attempt, summary: str, reason: str) -> None:
        """Only the user can allow what cannot be undone."""
        if self.gate.permissions.mode != "bypassPermissions":
            commands = (access.command for access in attempt.accesses if isinstance(access, RunsCommand))
            question = Decision("ask", reason, next(commands, summary), is_firm=True)
            await self._check(attempt, summary, question)

    async def _prepare(
        self, tool: AnyTool, given: dict[str, Any], call_id: str, label: str = "Invalid input"
    ) -> tuple[object, Attempt]:
        given = coerced(given, schema_of(tool).input_schema)  # First, so that hooks and rules judge what will run.
        arguments = _validate(tool, given, label)
        if (
            self.before_first_change
            and not tool.read_only
            and any(map(_writes_or_runs, tool.access(arguments, self.workspace)))
        ):
            await self.prepare_for_changes()

        def preview() -> str:
            return tool.preview(arguments, self.workspace).text(*_DIFF_IN_QUESTION) if tool.preview else ""

        return arguments, Attempt(tool.name, tool.access(arguments, self.workspace), given, call_id, preview)


def _writes_or_runs(access: Access) -> bool:
    return isinstance(access, WritesPath | RunsCommand)


def _acceptable(content: Content) -> Content:
    """The service refuses lone surrogates and blank blocks."""
    if isinstance(content, str):
        return well_formed(content)
    parts = (Text(well_formed(part.text)) if isinstance(part, Text) else part for part in content)
    return tuple(part for part in parts if not isinstance(part, Text) or part.text.strip()) or ""


def _excerpt(text: str, tool: str) -> str:
    lines, most = text.split("\n"), _LIST_LINES if tool in _GIVE_LISTS else _EXCERPT_LINES
    chosen = lines[-most:] if tool == "Bash" else lines[:most]
    return "\n".join(line if len(line) <= _EXCERPT_WIDTH else f"{line[:_EXCERPT_WIDTH]}…" for line in chosen)


def _validate(tool: AnyTool, written: dict[str, Any], label: str) -> object:
    if tool.schema is not None:
        return written
    given = {name: value for name, value in written.items() if value is not None}
    try:
        arguments: object = msgspec.convert(given, tool.arguments, strict=False)
    except msgspec.ValidationError as error:
        names = ", ".join(field.encode_name for field in msgspec.structs.fields(tool.arguments)) or "none"
        raise ToolError(f"{label} for {tool.name}: {error}. Its arguments are: {names}.") from error
    return arguments
