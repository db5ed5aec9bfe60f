"""`orchestrate run`."""

import os
import re
import shlex
import sys
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import trio
import typer

from orchestrate.analysis.observer import Observer
from orchestrate.cli.arguments.flags import reports, takes_options, uses_store
from orchestrate.cli.arguments.leaving_flags import Detach, Notify, with_notify
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.foreground.attend import Attendant, Detaching
from orchestrate.cli.foreground.forge import ask_forge, open_pull_request, with_consent_to_push
from orchestrate.cli.output.reports import plan_report, run_report
from orchestrate.cli.output.terminal import Format, show, show_json
from orchestrate.config.options import Chosen
from orchestrate.errors import UsageError
from orchestrate.events import Event
from orchestrate.runtime.lifecycle.launch import Launch
from orchestrate.store.following import following
from orchestrate.tasks.backlogs.plan_file import read_piped_plan
from orchestrate.tasks.plan import Plan
from orchestrate.text import well_formed


@takes_options("run")
@uses_store
@reports
def run(
    goal: Annotated[
        str | None, typer.Argument(metavar="GOAL", help="What to build. A lead turns it into tasks.")
    ] = None,
    plan: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Tasks in JSON, YAML or TOML, a Markdown checklist, or a Beads or Task Master backlog. - is stdin.",
        ),
    ] = None,
    tag: Annotated[
        str | None, typer.Option(metavar="NAME", help="Task Master's tag to work on, if not master.")
    ] = None,
    issue: Annotated[
        list[int] | None,
        typer.Option(metavar="N", min=1, help="An issue on the forge to work on, with its dependencies. Repeatable."),
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Work on the open issues with this label. Repeatable.")
    ] = None,
    detach: Detach = False,
    notify: Notify = None,
    *,
    environment: Environment,
    options: Chosen,
    output: Format,
) -> None:
    """Give a goal or a plan to a team, and get back one verified branch.

    On a terminal, you see the lead's plan, and can have it changed, before any work starts.

    Examples:
      orchestrate run "Add CSV export" --verify "pytest -q"
      orchestrate run "Port to ESM" --setup "npm ci" --verify "npm test" -j 8
      orchestrate run --plan tasks.yaml --budget 10
      orchestrate run --plan specs/001-export/tasks.md --dry-run
      orchestrate run --label ready --pr
    """
    if plan and (issue or label):
        raise UsageError("The issues are the plan, so give either --plan, or --issue and --label.")
    if goal and not plan and re.fullmatch(r"\S+\.(jsonl?|ya?ml|toml|md)", goal, re.IGNORECASE):
        raise UsageError(f"{goal} looks like a plan, not a goal. Try:\n  orchestrate run --plan {shlex.quote(goal)}")
    if detach and options.get("dry_run"):
        raise UsageError("--dry-run starts no work that could go on. Leave out --detach.")
    source: Path | Plan | None = plan
    if plan == Path("-"):
        source, tag = _plan_from_stdin(tag), None
    attendant = prepare_to_leave(environment, output, detach=detach, notify=notify)

    async def main() -> int:
        issues = await ask_forge(attendant, issue or [], label or [], will_push=bool(options.get("pr")))
        chosen = await with_consent_to_push(Path.cwd(), options)
        async with attendant.launcher.swarm(goal and well_formed(goal), issues or source, chosen, tag) as launch:
            return await attend_swarm(attendant, launch, output)

    raise typer.Exit(trio.run(main))


def prepare_to_leave(environment: Environment, output: Format, *, detach: bool, notify: list[str] | None) -> Attendant:
    """This may fork, so it comes before any thread."""
    detaching = Detaching.prepare(output, is_wanted=detach)
    return Attendant(Path.cwd(), with_notify(environment, notify), detaching=detaching)


def _plan_from_stdin(tag: str | None) -> Plan:
    """Questions are then answered at the terminal, if there is one."""
    if sys.stdin.isatty():
        show("Type the plan, and end it with Ctrl-D.", stderr=True)
    plan = read_piped_plan(sys.stdin.buffer, tag)
    with suppress(OSError):  # By its own name, since macOS cannot wait for /dev/tty.
        terminal = os.open(os.ttyname(sys.stderr.fileno()), os.O_RDWR | os.O_NOCTTY)
        os.dup2(terminal, sys.stdin.fileno())
        os.close(terminal)
    return plan


async def attend_swarm(attendant: Attendant, launch: Launch, output: Format) -> int:
    async def stream(event: Event) -> None:
        show_json(event)

    store = launch.store
    earlier = store.earlier_events
    async with following(store.events, stream, earlier) if output is Format.STREAM_JSON else nullcontext():
        deliver = partial(open_pull_request, attendant, store)
        code = await attendant.see_through(launch, with_view=output is not Format.STREAM_JSON, deliver=deliver)
    is_dry_run = (await store.record.read()).options.dry_run
    result = await (attendant.plan_of(store) if is_dry_run else Observer(store).run_result())
    if output is not Format.TEXT:
        show_json(result)
    else:
        show(*(plan_report(result) if is_dry_run and code == 0 else run_report(result)))
    return code
