"""The commands that start a run."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import trio
import typer

from orchestrate.agents.transcript import Record
from orchestrate.cli.attend import Attendant, following
from orchestrate.cli.flags import AGENT_FLAGS, ALL_FLAGS, reports, takes_options
from orchestrate.cli.reports import plan_report, run_report
from orchestrate.cli.terminal import Format, money, plain, show, show_json
from orchestrate.cli.transcripts import as_stream_line
from orchestrate.runtime.options import Options
from orchestrate.runtime.results import Observer, RunResult
from orchestrate.runtime.roster import MAIN
from orchestrate.text import decode_user_text, well_formed


@takes_options(*ALL_FLAGS)
@reports
def run(
    goal: Annotated[
        str | None, typer.Argument(metavar="GOAL", help="What to build. A lead turns it into tasks.")
    ] = None,
    plan: Annotated[Path | None, typer.Option(metavar="FILE", help="Tasks in JSON, YAML or TOML.")] = None,
    *,
    options: Options,
    output: Format,
) -> None:
    """Give a goal or a plan to a team, and get back one verified branch.

    Example: orchestrate run "Add CSV export" --verify "pytest -q"
    """

    async def main() -> int:
        code, result = await attend_swarm(Attendant(Path.cwd()), goal and well_formed(goal), plan, options, output)
        if output is not Format.TEXT:
            show_json(result)
        else:
            show(*(plan_report(result) if options.dry_run and code == 0 else run_report(result)))
        return code

    raise typer.Exit(trio.run(main))


async def attend_swarm(
    attendant: Attendant, goal: str | None, plan: Path | None, options: Options, output: Format
) -> tuple[int, RunResult]:
    async with attendant.launcher.swarm(goal, plan, options) as launch:
        async with following(launch.store.events, show_json) if output is Format.STREAM_JSON else nullcontext():
            code = await attendant.see_through(launch)
        return code, await Observer(launch.store).run_result()


@takes_options(*AGENT_FLAGS)
@reports
def exec_(
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to do, or - to read it from stdin.")],
    *,
    options: Options,
    output: Format,
) -> None:
    """Run one agent, headless, in this directory.

    Example: orchestrate exec "Fix the typo in README.md" --permission-mode acceptEdits
    """
    text = decode_user_text(sys.stdin.buffer.read(), "The prompt") if prompt == "-" else well_formed(prompt)

    async def main() -> int:
        attendant = Attendant(Path.cwd())
        async with attendant.launcher.solo(text, options) as launch:
            record = await launch.store.record.read()

            def stream(entry: Record) -> None:
                if line := as_stream_line(record, entry):
                    show_json(line)

            async with (
                following(launch.store.transcript(MAIN), stream) if output is Format.STREAM_JSON else nullcontext()
            ):
                code = await attendant.see_through(launch)
            result = await Observer(launch.store).exec_result()
        if output is not Format.TEXT:
            show_json(result)
        else:
            show(*filter(None, [result.result]))
            show(*(plain(error, "red") for error in result.errors), stderr=True)
            show(plain(f"Run {result.run_id} · {money(result.total_cost_usd)}", "dim"), stderr=True)
        return code

    raise typer.Exit(trio.run(main))
