"""Fills the templates. Every value is escaped, and has its control characters spelt out."""

import re
import time
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from rich.cells import cell_len, set_cell_size

from orchestrate import __version__
from orchestrate.analysis.facts import RunAnalysis
from orchestrate.budget.ledger import Total
from orchestrate.cli.output.reports import unconfirmed_notes
from orchestrate.cli.output.terminal import duration, money
from orchestrate.cli.report.chart import chart_of
from orchestrate.cli.report.graph import lay_out
from orchestrate.models.messages import Usage
from orchestrate.text import listing, one_line, plural, printable

_KINDS = {"model": "Model", "tool": "Tools", "check": "Checks", "upkeep": "Git and upkeep", "waiting": "Waiting"}
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_LONGEST_LINE = 500


class DiffLine(NamedTuple):
    style: str
    number: int | None
    text: str


def render(facts: RunAnalysis) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "by_cost": _by_cost,
        "cached": _cached,
        "date": _date,
        "diff_lines": _diff_lines,
        "fit": _fit,
        "listing": listing,
        "money": lambda dollars: "unknown" if dollars is None else money(dollars),
        "one_line": one_line,
        "plural": plural,
        "seconds": _seconds,
        "share": lambda seconds: round(100 * seconds / (facts.length or 1), 3),
        "tokens": _tokens,
    }
    templates.globals |= {
        "run": facts,
        "record": facts.record,
        "kinds": _KINDS,
        # A task's id may be any text, so links use its place.
        "anchors": {story.task.id: f"task-{number}" for number, story in enumerate(facts.tasks, 1)},
    }
    return templates.get_template("page.html").render(
        graph=lay_out(facts.tasks),
        chart=chart_of(facts),
        unconfirmed=[note.plain for note in unconfirmed_notes(facts.unconfirmed)],
        now=time.time(),
        version=__version__,
    )


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _seconds(seconds: float) -> str:
    return f"{round(seconds, 2 if seconds < 1 else 1):g} s" if seconds < 10 else duration(seconds)


def _date(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().strftime("%Y-%m-%d %H:%M %Z")


def _tokens(count: int) -> str:
    if count < 10_000:
        return f"{count:,}"
    return f"{count / 1e3:.0f}k" if count < 999_500 else f"{count / 1e6:,.1f}M"


def _cached(usage: Usage) -> int:
    return round(100 * usage.cache_read_input_tokens / (usage.prompt_tokens or 1))


def _by_cost(totals: dict[str, Total]) -> list[tuple[str, Total]]:
    return sorted(totals.items(), key=lambda item: (item[1].cost_usd or 0, item[1].usage.prompt_tokens), reverse=True)


def _fit(text: str, cells: int) -> str:
    """For SVG, which does not cut text by itself."""
    line = printable(one_line(text, 2 * cells))
    return line if cell_len(line) <= cells else set_cell_size(line, cells - 1).rstrip() + "…"


def _diff_lines(hunks: str) -> Iterator[DiffLine]:
    """A removed line has its old number, and any other its new one."""
    old = new = 0
    for whole in hunks.split("\n"):
        line = whole.removesuffix("\r")
        if len(line) > _LONGEST_LINE:
            line = f"{line[:_LONGEST_LINE]} [… {len(line) - _LONGEST_LINE:,} more characters]"
        if start := _HUNK.match(line):
            old, new = int(start[1]), int(start[2])
        if style := {"+": "add", "-": "del", " ": "same"}.get(line[:1]):
            yield DiffLine(style, old if style == "del" else new, line)
            old, new = old + (style != "add"), new + (style != "del")
        else:
            yield DiffLine("hunk", None, line)
