"""An outside agent's tool calls, in terms of ours: what each is called here, and what it would touch."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from orchestrate.acp.schema import ToolCall
from orchestrate.policy.access import Access, Attempt, RunsCommand
from orchestrate.runtime.actor.outside.tool_server import SERVER, TEAM_TOOLS
from orchestrate.text import one_line, well_formed
from orchestrate.tools.contract import ToolError
from orchestrate.tools.files.paths import locate, reading, writing
from orchestrate.tools.web.url import Url
from orchestrate.tools.workspace import Workspace

RESULT_CHARACTERS = 12_500

_NAMES = {
    "execute": "Bash",
    **dict.fromkeys(("edit", "delete", "move"), "Edit"),
    "read": "Read",
    "search": "Grep",
    "fetch": "WebFetch",
}
_PATH_KEYS = ("file_path", "filePath", "filepath", "notebook_path", "path")
_OURS = re.compile(
    rf"(mcp\W*_*)?{SERVER}[_./]+({'|'.join(TEAM_TOOLS)})|({'|'.join(TEAM_TOOLS)}) \({SERVER} MCP Server\)"
)

OWN_TOOLS = frozenset({*_NAMES.values(), "Write", "WebSearch"})
"""It brings its own of these. Whether the actor has ours says whether it may use them."""


def merged(known: ToolCall | None, news: ToolCall) -> ToolCall:
    """What an update leaves out stays as it was. So does the first title, which is as a rule the tool's name."""
    fields = {name: value for name, value in msgspec.structs.asdict(news).items() if value not in (None, [], {})}
    if known and known.title and known.kind in (None, "other"):
        fields.pop("title", None)
    if known and known.kind and news.kind == "other":
        del fields["kind"]
    if known and input_of(known):
        fields["raw_input"] = input_of(known) | input_of(news)
    match news.meta:
        case {"terminal_output_delta": {"data": str(more)}}:  # Codex sends a command's output only in this way.
            fields["raw_output"] = ("".join(_texts_in(known and known.raw_output)) + more)[-RESULT_CHARACTERS:]
    return msgspec.structs.replace(known or ToolCall(news.tool_call_id), **fields)


def input_of(call: ToolCall) -> dict[str, Any]:
    return call.raw_input if isinstance(call.raw_input, dict) else {}


def is_team_tool(call: ToolCall) -> bool:
    """Each agent spells these in its own way. A command's title is text that a model chose, and so proves nothing."""
    if call.kind in _NAMES:
        return name_of(call) in (f"mcp__{SERVER}__{tool}" for tool in TEAM_TOOLS)
    return bool(_OURS.fullmatch(call.title or ""))


def name_of(call: ToolCall) -> str:
    if call.kind == "fetch" and "url" not in input_of(call):
        return "WebSearch"
    if call.kind == "execute" and "server" in input_of(call) and "command" not in input_of(call):
        return "mcp__{server}__{tool}".format_map({"tool": "", **input_of(call)})
    return _NAMES.get(call.kind or "") or one_line(call.title or "Tool", 60)


def summary_of(call: ToolCall) -> str:
    subject = command_of(call) if call.kind == "execute" else input_of(call).get("url") or ", ".join(paths_of(call))
    return one_line(str(subject or call.title or ""), 200)


def command_of(call: ToolCall) -> str:
    command = input_of(call).get("command") or call.title or ""
    return shlex.join(map(str, command)) if isinstance(command, list) else str(command)


def paths_of(call: ToolCall) -> list[str]:
    named = [*(each.path for each in call.locations or ()), *(each.path for each in call.content or ())]
    named += [input_of(call).get(key) for key in _PATH_KEYS]
    return list(dict.fromkeys(path for path in named if path and isinstance(path, str)))


def output_of(call: ToolCall) -> str:
    texts = [
        each.content.text or "" if each.content else f"Changed {each.path}"
        for each in call.content or ()
        if each.content or each.path
    ]
    return well_formed("\n".join(texts) or "\n".join(_texts_in(call.raw_output)))[:RESULT_CHARACTERS]


def attempt_of(call: ToolCall, agent: str, call_id: str, workspace: Workspace) -> Attempt:
    """A call of no kind that we know is judged like one of an MCP server, which needs a rule or a yes."""
    name, given, paths = name_of(call), input_of(call), paths_of(call)
    accesses: list[Access] = []
    if name == "Bash":
        folder = given.get("cwd") or given.get("workdir") or "."
        accesses = [RunsCommand(command_of(call), locate(str(folder), workspace))]
    elif name == "Edit":
        if not paths:
            raise ToolError("The request names no file, so it cannot be judged.")
        accesses = [access for path in paths for access in writing(path, workspace)]
    elif name in ("Read", "Grep"):
        accesses = [access for path in paths or ["."] for access in reading(path, workspace)]
    elif name == "WebFetch":
        accesses = [Url.parse(str(given.get("url"))).access]
    elif name != "WebSearch" and call.kind != "think" and not name.startswith("mcp__"):
        name = "mcp__" + "__".join(re.sub(r"[^\w-]+", "_", part) for part in (agent, name))
    return Attempt(name, accesses, given, call_id)


def _texts_in(output: object) -> Iterator[str]:
    if isinstance(output, str):
        yield output
    elif isinstance(output, list):
        yield from (text for each in output for text in _texts_in(each))
    elif isinstance(output, dict):
        for key in ("text", "output", "formatted_output", "error"):
            yield from _texts_in(output.get(key))
