"""Permission rules, such as `Bash(git push *)` and `Read(./.env)`: reading them, and what each one matches."""

import difflib
import json
import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Literal
from unicodedata import normalize

import msgspec

from orchestrate.errors import UsageError
from orchestrate.policy.domains import Endpoint
from orchestrate.policy.path_patterns import Anchors, absolute_globs, covers
from orchestrate.text import did_you_mean, one_line

Behaviour = Literal["allow", "ask", "deny"]

READERS = ("Read", "Glob", "Grep")
EDITORS = ("Edit", "Write", "MultiEdit", "NotebookEdit")
"""A rule about the first of each family holds for all of it."""
_FAMILIES = {family[0]: family for family in (READERS, EDITORS)}

# Users' files name these, whether or not this release has them.
_OTHER_TOOLS = (
    *("WebFetch", "WebSearch", "Skill", "ToolSearch", "AskUserQuestion", "ListMcpResources", "ReadMcpResource"),
    *("Bash", "Agent", "LS", "LSP", "NotebookRead", "TodoRead", "BashOutput", "KillShell", "KillBash"),
    *("PowerShell", "Monitor", "ListMcpResourcesTool", "ReadMcpResourceTool", "SendUserMessage", *READERS, *EDITORS),
)
_RULE = re.compile(r"(?P<tool>[\w*.-]+)\s*(?:\((?P<specifier>.*)\))?", re.DOTALL)
_PARAMETER = re.compile(r"(?P<name>[A-Za-z_-]\w*):\s*(?P<value>.+)", re.DOTALL)
_DOMAIN = re.compile(r"domain:\s*(?P<host>\*|(\*\.)?[^\s/*]+)", re.IGNORECASE)
_SHAPE = "Write a tool's name, alone or with a pattern, such as Bash(npm test *) or Read(./.env)."


class Rule(msgspec.Struct, frozen=True, kw_only=True):
    behaviour: Behaviour
    text: str
    source: str
    """A file and line, or a flag."""
    tool: str
    specifier: str | None = None
    globs: tuple[str, ...] = ()
    is_passing: bool = False
    """Whether it holds for only one turn. Then it hides no tool: the tools of a conversation are fixed."""

    def __str__(self) -> str:
        return f"the {self.behaviour} rule {self.text} ({self.source})"

    @property
    def restricts(self) -> bool:
        return self.behaviour != "allow"

    def is_about(self, tool: str) -> bool:
        return tool in _FAMILIES.get(self.tool, ()) or covers_tool(self.tool, tool)

    def matches_whole(self, tool: str) -> bool:
        return self.specifier is None and self.is_about(tool)

    def matches_input(self, tool: str, given: Mapping[str, object]) -> bool:
        """For `Tool(parameter:value)`, which can only restrict."""
        found = self.restricts and self.is_about(tool) and _PARAMETER.fullmatch(self.specifier or "")
        if not found or (value := given.get(found["name"])) is None:
            return False
        if tool == "Bash" and found["value"] == "*":  # That is the start of a command, as in `timeout:*`.
            return False
        if found["value"].lower() in ("true", "false") and value in (0, 1, "0", "1"):  # Tools take these for booleans.
            value = value in (1, "1")
        return wildcard_match(found["value"].lower(), (value if isinstance(value, str) else json.dumps(value)).lower())

    def matches_command(self, spelling: str) -> bool:
        return self.is_about("Bash") and self.specifier is not None and command_match(self.specifier, spelling)

    def matches_path(self, path: Path) -> bool:
        return bool(self.globs) and covers(self.globs, path, restricts=self.restricts)

    def matches_agent(self, definition: str) -> bool:
        return self.is_about("Agent") and wildcard_match((self.specifier or "").lower(), definition.lower())

    def matches_skill(self, names: Collection[str]) -> bool:
        """`Skill(review *)` is another way to write `Skill(review)`."""
        pattern = re.sub(r" +\*$", "", (self.specifier or "*").lower()).removeprefix("/")
        forms = (pattern, pattern.removesuffix(":*"))
        return self.is_about("Skill") and any(wildcard_match(form, name) for form in forms for name in names)

    def matches_domain(self, target: Endpoint) -> bool:
        return self.domain is not None and self.domain.covers(target)

    @property
    def domain(self) -> Endpoint | None:
        return _domain_in(self.specifier or "") if self.tool == "WebFetch" else None


