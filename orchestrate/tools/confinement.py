"""Running an agent's commands in its sandbox."""

import math
import os
import secrets
import shlex
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import trio

from orchestrate.concurrency import in_background
from orchestrate.policy.access import RunsCommand
from orchestrate.policy.sandbox import Layout, Sandbox
from orchestrate.processes.shell import Finished, excerpt, run_shell
from orchestrate.store.files import remove_tree
from orchestrate.tools.console_scripts import ScriptsCopy
from orchestrate.tools.git.bridge import GitAccess, open_bridge
from orchestrate.tools.unblocking import Clock, Questions, Unblocker

_EXAMINED_BYTES = 100_000


@dataclass(frozen=True)
class Confinement:
    sandbox: Sandbox
    layout: Callable[[], Awaitable[Layout]]
    covers: Callable[[RunsCommand], bool]
    """False for a command that the user has excluded. It blocks."""
    sandbox_for_packages: Callable[[RunsCommand], Awaitable[Sandbox | None]] | None = None
    """A package manager's command gets a sandbox to itself, so that nothing else shares its way to the registry."""
    could_reach_packages: Callable[[RunsCommand], bool] = lambda _: False
    """Whether a part of a command would get that sandbox in a call of its own. It blocks."""
    questions: Questions | None = None
    reruns: bool = False
    """Whether a failed command starts again once it is allowed more. An agent's may not be safe to repeat."""
    git: GitAccess | None = None
    """For an agent that works in the user's own checkout."""


@dataclass(frozen=True)
class Prepared:
    environment: Mapping[str, str]
    definitions: str
    """Shell code with the aliases and functions that the command names."""
    works_outside: bool
    """Whether it has those outside the sandbox too."""


class UsersShell(Protocol):
    """What the user's start-up files set up."""

    async def capture(self) -> None:
        """Run them, unless that has been done."""

    async def prepare(self, command: RunsCommand, environment: Mapping[str, str]) -> Prepared: ...


async def run_command(
    confinement: Confinement | None,
    command: str,
    *,
    cwd: Path,
    environment: Mapping[str, str],
    output: Path,
    seconds: float,
    preamble: str = "",
    call_id: str = "",
    shell: UsersShell | None = None,
) -> Finished:
    """`run_shell`, in the sandbox if there is one. If that cannot be set up, the command does not run at all.

    `preamble` is shell code of our own, which has no say in whether the command is excluded.
    """
    access = RunsCommand(command, cwd)
    prepared = await shell.prepare(access, environment) if shell else Prepared(environment, "", works_outside=False)
    with _loading(prepared.definitions, output) as loading:
        script = preamble + (loading if prepared.works_outside else "") + command
        outside = partial(run_shell, script, cwd=cwd, environment=prepared.environment, output=output, seconds=seconds)
        return await _run(
            confinement, access, outside, preamble + loading, prepared.environment, output, seconds, call_id
        )


@contextmanager
def _loading(definitions: str, output: Path) -> Iterator[str]:
    """From a file, since nvm's are too long for an argument. Beside `output`, commands can read it and not write."""
    if not definitions:
        yield ""
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    (file := output.with_suffix(".sh")).write_bytes(os.fsencode(definitions))
    try:
        yield f". {shlex.quote(str(file))}\n"  # An alias takes effect on the next line.
    finally:
        file.unlink(missing_ok=True)


async def _run(
    confinement: Confinement | None,
    access: RunsCommand,
    outside: Callable[[], Awaitable[Finished]],
    preamble: str,
    environment: Mapping[str, str],
    output: Path,
    seconds: float,
    call_id: str,
) -> Finished:
    if not confinement or not await trio.to_thread.run_sync(confinement.covers, access):
        return await outside()
    questions, is_due_again = confinement.questions, False
    try:
        while True:
            if questions and any(block.kind == "docker" for block in await questions.granted(access)):
                is_due_again = False
                return await outside()
            own = await confinement.sandbox_for_packages(access) if confinement.sandbox_for_packages else None
            async with own.running() if own else nullcontext():
                chosen = replace(confinement, sandbox=own or confinement.sandbox)
                finished, is_due_again = await _run_inside(
                    chosen, access, preamble, environment, output, Clock(seconds), call_id, is_install=bool(own)
                )
            if not (is_due_again and confinement.reruns and finished.exit_code != 0):
                return finished
    finally:
        if questions and not is_due_again:
            questions.once.pop(access.command, None)


async def _run_inside(
    confinement: Confinement,
    access: RunsCommand,
    preamble: str,
    environment: Mapping[str, str],
    output: Path,
    clock: Clock,
    call_id: str,
    *,
    is_install: bool,
) -> tuple[Finished, bool]:
    """Also whether the user has since allowed something that the command lacked."""
    sandbox, command, questions = confinement.sandbox, access.command, confinement.questions
    openings = sandbox.openings(layout := await confinement.layout())
    must_split = not is_install and await trio.to_thread.run_sync(confinement.could_reach_packages, access)
    unblocker = questions and Unblocker(questions, access, openings, clock, asks_for_network=not must_split)
    granted, ask_host = (await unblocker.granted(), unblocker.may_reach) if unblocker else ([], None)
    finished = Finished(None, output)
    async with AsyncExitStack() as stack:
        bridge = None
        if confinement.git and questions:
            opening = open_bridge(confinement.git, access, call_id, output.parent, questions, clock)
            bridge = await stack.enter_async_context(opening)
        if bridge:
            layout, preamble = bridge.widened(layout), preamble + bridge.preamble
        inside = await stack.enter_async_context(sandbox.enclose(layout, access.cwd, environment, granted, ask_host))
        prefix, scripts = inside.prefix, None
        if is_install:
            copy = output.with_name(f"scripts-{secrets.token_hex(8)}")
            stack.callback(remove_tree, copy, within=output.parent.resolve())
            if scripts := await trio.to_thread.run_sync(ScriptsCopy.make, inside.explainer.view, openings, copy):
                prefix = inside.prefix_with_mounts(read_only={}, writable={scripts.real: copy})
        async with in_background(*([partial(bridge.serve, inside)] if bridge else [])):
            with clock.start():
                finished = await run_shell(
                    preamble + command,
                    cwd=inside.directory,
                    environment=inside.environment,
                    output=output,
                    seconds=math.inf,
                    prefix=prefix,
                )
        left_out = await trio.to_thread.run_sync(scripts.carry_over) if scripts else ""
    text, failed = excerpt(output, _EXAMINED_BYTES, name_file=False), finished.exit_code != 0
    note = left_out + await trio.to_thread.run_sync(
        partial(inside.explainer.explain, command, text, failed=failed, must_split=must_split)
    )
    if not unblocker:
        return replace(finished, note=note), False
    find = partial(inside.explainer.blocks, command, text, openings, failed=failed)
    await unblocker.finish(await trio.to_thread.run_sync(find) if failed or not confinement.reruns else [])
    is_due_again = bool(unblocker.allowed_late)
    return replace(finished, note=("" if is_due_again else note) + unblocker.notes()), is_due_again
