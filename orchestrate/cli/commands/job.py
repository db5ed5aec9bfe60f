"""`orchestrate exec`."""

import sys
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import trio
import typer

from orchestrate.agents.transcript import Began, Record, Settled
from orchestrate.analysis.mcp_status import latest_statuses
from orchestrate.analysis.observer import Observer
from orchestrate.analysis.results import ExecResult
from orchestrate.cli.arguments.flags import reports, takes_options, uses_store
from orchestrate.cli.arguments.parsing import LATEST
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.foreground.attend import Attendant
from orchestrate.cli.foreground.stream_input import StreamInput
from orchestrate.cli.output.questions import refusal_lines
from orchestrate.cli.output.reports import changed_check_notes, resume_command, unconfirmed_notes
from orchestrate.cli.output.terminal import Format, money, plain, show, show_json
from orchestrate.cli.output.transcripts import as_stream_line
from orchestrate.concurrency import in_background
from orchestrate.config.names import MAIN
from orchestrate.config.options import JOB_DEFAULTS, Chosen
from orchestrate.control.undo import count_changed_files
from orchestrate.errors import UsageError
from orchestrate.formats import load_data, parse_json
from orchestrate.runs.advice import with_store_flag
from orchestrate.runtime.lifecycle.launch import Launch
from orchestrate.store.following import following
from orchestrate.text import MB, decode_user_text, plural, well_formed


@takes_options("exec", **JOB_DEFAULTS)
@uses_store
@reports
def exec_(
    prompt: Annotated[
        str | None, typer.Argument(metavar="PROMPT", help="What to do, or - to read it from stdin.")
    ] = None,
    resume: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Go on with a job; alone, with the latest. With no prompt, read its mail."),
    ] = None,
    fork: Annotated[bool, typer.Option("--fork", help="Start a new job from that job's conversation.")] = False,
    json_schema: Annotated[
        str | None, typer.Option(metavar="SCHEMA", help="JSON or a file. The result will fit it.")
    ] = None,
    input_format: Annotated[
        Literal["text", "stream-json"], typer.Option(metavar="FORMAT", help="text or stream-json.")
    ] = "text",
    *,
    environment: Environment,
    options: Chosen,
    output: Format,
) -> None:
    """Run one agent, headless, in this directory. It exits when nothing runs and nothing is unread.

    Examples:
      orchestrate exec "Fix the typo in README.md" --permission-mode acceptEdits
      orchestrate exec --resume "Now add a test"
    """
    if input_format == "stream-json" and output is not Format.STREAM_JSON:
        raise UsageError("--input-format stream-json gives a result per message, so add --output-format stream-json.")
    if prompt == "-" and input_format == "text":
        prompt = decode_user_text(sys.stdin.buffer.read(), "The prompt")
    text = well_formed(prompt) if prompt and prompt != "-" else None
    chosen = {**options, "json_schema": read_schema(json_schema)} if json_schema is not None else options

    async def main() -> int:
        attendant = Attendant(Path.cwd(), environment)
        lines = StreamInput() if input_format == "stream-json" else None
        closed = lines.closed if lines else None
        earlier = None if resume == LATEST else resume
        if fork:
            job = attendant.launcher.forked_job(
                earlier, text or (await lines.first_prompt() if lines else None), chosen, closed
            )
        elif resume is not None:
            job = attendant.launcher.resumed_job(earlier, text, chosen, closed)
        else:
            job = attendant.launcher.job(text or (await lines.first_prompt() if lines else None), chosen, closed)
        async with job as launch:
            return await attend_job(attendant, launch, output, lines)

    raise typer.Exit(trio.run(main))


async def attend_job(attendant: Attendant, launch: Launch, output: Format, lines: StreamInput | None = None) -> int:
    store, observer = launch.store, Observer(launch.store)
    record = await store.record.read()
    result_is_last_line = False

    async def stream(entry: Record) -> None:
        nonlocal result_is_last_line
        servers = await latest_statuses(store) if isinstance(entry, Began) else []
        line = await observer.exec_result() if isinstance(entry, Settled) else as_stream_line(record, entry, servers)
        if line:
            show_json(line)
            result_is_last_line = isinstance(entry, Settled)

    async with AsyncExitStack() as stack:
        if output is Format.STREAM_JSON:
            earlier, cursor = await store.transcript(MAIN).read()
            for opening in earlier[:1]:
                await stream(opening)
            await stack.enter_async_context(following(store.transcript(MAIN), stream, cursor))
        if lines:
            await stack.enter_async_context(in_background(partial(lines.forward, store)))
        code = await attendant.see_through(launch)
    result = await observer.exec_result()
    if output is Format.TEXT:
        changed = await count_changed_files(store.journal)
        _show_result(result, changed, has_schema=record.options.json_schema is not None, is_stopped=code not in (0, 1))
    elif code or not result_is_last_line:
        show_json(result)
    return code


def _show_result(result: ExecResult, changed_files: int, *, has_schema: bool, is_stopped: bool) -> None:
    if has_schema and not result.is_error:
        show_json(result.structured_output)
    elif result.result:
        show(result.result)
    notes = [plain(error, "red") for error in result.errors]
    notes += changed_check_notes(result.changed_checks)
    notes += refusal_lines(result.sandbox_refusals)
    notes += unconfirmed_notes(result.unconfirmed)
    if is_stopped and result.run_id:
        notes.append(plain(f"To go on: {resume_command(result.run_id, result.terminal_reason, result.budget_usd)}"))
    if result.branch:
        merge = with_store_flag(f"orchestrate apply {result.run_id}")
        notes.append(plain(f"What landed is on {result.branch}. To merge it: {merge}"))
    notes += [plain(f"Unmerged work of {name} is on {branch}", "yellow") for name, branch in result.unmerged.items()]
    if changed_files:
        undo = with_store_flag(f"orchestrate undo {result.run_id}")
        notes.append(plain(f"It has changed {plural(changed_files, 'file')}. To take that back: {undo}"))
    show(*notes, plain(f"Run {result.run_id} · {money(result.total_cost_usd)}", "dim"), stderr=True)


def read_schema(given: str) -> dict[str, Any]:
    is_inline = given.lstrip().startswith(("{", "["))
    schema = parse_json(well_formed(given), "--json-schema") if is_inline else load_data(Path(given), max_bytes=MB)
    if not isinstance(schema, dict):
        raise UsageError('--json-schema must be an object, such as {"type": "object", "properties": {…}}.')
    return schema
