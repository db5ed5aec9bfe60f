"""The ways to run a hook. Each gives a verdict, or raises HookError."""

import inspect
import json
import os
import re
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import msgspec
import trio

from orchestrate.concurrency import in_background
from orchestrate.errors import OrchestrateError
from orchestrate.policy.hooks.events import EVENTS
from orchestrate.policy.hooks.hook import Command, Function, Hook, Http, McpTool, Prompt
from orchestrate.policy.hooks.scripts import filled_in
from orchestrate.policy.hooks.verdict import SILENCE, HookError, Verdict, clipped, read_output, refusing
from orchestrate.processes.shell import run_shell
from orchestrate.store import fifos
from orchestrate.store.files import make_private_folder
from orchestrate.text import MB, one_line, packaged_text

_BLOCKING_EXIT_CODE = 2
_JUDGE_PROMPT = packaged_text(__package__, "judge.md")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_FIELD = re.compile(r"\$\{([\w.]+)\}")
_ANSWER_START = re.compile(r'\{\s*"(ok|reason)"')

HookFunction = Callable[[dict[str, Any]], object]
MAX_OUTPUT_BYTES = 8 * MB
_MAX_ERROR_BYTES = MB


class AskModel(Protocol):
    """A metered way to the model. Returns its last words, or raises OrchestrateError."""

    async def __call__(
        self, system: str, question: str, /, *, model: str | None, with_tools: bool, timer: trio.CancelScope
    ) -> str: ...


async def _no_server(server: str, _tool: str, _arguments: dict[str, Any]) -> str:
    raise OrchestrateError(f"No MCP server {server!r} is running here.")


@dataclass(frozen=True)
class HookContext:
    """What handlers are run with."""

    project: Path
    """The user's own directory, and never a worktree: commands start here, and find their scripts from here."""
    environment: Mapping[str, str]
    """It holds no API key, and nothing that points into a worktree."""
    folder: Path
    """For the input and output of commands."""
    consult: AskModel
    functions: Sequence[HookFunction] = ()
    call_tool: Callable[[str, str, dict[str, Any]], Awaitable[str]] = _no_server
    """Takes an MCP server, one of its tools and the input. Raises OrchestrateError."""
    env_file: Path | None = None
    """Where hooks that run at the start write exports for later commands."""


async def run_handler(hook: Hook, given: Mapping[str, Any], means: HookContext, timer: trio.CancelScope) -> Verdict:
    match hook.handler:
        case Command() as command:
            return await _run_command(hook, command, given, means)
        case Http() as http:
            return _read_text(hook, await _post(http, _encode(given), means.environment))
        case Prompt() as prompt:
            return await _ask_model(hook, prompt, given, means.consult, timer)
        case McpTool() as tool:
            return _read_text(hook, await _call_tool(tool, given, means))
        case Function() as function:
            return await _call(hook, function, given, means.functions)


async def _run_command(hook: Hook, command: Command, given: Mapping[str, Any], means: HookContext) -> Verdict:
    script = command.command
    if command.args is not None:
        script = f"exec {shlex.join(filled_in(word, command, means.project) for word in (script, *command.args))}"
    places = {"CLAUDE_PROJECT_DIR": str(means.project), "ORCHESTRATE_AGENT_DIR": str(given["cwd"])}
    places |= command.variables
    if means.env_file and hook.event in ("SessionStart", "Setup"):
        make_private_folder(means.env_file.parent)
        means.env_file.touch()
        places["CLAUDE_ENV_FILE"] = str(means.env_file)
    try:
        exited = await _run_process(
            script, _encode(given), cwd=means.project, environment={**means.environment, **places}, folder=means.folder
        )
    except OSError as error:
        raise HookError(f"could not be started: {error}") from error
    if exited.code == 0:
        return _read_text(hook, exited.stdout)
    complaint, said = exited.stderr.decode(errors="replace"), SILENCE
    with suppress(HookError):
        said = _read_text(hook, exited.stdout, plain_counts=False)
    if exited.code == _BLOCKING_EXIT_CODE and hook.event != "PermissionRequest":
        return refusing(hook.event, said.refusal or complaint, said)
    if said.refusal or (said != SILENCE and not hook.fails_closed):
        return said
    raise HookError(f"exited with {exited.code}. {one_line(complaint, 500)}".strip())