def parse_rule(text: str, behaviour: Behaviour, source: str, anchors: Anchors, tools: Collection[str] = ()) -> Rule:
    """Raises `UsageError` for a rule that is malformed, or that looks misspelt and so would protect nothing."""
    text = text.strip()
    if len(several := split_rules(text)) > 1 and all(each.endswith(")") and _RULE.fullmatch(each) for each in several):
        raise UsageError(f"{one_line(text)!r} is several rules. Put each in quotes of its own.")
    if not (found := _RULE.fullmatch(text)) or "\0" in text:
        raise UsageError(f"{one_line(text)!r} is not a rule. {_SHAPE}")
    tool, specifier = _tool_named(found["tool"], behaviour, tools), found["specifier"]
    if specifier is not None and not (specifier := specifier.strip()):
        raise UsageError(f"{one_line(text)!r} has an empty pattern. For the whole tool, write {tool}.")
    rule = Rule(
        behaviour=behaviour, text=text, source=source, tool=tool, specifier=None if specifier == "*" else specifier
    )
    if rule.specifier and tool in (*READERS, *EDITORS):
        if re.search(r"^\$(?!HOME/|\{HOME\}/)\{?[A-Z_]+\}?/|:\*$|, ", rule.specifier):
            raise UsageError(f"{one_line(text)!r} would match no path. Give one pattern, with no variable or ':*'.")
        return msgspec.structs.replace(rule, globs=absolute_globs(rule.specifier, anchors, restricts=rule.restricts))
    if rule.specifier:
        _check_specifier(rule, rule.specifier, tools)
    return rule


def covers_tool(pattern: str, tool: str) -> bool:
    """`mcp__server` stands for all of that server's tools. A dot in a name is spelt `_` there."""
    pattern, tool = pattern.lower(), tool.lower()
    if pattern.startswith("mcp__"):
        pattern = pattern.replace(".", "_") + ("__*" if pattern.count("__") == 1 else "")
    return wildcard_match(pattern, tool)


def is_known_tool(tool: str, tools: Collection[str]) -> bool:
    return tool in tools or tool in _OTHER_TOOLS or tool.startswith("mcp__") or "*" in tool


def split_rules(text: str) -> list[str]:
    """Several rules in one flag are parted by commas or spaces, outside parentheses."""
    if re.match(r"\s*\w+ +\(", text):
        text = re.sub(r"(?<=\w) +\(", "(", text.strip(), count=1)
    rules, start, depth = [], 0, 0
    for mark in re.finditer(r"[(),\s]", text):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if depth <= 0 and mark[0] not in "()":
            rules.append(text[start : mark.start()])
            start = mark.end()
    return [rule for rule in (*rules, text[start:]) if rule]


def command_match(pattern: str, command: str) -> bool:
    """`ls *` and `ls:*` match `ls` and `ls -l`, but not `lsof`."""
    return any(wildcard_match(form, command) for form in _command_forms(pattern))


@cache
def _command_forms(pattern: str) -> set[str]:
    pattern = " ".join(re.sub(r":\*$", " *", pattern).split())
    forms = {pattern, re.sub(r"""["']""", "", pattern)}  # A command's words are compared unquoted.
    return forms | {form.removesuffix(" *") for form in forms}


def wildcard_match(pattern: str, text: str) -> bool:
    """Only `*` is special, and it spans anything. `fnmatch` would compile each of thousands of rules."""
    (first, *rest), text = normalize("NFC", pattern).split("*"), normalize("NFC", text)
    if not rest:
        return text == first
    start, end = len(first), len(text) - len(rest[-1])
    if start > end or not (text.startswith(first) and text.endswith(rest[-1])):
        return False
    for piece in rest[:-1]:
        if (found := text.find(piece, start, end)) < 0:
            return False
        start = found + len(piece)
    return True


@cache
def _domain_in(specifier: str) -> Endpoint | None:
    found = _DOMAIN.fullmatch(specifier)
    try:
        return Endpoint.parse(found["host"], wildcards=True) if found else None
    except ValueError:
        return None


def _tool_named(written: str, behaviour: Behaviour, tools: Collection[str]) -> str:
    known = {name.lower(): name for name in (*_OTHER_TOOLS, *tools)} | {"task": "Agent", "slashcommand": "Skill"}
    if "*" in written and behaviour == "allow" and not re.fullmatch(r"mcp__[^*]+__.*", written):
        raise UsageError(f"An allow rule cannot have * in the tool's name, as {written!r} does. Name each tool.")
    if written.lower().startswith("mcp__"):
        return f"mcp__{written[5:]}"
    if (
        written.lower() not in known
        and "*" not in written
        and difflib.get_close_matches(written.lower(), known, 1, 0.75)
    ):
        raise UsageError(f"There is no tool {written!r}.{did_you_mean(written, known.values())}")
    return known.get(written.lower(), written)


def _check_specifier(rule: Rule, specifier: str, tools: Collection[str]) -> None:
    if rule.tool == "Skill" and re.fullmatch(r"\S+( +\*)?", specifier):
        return
    if rule.tool == "Skill" and not _PARAMETER.fullmatch(specifier):
        raise UsageError(f"{one_line(rule.text)!r} would match nothing. Give only a name, as in Skill(deploy).")
    if (
        rule.tool in ("Bash", "Agent")
        or rule.domain
        or (rule.restricts and _PARAMETER.fullmatch(specifier) and rule.tool != "WebFetch")
    ):
        return
    if rule.tool == "WebFetch":
        raise UsageError(f"{one_line(rule.text)!r} names no domain. Write it like WebFetch(domain:example.com).")
    if rule.tool in tools or rule.tool.startswith("mcp__"):
        hint = f", or {rule.tool}(parameter:value)" if rule.restricts else ""
        raise UsageError(
            f"{rule.tool} takes no pattern, so {one_line(rule.text)!r} would match nothing. Write {rule.tool}{hint}."
        )
