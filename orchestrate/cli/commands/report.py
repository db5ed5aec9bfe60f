"""`orchestrate report`: a run as one HTML file."""

from pathlib import Path
from typing import Annotated

import trio
import typer

from orchestrate.analysis.facts import RunAnalysis, analyse_run
from orchestrate.cli.arguments.flags import RunArgument, reports, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.observe import find_run
from orchestrate.cli.output.terminal import Format, show, show_json
from orchestrate.errors import UsageError
from orchestrate.text import well_formed


@uses_store
@reports
def report(
    run: RunArgument = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", metavar="FILE", help="Where to write it.", show_default="reports/RUN.html, beside runs/"),
    ] = None,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Write a run as one HTML file, and print its path.

    It has the task graph, a timeline with the critical path, the costs, and each task's diff, attempts and checks.

    Examples:
      orchestrate report
      orchestrate report 3f2a --out run.html
    """
    from orchestrate.cli.report.page import render

    async def main() -> RunAnalysis:
        return await analyse_run(await find_run(environment, run), Path.cwd())

    facts = trio.run(main)
    path = _write(render(facts), out, facts.folder)
    if output is Format.TEXT:
        show(str(path))
        return
    legs = [
        {"agent": leg.lane, "tasks": leg.tasks, "start_ms": round(leg.start * 1000), "end_ms": round(leg.end * 1000)}
        for leg in facts.path
    ]
    show_json({"run_id": facts.record.id, "path": well_formed(str(path)), "critical_path": legs})


def _write(page: str, out: Path | None, run_folder: Path) -> Path:
    runs, name = run_folder.parent, f"{run_folder.name}.html"
    path = out.absolute() if out else runs.parent / "reports" / name
    try:
        if path.is_dir():
            path /= name
        if path.resolve().is_relative_to(runs):
            raise UsageError(f"{path} is among the runs' own files. Give --out a file elsewhere.")
        if not out:
            runs.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # The run may be another machine's.
            path.parent.mkdir(mode=0o700, exist_ok=True)
            (path.parent / ".gitignore").write_text("*\n")  # Some people's home folder is a repository.
        path.touch(mode=0o600)  # It holds the transcripts.
        path.write_text(page, "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Give --out a file that you can write.") from error
    return path