async def _post(http: Http, body: bytes, environment: Mapping[str, str]) -> bytes:
    import httpx2  # Slow to import, and few runs need it before the model does.

    from orchestrate.network.transport import ProxyingTransport

    def fill_in(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return environment.get(name, "") if name in http.variables else ""

    headers = {name: _VARIABLE.sub(fill_in, value).strip() for name, value in http.headers}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise HookError("has a header that is not one line of ASCII.")  # The value may be a secret.
    answer = bytearray()
    try:
        async with (
            httpx2.AsyncClient(
                headers={"content-type": "application/json"}, timeout=None, transport=ProxyingTransport()
            ) as client,
            client.stream("POST", http.url, content=body, headers=headers) as response,
        ):
            with trio.CancelScope() as enough:  # Leaving the loop would abandon a stream that cannot be closed.
                async for chunk in response.aiter_bytes():
                    answer += chunk[: MAX_OUTPUT_BYTES + 1 - len(answer)]
                    if len(answer) > MAX_OUTPUT_BYTES:
                        enough.cancel()
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise HookError(f"got no answer: {error or type(error).__name__}") from error
    if not response.is_success:
        raise HookError(f"got the status {response.status_code}.")
    return bytes(answer)


async def _call_tool(tool: McpTool, given: Mapping[str, Any], means: HookContext) -> bytes:
    arguments = _with_fields(json.loads(tool.input), json.loads(_encode(given)))
    try:
        return (await means.call_tool(tool.server, tool.tool, arguments)).encode(errors="replace")
    except OrchestrateError as error:
        raise HookError(f"got no answer. {one_line(str(error), 500)}") from error


def _with_fields(value: Any, given: Mapping[str, Any]) -> Any:
    """`${tool_input.file_path}` stands for that part of the hook's input. Alone in a string, it keeps its type."""

    def field(match: re.Match[str]) -> Any:
        found: Any = given
        for step in match[1].split("."):
            found = found.get(step, "") if isinstance(found, dict) else ""
        return found

    if isinstance(value, dict):
        return {name: _with_fields(each, given) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_fields(each, given) for each in value]
    if not isinstance(value, str):
        return value
    if whole := _FIELD.fullmatch(value):
        return field(whole)
    return _FIELD.sub(lambda match: found if isinstance(found := field(match), str) else json.dumps(found), value)


async def _ask_model(
    hook: Hook, prompt: Prompt, given: Mapping[str, Any], consult: AskModel, timer: trio.CancelScope
) -> Verdict:
    """A model can object. It cannot grant a permission, since the agent's words are part of what it reads."""
    text = prompt.prompt if "$ARGUMENTS" in prompt.prompt else f"{prompt.prompt}\n\n$ARGUMENTS"
    question = text.replace("$ARGUMENTS", _encode(given).decode().strip())
    try:
        words = await consult(_JUDGE_PROMPT, question, model=prompt.model, with_tools=prompt.investigates, timer=timer)
    except OrchestrateError as error:
        raise HookError(f"got no answer from the model. {error}") from error
    for start in reversed(list(_ANSWER_START.finditer(words))):
        with suppress(ValueError, RecursionError):
            answer, _ = json.JSONDecoder().raw_decode(words, start.start())
            if isinstance(answer.get("ok"), bool):
                return SILENCE if answer["ok"] else refusing(hook.event, str(answer.get("reason") or ""))
    raise HookError(f"got no yes or no from the model, which said: {one_line(words, 200)}")


async def _call(hook: Hook, handler: Function, given: Mapping[str, Any], functions: Sequence[HookFunction]) -> Verdict:
    call = partial(functions[handler.position], msgspec.json.decode(_encode(given)))  # A copy, which it may change.
    try:
        is_async = inspect.iscoroutinefunction(call.func)
        output = call() if is_async else await trio.to_thread.run_sync(call, abandon_on_cancel=True)
        output = msgspec.json.decode(msgspec.json.encode(await output if inspect.isawaitable(output) else output))
    except Exception as error:
        raise HookError(f"raised {type(error).__name__}: {one_line(str(error), 500)}") from error
    if not isinstance(output, dict | None):
        raise HookError(f"returned {one_line(repr(output))}. Return a dict or None.")
    return read_output(hook.event, output or {})


def _read_text(hook: Hook, output: bytes, *, plain_counts: bool = True) -> Verdict:
    text = output.decode("utf-8-sig", errors="replace").strip()
    if not text.startswith("{"):
        is_context = text and plain_counts and EVENTS[hook.event].prints_context
        return Verdict(context=(clipped(text),)) if is_context else SILENCE
    if len(output) > MAX_OUTPUT_BYTES:
        raise HookError(f"gave more than {MAX_OUTPUT_BYTES // MB} MB of output.")
    try:
        return read_output(hook.event, msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError) as error:
        raise HookError(f"gave output that is not one JSON object: {error}.") from error


def _encode(given: Mapping[str, Any]) -> bytes:
    """With a newline, for the shell's `read`. A path that is not UTF-8 loses its odd bytes."""
    return json.dumps(given, ensure_ascii=False).encode(errors="replace") + b"\n"


@dataclass(frozen=True)
class _Exited:
    code: int | None
    stdout: bytes
    """One byte longer than the limit, if it was cut."""
    stderr: bytes


async def _run_process(
    command: str, given: bytes, *, cwd: Path, environment: Mapping[str, str], folder: Path
) -> _Exited:
    """Gives a command its input on stdin, and keeps its two outputs apart and bounded.

    No agent may be able to write in `folder`. Cancellation ends every process that the command started.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as name:
        stdin, stdout, stderr = (Path(name, each) for each in ("stdin", "stdout", "stderr"))
        stdin.write_bytes(given)
        script = f"exec <{shlex.quote(str(stdin))} 2>{shlex.quote(str(stderr))}\n{command}"
        errors = _Drain(stderr)
        try:
            async with in_background(errors.keep_empty):
                finished = await run_shell(script, cwd=cwd, environment=environment, output=stdout, seconds=inf)
            errors.take()
        finally:
            errors.close()
        with stdout.open("rb") as file:
            return _Exited(finished.exit_code, file.read(MAX_OUTPUT_BYTES + 1), bytes(errors.kept))


class _Drain:
    """A named pipe, of whose contents only the start is kept."""

    def __init__(self, path: Path) -> None:
        os.mkfifo(path)
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # As a writer too, so that it never reads as ended.
        self.kept = bytearray()

    async def keep_empty(self) -> None:
        while True:
            await fifos.wait_for_data(self._descriptor)
            self.take()

    def take(self) -> None:
        with suppress(BlockingIOError):
            self.kept += os.read(self._descriptor, _MAX_ERROR_BYTES)[: _MAX_ERROR_BYTES - len(self.kept)]

    def close(self) -> None:
        os.close(self._descriptor)
