"""How a tool call looks: one line for the call, and under it the little of its result that is worth reading."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from orchestrate.cli.chat.page import Hanging
from orchestrate.cli.output.diffs import diff_lines
from orchestrate.cli.output.terminal import plain
from orchestrate.events import ToolFinished
from orchestrate.text import one_line, plural

OUTPUT_LINES = 5
_DIFF_LINES = 40
_COUNTED = ("Read", "Glob", "Grep")
_SAID_IN_A_SENTENCE = ("Agent", "SendMessage", "TeamCreate")
"""The rest of their results is advice for the model."""
_IN_OUR_WORDS = {"EnterPlanMode": "Nothing changes until you approve a plan.", "ExitPlanMode": "Plan mode is over."}
_TODO_LOOKS = {"[x]": ("✔", "dim strike"), "[>]": ("▸", "bold"), "[ ]": ("○", "")}


def clipped(text: str, style: str = "") -> Text:
    line = plain(text.expandtabs(4), style)
    line.no_wrap, line.overflow = True, "ellipsis"
    return line


def heading(tool: str, summary: str, directory: Path, style: str, mark: str = "●") -> Hanging:
    said = "" if tool == "ExitPlanMode" else one_line(summary.removeprefix(f"{directory}/"), 300)
    line = clipped(f"{tool} {said}")
    line.stylize("bold", 0, len(tool))
    return Hanging(f"{mark} ", line, style)


def below(lines: Sequence[RenderableType]) -> Hanging:
    return Hanging("  └ ", Group(*lines), "dim")


def output_lines(lines: Sequence[str], style: str = "dim") -> list[Text]:
    return [clipped(line, style) for line in lines]


def outcome(done: ToolFinished) -> list[Text]:
    lines = done.excerpt.rstrip().split("\n") if done.excerpt.strip() else []
    if done.diff and not done.is_error:
        return list(_change(done))
    if done.tool == "TodoWrite" and not done.is_error:
        rest = [plain("… and more (/tasks)", "dim")] if done.lines > len(lines) else []
        return [*todo_lines(done.excerpt), *rest]
    if done.tool == "Read" and lines and lines[-1].startswith(("[Image, ", "[PDF, ")):
        return output_lines(lines[-1:])
    if done.tool in _COUNTED and not done.is_error and (done.lines > 1 or done.tool == "Read"):
        return [plain(plural(done.lines, "line"), "dim")]
    if done.tool in _IN_OUR_WORDS and not done.is_error:
        return output_lines([_IN_OUR_WORDS[done.tool]])
    if done.tool in _SAID_IN_A_SENTENCE and not done.is_error:
        return output_lines([re.split(r"(?<=\.) ", line)[0].replace("The user ", "You ", 1) for line in lines[:1]])
    if done.tool == "AskUserQuestion" and not done.is_error:
        return [plain(re.sub("^The user answers", "You answered", line), "dim") for line in lines if line]
    is_command = done.tool == "Bash"
    shown = lines[-OUTPUT_LINES:] if is_command else lines[: OUTPUT_LINES if done.is_error else 2]
    drawn = [plain(line, "red") for line in shown] if done.is_error else output_lines(shown)
    hidden = done.lines - len(shown)
    more = [plain(f"… {plural(hidden, 'more line')} (Ctrl-O)", "dim")] if hidden > 0 and shown else []
    return [*more, *drawn] if is_command else [*drawn, *more]


def denial(reason: str) -> Text:
    """Without the advice to the model that may follow it."""
    why = re.sub(r"\nThat makes \d+ denials in a row.*", "", reason).replace("the user said", "you said", 1)
    return plain(f"Denied: {why}", "yellow")


def todo_lines(listed: str) -> list[Text]:
    looks = ((_TODO_LOOKS.get(line[:3]), line) for line in listed.split("\n"))
    return [Text.assemble(f"{look[0]} ", plain(line[4:], look[1])) if look else plain(line) for look, line in looks]


def _change(done: ToolFinished) -> Iterator[Text]:
    yield Text.assemble((f"+{done.added:,}", "green"), " ", (f"-{done.removed:,}", "red"))
    lines = diff_lines(done.diff)
    yield from lines[:_DIFF_LINES]
    if len(lines) > _DIFF_LINES:
        yield plain("… and more", "dim")
