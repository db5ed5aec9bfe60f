"""The events around one tool call."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrate.agents.agent import Agent
from orchestrate.models.messages import ToolResult
from orchestrate.policy.access import Attempt, RunsCommand
from orchestrate.policy.decision import Decision, strictest
from orchestrate.policy.hooks.events import EVENTS, HookEvent
from orchestrate.policy.hooks.matcher import fit_of, names_in
from orchestrate.policy.hooks.verdict import SILENCE, Verdict
from orchestrate.policy.rules import EDITORS, READERS
from orchestrate.processes.shell import Finished
from orchestrate.runtime.hooks.firing import RunHooks, Stamps, changes_since, from_hook, stamps_of
from orchestrate.tools.background import BackgroundCommand
from orchestrate.tools.toolbox import Outcome, Rewrite

_AROUND_CALLS: tuple[HookEvent, ...] = (
    *(event for event, traits in EVENTS.items() if traits.is_about_a_call),
    *("CwdChanged", "FileChanged"),
)


@dataclass
class _Call:
    attempt: Attempt
    notes: list[str] = field(default_factory=list)
    """They go into the result, so that the transcript holds both or neither."""
    may_be_rewritten: bool = True
    started_in: Path | None = None
    """None unless the tool has run."""
    files: Stamps = field(default_factory=dict)


class CallHooks:
    def __init__(self, hooks: RunHooks, agent: Agent) -> None:
        self._hooks = hooks
        self._agent = agent
        self._calls: dict[str, _Call] = {}

    @property
    def are_needed(self) -> bool:
        return self._hooks.has(*_AROUND_CALLS)

    @property
    def may_rewrite(self) -> bool:
        return self._hooks.has("PreToolUse", "PermissionRequest")

    async def before(self, attempt: Attempt) -> tuple[Decision | None, dict[str, Any] | None]:
        self._calls[attempt.id] = call = _Call(attempt)
        verdict = await self._fire("PreToolUse", call)
        decision = _decision("PreToolUse", verdict, attempt)
        if refusal := await self._refusal_of_carried_command(attempt):
            decision = strictest(filter(None, (decision, refusal)), refusal)
        return decision, verdict.updated_input

    async def on_question(self, attempt: Attempt, question: Decision) -> Decision:
        """A tool that is already running can ask too, as `Merge` does. Then it is too late for another input."""
        call = self._calls.setdefault(attempt.id, _Call(attempt))
        if not call.may_be_rewritten and not call.started_in:
            return question  # The hooks have had their say on this call.
        suggestions = list(map(_as_suggestion, question.suggestions))
        verdict = await self._fire("PermissionRequest", call, permission_suggestions=suggestions)
        decision = _decision("PermissionRequest", verdict, attempt)
        if not decision or decision.behaviour != "allow" or verdict.updated_input is None:
            return decision or question
        if call.started_in:
            return Decision("deny", "a PermissionRequest hook changed the call, which had already begun.")
        call.may_be_rewritten = False
        raise Rewrite(verdict.updated_input, question if question.is_firm else decision)

    def starting(self, attempt: Attempt) -> None:
        call, workspace = self._calls[attempt.id], self._agent.toolbox.workspace
        call.attempt, call.started_in = attempt, workspace.cwd
        watched = (name for hook in self._hooks.engine.hooks_for("FileChanged") for name in names_in(hook.matcher))
        call.files = stamps_of(workspace.root / name for name in watched)

    async def after(self, call_id: str, outcome: Outcome) -> Outcome:
        if (call := self._calls.pop(call_id, None)) is None:
            return outcome
        result, verdict = outcome.result, SILENCE
        if outcome.denied:
            await self._fire("PermissionDenied", call, reason=result.shown)
        elif call.started_in and result.is_error:
            verdict = await self._fire("PostToolUseFailure", call, error=result.shown, is_interrupt=False)
        elif call.started_in:
            verdict = await self._fire("PostToolUse", call, tool_response=self._response(call.attempt, result.shown))
        if call.started_in:
            await self._report_effects(call)
        if verdict.updated_output:  # It replaces images too: the hook may be there to withhold them.
            call.notes += self._remove_copies(call.attempt, result.text)
            result = ToolResult(result.tool_use_id, verdict.updated_output, result.is_error)
        return replace(outcome, result=result.with_text("\n\n".join([result.text, *call.notes])))

    async def after_background(self, command: BackgroundCommand, output: str) -> str:
        """Its call returned before there was any output, so the same hooks fire again when that is shown."""
        cwd, given = self._agent.toolbox.workspace.cwd, {"command": command.command, "run_in_background": True}
        call = _Call(Attempt("Bash", [RunsCommand(command.command, cwd)], given, command.call_id), started_in=cwd)
        has_ended = command.has_ended
        if isinstance(command.result, Finished) and command.result.exit_code != 0:
            verdict = await self._fire("PostToolUseFailure", call, error=output, is_interrupt=False)
        else:
            verdict = await self._fire("PostToolUse", call, tool_response=self._response(call.attempt, output))
        if verdict.updated_output and has_ended:
            call.notes += self._remove_copies(call.attempt, "")
        return "\n\n".join([verdict.updated_output or output, *call.notes])

    def _remove_copies(self, attempt: Attempt, original: str) -> Iterator[str]:
        """A tool puts in a file what does not fit in its result. No hook has seen that, so it goes with the result."""
        workspace = self._agent.toolbox.workspace
        if attempt.tool == "Bash":
            output = workspace.output_of(attempt.id)
            files = [] if original.endswith(f"Output file: {output}") else [output]  # That command is still running.
        elif attempt.tool.startswith(("mcp__", "ReadMcpResource", "WebFetch")):
            named = re.findall(rf"{re.escape(str(workspace.outputs.parent))}/[\w+.-]+/[\w-]+\.\w+", original)
            files = [
                path for path in map(Path, named) if path.parent == workspace.outputs or path.parent.name == "+web"
            ]
        else:
            files = []
        for file in filter(Path.is_file, files):
            file.unlink(missing_ok=True)
            yield f"({file} has been removed, since a hook replaced this result.)"

    async def _refusal_of_carried_command(self, attempt: Attempt) -> Decision | None:
        """A task's `verify` is a `Bash` call by another name, so the hooks that guard `Bash` see it as one."""
        carried = next((each for each in attempt.accesses if isinstance(each, RunsCommand)), None)
        if attempt.tool == "Bash" or carried is None:
            return None
        as_bash = Attempt("Bash", [carried], {"command": carried.command}, attempt.id)
        verdict = await self._fire("PreToolUse", _Call(as_bash, self._calls[attempt.id].notes))
        if (wanted := (verdict.updated_input or {}).get("command", carried.command)) != carried.command:
            return Decision("deny", f"a hook wants this command instead: {wanted}")
        decision = _decision("PreToolUse", verdict, as_bash)
        return decision if decision and decision.behaviour != "allow" else None

    async def _report_effects(self, call: _Call) -> None:
        if (cwd := self._agent.toolbox.workspace.cwd) != call.started_in:
            verdict = await self._hooks.fire("CwdChanged", old_cwd=str(call.started_in), new_cwd=str(cwd))
            await self._take("CwdChanged", verdict, call)
        for path, how in changes_since(call.files).items():
            await self._take("FileChanged", await self._hooks.fire("FileChanged", file_path=str(path), event=how), call)

    async def _fire(self, event: HookEvent, call: _Call, **fields: Any) -> Verdict:
        attempt = call.attempt
        verdict = await self._hooks.fire(
            event,
            partial(fit_of, attempt=attempt, agent_paths=self._agent.toolbox.gate.permissions.agent_paths),
            tool_name=attempt.tool,
            tool_input=self._input(attempt),
            tool_use_id=attempt.id.rpartition("/")[2],
            **fields,
        )
        await self._take(event, verdict, call)
        return verdict

    async def _take(self, event: HookEvent, verdict: Verdict, call: _Call) -> None:
        call.notes += _notes(event, verdict, has_run=call.started_in is not None)
        if verdict.stop:
            await self._agent.stop_for_hook(verdict.stop)

    def _input(self, attempt: Attempt) -> dict[str, object]:
        """Scripts expect absolute paths, and a guard is better served by the real one than by a link's name."""
        given = {name: value for name, value in attempt.input.items() if value is not None}
        for key in ("file_path", "notebook_path", "path") if attempt.tool in (*READERS, *EDITORS) else ():
            if isinstance(path := given.get(key), str):
                given[key] = str(self._agent.toolbox.workspace.resolve(path))
        return given

    def _response(self, attempt: Attempt, text: str) -> dict[str, object]:
        if attempt.tool == "Bash":
            return {"stdout": text, "stderr": "", "interrupted": False}
        path = self._input(attempt).get("file_path")
        return {"text": text, "success": True} | ({"filePath": path} if path else {})


def _decision(event: HookEvent, verdict: Verdict, attempt: Attempt) -> Decision | None:
    if reason := verdict.refusal or verdict.stop:
        return Decision("deny", f"a {event} hook of the user's refused it. {reason}")
    if verdict.permission == "ask" and event == "PreToolUse":
        given = verdict.updated_input or attempt.input
        subject = str(given.get("command") or given.get("file_path") or given)
        reason = f"a {event} hook wants the user asked. {verdict.permission_reason}".strip()
        return Decision("ask", reason, subject, is_firm=True)
    return Decision("allow", f"a {event} hook allowed it.") if verdict.permission == "allow" else None


def _notes(event: HookEvent, verdict: Verdict, *, has_run: bool) -> Iterator[str]:
    for text in filter(None, (*verdict.context, verdict.refusal if has_run else None)):
        yield from_hook(event, text)


def _as_suggestion(rule: str) -> dict[str, object]:
    tool, _, rest = rule.partition("(")
    rules = [{"toolName": tool} | ({"ruleContent": rest.removesuffix(")")} if rest else {})]
    return {"type": "addRules", "rules": rules, "behavior": "allow", "destination": "session"}
