"""Running an agent's commands in its sandbox."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import trio

from orchestrate.policy.access import RunsCommand
from orchestrate.policy.sandbox import Layout, Sandbox
from orchestrate.processes.shell import Finished, excerpt, run_shell

_EXAMINED_BYTES = 100_000


@dataclass(frozen=True)
class Confinement:
    sandbox: Sandbox
    layout: Callable[[], Awaitable[Layout]]
    covers: Callable[[RunsCommand], bool]
    """False for a command that the user has excluded. It blocks."""
    sandbox_for_packages: Callable[[RunsCommand], Awaitable[Sandbox | None]] | None = None
    """A package manager's command gets a sandbox to itself, so that nothing else shares its way to the registry."""


async def run_command(
    confinement: Confinement | None,
    command: str,
    *,
    cwd: Path,
    environment: Mapping[str, str],
    output: Path,
    seconds: float,
    preamble: str = "",
) -> Finished:
    """`run_shell`, in the sandbox if there is one. If that cannot be set up, the command does not run at all.

    `preamble` is shell code of our own, which has no say in whether the command is excluded.
    """
    script = preamble + command
    if not confinement or not await trio.to_thread.run_sync(confinement.covers, RunsCommand(command, cwd)):
        return await run_shell(script, cwd=cwd, environment=environment, output=output, seconds=seconds)
    own = (
        await confinement.sandbox_for_packages(RunsCommand(command, cwd)) if confinement.sandbox_for_packages else None
    )
    async with (
        own.running() if own else nullcontext(),
        (own or confinement.sandbox).enclose(await confinement.layout(), cwd, environment) as inside,
    ):
        finished = await run_shell(
            script,
            cwd=inside.directory,
            environment=inside.environment,
            output=output,
            seconds=seconds,
            prefix=inside.prefix,
        )
    text, failed = excerpt(output, _EXAMINED_BYTES, name_file=False), finished.exit_code != 0
    note = await trio.to_thread.run_sync(lambda: inside.explainer.explain(command, text, failed=failed))
    return replace(finished, note=note)
