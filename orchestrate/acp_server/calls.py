"""How tool calls, diffs and plain text look in the protocol. Editors read all text as Markdown."""

import re
from pathlib import Path
from typing import Any

from orchestrate.acp import schema
from orchestrate.text import one_line, plural, without_colours

_KINDS = {
    "Read": "read",
    **dict.fromkeys(("Edit", "Write", "NotebookEdit"), "edit"),
    **dict.fromkeys(("Glob", "Grep"), "search"),
    "Bash": "execute",
    **dict.fromkeys(("WebFetch", "WebSearch"), "fetch"),
    **dict.fromkeys(("Agent", "TodoWrite"), "think"),
    **dict.fromkeys(("EnterPlanMode", "ExitPlanMode"), "switch_mode"),
}
_PATHS = ("file_path", "notebook_path")
_SUBJECTS = (*_PATHS, "command", "pattern", "url", "query", "description", "subject")
_MOST_CHARACTERS = 30_000
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|#]")


def described(
    call: str, tool: str, summary: str, status: str, given: dict[str, Any] | None, directory: Path
) -> schema.ToolCall:
    """`given` is the call's input. A read may start before that is recorded."""
    texts = {key: value for key, value in (given or {}).items() if isinstance(value, str)}
    summary = summary or next((texts[key] for key in _SUBJECTS if key in texts), "")
    kind = _KINDS.get(tool, "other")
    path = next((texts[key] for key in _PATHS if key in texts), summary) if kind in ("read", "edit") else ""
    subject = "" if kind == "switch_mode" else one_line(summary.removeprefix(f"{directory}/"), 200)
    locations = [schema.Location(str(directory / path))] if path else None
    return schema.ToolCall(call, f"{tool} {subject}".strip(), kind, status, locations=locations, raw_input=given)


def changes(path: str, diff: str) -> list[schema.ToolContent]:
    """One diff for each hunk of a unified diff, and then what that says of itself, such as that it is cut short."""
    shown, remarks = [], []
    for hunk in re.split(r"^(?=@@ )", diff, flags=re.MULTILINE):
        lines = hunk.split("\n")
        remarks += [line.removeprefix("\\ ") for line in lines if line.startswith(("…", "\\"))]
        if hunk.startswith("@@ "):
            old, new = ("".join(f"{line[1:]}\n" for line in lines if line.startswith((" ", sign))) for sign in "-+")
            shown.append(schema.ToolContent("diff", path=path, old_text=old or None, new_text=new))
    return [*shown, *verbatim("\n".join(remarks))]


def markdown(text: str) -> list[schema.ToolContent]:
    return [schema.ToolContent("content", schema.Content("text", text))]


def verbatim(text: str, *, whole: bool = False) -> list[schema.ToolContent]:
    if not whole:
        text = without_colours(text)
        if (hidden := len(text) - _MOST_CHARACTERS) > 0:
            text = f"{text[:_MOST_CHARACTERS]}\n… {plural(hidden, 'more character')} not shown"
    fence = "`" * (max(map(len, re.findall("`{3,}", text)), default=2) + 1)
    return markdown(f"{fence}\n{text.rstrip()}\n{fence}") if text.strip() else []


def quoted(text: str) -> str:
    return "  \n".join(f"> {line}" for line in _MARKUP.sub(r"\\\g<0>", text).splitlines())
