"""The names that agent files for VS Code and GitHub Copilot give their tools, and what each is called here."""

import re
from collections.abc import Collection

from orchestrate.extensions.field_values import tool_of

_SETS = ("agent", "browser", "edit", "execute", "new", "read", "runcommands", "runtasks", "search", "vscode", "web")
"""What comes before the slash in the name of a built-in tool. Any other word there names an MCP server."""
_EQUIVALENTS = {
    "readfile": ("Read",),
    "editfiles": ("Edit",),
    "createfile": ("Write",),
    "editnotebook": ("NotebookEdit",),
    "textsearch": ("Grep",),
    **dict.fromkeys(("search", "codebase"), ("Glob", "Grep")),
    **dict.fromkeys(("filesearch", "listdirectory"), ("Glob",)),
    **dict.fromkeys(("execute", "runcommands", "runinterminal"), ("Bash",)),
    **dict.fromkeys(("web", "fetch"), ("WebFetch",)),
    **dict.fromkeys(("todo", "todos"), ("TodoWrite",)),
    "runsubagent": ("Agent",),
}
_OF_SERVER = re.compile(r"(?P<server>[\w-]+)/(?P<tool>[\w-]+|\*)", re.ASCII)


def equivalents(name: str, known: Collection[str]) -> tuple[str, ...]:
    """Just `name` if it is ours, or if nothing here does the same. `known` has our tools, in lower case."""
    if "(" in name or tool_of(name) in known:
        return (name,)
    group, _, tool = name.lower().rpartition("/")
    if not group or group in _SETS:
        return _EQUIVALENTS.get(tool, (name,))
    if (found := _OF_SERVER.fullmatch(name)) and tool_of(group) not in known:
        return (f"mcp__{found['server']}__{found['tool']}",)
    return (name,)


def is_qualified(name: str) -> bool:
    """Whether it has a form that no tool's name has here."""
    return bool(re.search("[@/:]", tool_of(name)))
