import math
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from orchestrate.policy.access import RunsCommand
from orchestrate.policy.commands import analyse
from orchestrate.processes.shell import Finished, excerpt
from orchestrate.store.files import open_real
from orchestrate.text import packaged_text
from orchestrate.tools.confinement import run_command
from orchestrate.tools.contract import Arguments, Call, Tool, ToolError
from orchestrate.tools.workspace import Workspace

MAX_OUTPUT_BYTES = 30_000
_MAX_PATH_BYTES = 4097
_ABOUT_TIMEOUT = "In milliseconds. By default 2 minutes, or 10 minutes in the background (no limit in a chat)"

# For these, exit code 1 is an answer ("no match", "they differ"). After `&&` it could be an earlier command's failure.
_ANSWERS_WITH_ONE = re.compile(r"\s*([ef]?grep|rg|diff|cmp|test|\[\[?|git (grep|diff))\s")


class BashArguments(Arguments):
    command: Annotated[str, Meta(min_length=1)]
    timeout: Annotated[int, Meta(gt=0, le=600_000, description=_ABOUT_TIMEOUT)] | None = None
    description: Annotated[str, Meta(description="What the command is for, in a few words")] = ""
    run_in_background: bool = False


async def run_bash(arguments: BashArguments, call: Call) -> str:
    if "\0" in arguments.command:
        raise ToolError("A command cannot hold a NUL character. Write it as an escape, such as printf '\\0'.")
    workspace = call.workspace
    if not workspace.cwd.is_dir():
        workspace.cwd = workspace.root
    output = workspace.output_of(call.id)
    command = workspace.corrected(arguments.command)
    seconds = (arguments.timeout or (600_000 if arguments.run_in_background else 120_000)) / 1000
    run = partial(
        run_command,
        workspace.confinement,
        command,
        cwd=workspace.cwd,
        environment=workspace.environment,
        output=output,
        seconds=seconds,
        call_id=call.id,
        shell=workspace.shell,
        preamble=(preamble := workspace.preamble()),
    )
    if arguments.run_in_background:
        if not workspace.background:
            raise ToolError("Commands cannot run in the background here.")
        if workspace.background.takes_over and not arguments.timeout:  # Someone is there to stop a server.
            run = partial(run, seconds=math.inf)
        started = await workspace.background.start(call.id, command, output, run)
        return f"Started {started} in the background. One notice follows when it ends.\nOutput file: {output}"
    last_directory = Path(workspace.environment.get("TMPDIR", workspace.outputs), f".{output.stem}.cwd")
    remember_directory = shlex.quote(f"pwd -P 2>/dev/null >| {shlex.quote(str(last_directory))}")
    run = partial(run, preamble=f"{preamble}trap {remember_directory} EXIT; ")
    if workspace.background and workspace.background.takes_over:
        finished = await workspace.background.attend(call.id, command, output, partial(run, seconds=math.inf), seconds)
    else:
        finished = await run()
    if isinstance(finished, str):
        return (
            f"It reached its timeout or the user moved it, and runs on in the background as {finished}. "
            f"One notice follows when it ends.\nOutput file: {output}"
        )
    text = excerpt(output, MAX_OUTPUT_BYTES).rstrip() + finished.note + _follow_directory(workspace, last_directory)
    if output.stat().st_size <= MAX_OUTPUT_BYTES:
        output.unlink()
    workspace.note_command(arguments.command, text)
    return _judged(arguments.command, finished, text, seconds)


def _judged(command: str, finished: Finished, text: str, seconds: float) -> str:
    if finished.exit_code is None:
        raise ToolError(f"{text}\nTimed out after {seconds:g} s, and was killed.".lstrip())
    if finished.exit_code == 0:
        return text or "(no output)"
    text = f"{text}\nExit code {finished.exit_code}".lstrip()
    if finished.exit_code == 1 and _is_an_answer(command):
        return text
    raise ToolError(text)


def _is_an_answer(command: str) -> bool:
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", "''", command.strip())
    last = re.split(r"[|;\n]", unquoted)[-1]
    return "&&" not in unquoted and bool(_ANSWERS_WITH_ONE.match(last))


def _follow_directory(workspace: Workspace, record: Path) -> str:
    """Carry `cd` over to the next call. Returns a note if it cannot be. The command can put anything at `record`."""
    try:
        with open(record, "rb", opener=open_real) as file:
            written = (file.read(_MAX_PATH_BYTES) or b"").removesuffix(b"\n")
        directory = Path(os.path.realpath(os.fsdecode(written), strict=True)) if written.startswith(b"/") else None
    except (OSError, ValueError):
        directory = None
    with suppress(OSError):
        record.unlink()
    if directory is None:
        return ""
    if directory.is_relative_to(workspace.root):
        workspace.cwd = directory
        return ""
    return f"\n(The working directory stays {workspace.cwd}.)"


def _only_reads(given: Mapping[str, object], workspace: Workspace) -> bool:
    """`cd` changes no file, but it does change what the next call reads."""
    command = given.get("command")
    if (
        not isinstance(command, str)
        or given.get("run_in_background")
        or re.search(r"\b(cd|pushd|popd|sleep)\b", command)
    ):
        return False
    return analyse(command, workspace.cwd, Path(workspace.environment.get("HOME", "/"))).read_only


BASH = Tool(
    name="Bash",
    description=packaged_text(__package__, "bash.md"),
    arguments=BashArguments,
    run=run_bash,
    access=lambda arguments, workspace: [RunsCommand(workspace.corrected(arguments.command), workspace.cwd)],
    only_reads=_only_reads,
    changes_any_file=True,
    summary=lambda arguments: arguments.command + (f"  # {arguments.description}" if arguments.description else ""),
)
