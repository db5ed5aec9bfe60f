"""Agent definitions: the built-in ones, and those in the Markdown files of the project, the user and plugins."""

import fnmatch
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from orchestrate.errors import UsageError
from orchestrate.extensions.field_values import FieldValues, tool_of
from orchestrate.extensions.front_matter import Page, folded, parse_page, resembles
from orchestrate.extensions.origins import Origin, Walk
from orchestrate.extensions.tool_aliases import equivalents, is_qualified
from orchestrate.formats import as_written, plain
from orchestrate.models.catalogue import Effort
from orchestrate.policy.hooks import Hook
from orchestrate.policy.modes import MODES, Mode, narrowest, read_mode
from orchestrate.policy.rules import covers_tool
from orchestrate.text import (
    MB,
    check_agent_name,
    check_regular,
    did_you_mean,
    listing,
    one_line,
    packaged_text,
    printable,
    read_user_file,
)

MemoryScope = Literal["user", "project", "local"]
AgentProtocol = Literal["acp", "claude-code"]

_BUILT_INS = ("general-purpose", "worker", "Explore", "Plan", "verification", "claude", "codex", "opencode", "gemini")
_PROSE = ("description", "initialPrompt")
_PLAIN = ("name", "model", "maxTurns", "background", "effort", "isolation", "hooks")
_ADDITIONS = ("skills", "mcpServers", "memory", "command", "acp", "claudeCode", "login", "provider")
_PROTOCOLS: dict[str, AgentProtocol | None] = {"command": None, "acp": "acp", "claudeCode": "claude-code"}
_LIMITS = ("tools", "disallowedTools", "permissionMode")
_KEYS = {**{key: key for key in (*_PLAIN, *_ADDITIONS, *_PROSE, *_LIMITS)}, "allowedTools": "tools"}
_NOT_IN_PLUGINS = ("permissionMode", "mcpServers", "hooks")
_SCOPES: dict[str, MemoryScope | None] = {"": None} | {scope: scope for scope in get_args(MemoryScope)}
_NAME_LINE = re.compile(r"^[^\w\n]*+name[^\w\n]++([\w.-]+)", re.I | re.M)

_LIMIT_KEY = r"(?P<key>(?:(?:dis)?allow(?:ed)?|den(?:y|ied))?[ _-]?tools?|permission[ _-]?mode)"
_LIMIT_LINE = re.compile(rf"^[^\w\n#]*+{_LIMIT_KEY}[^\w\n:=\uff1a]*+[:=\uff1a].*", re.I | re.M)
_LIKE_A_LIMIT = re.compile(r"tool(?!chain|ing|kit)|^(?:(?:dis)?allow(?:ed)?|den(?:y|ied)|permissions?|readonly)$")
_LIKE_A_DENIAL = re.compile(r"dis|den[yi]|block|exclu|forbid|ban")
_FENCED_CODE = re.compile(r"^```.*?^```", re.M | re.S)


class Definition(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    description: str
    prompt: str
    tools: tuple[str, ...] | None = None
    """As the file names them. None if it sets none, which offers them all."""
    disallowed_tools: tuple[str, ...] = ()
    model: str | None = None
    """An alias or an id. None inherits, as it does for the mode and the effort."""
    permission_mode: Mode | None = None
    max_turns: int | None = None
    background: bool = False
    effort: Effort | None = None
    isolated: bool = False
    is_remote: bool = False
    initial_prompt: str | None = None
    """Sent before the user's prompt when this is the main agent."""
    skills: tuple[str, ...] = ()
    """Their text is in the agent's first message."""
    mcp_servers: tuple[str, ...] = ()
    """Only the names. An entry that the file holds may have a token in it, and definitions are stored with a run."""
    memory: MemoryScope | None = None
    command: str | None = None
    """A program that does the work in place of a model."""
    protocol: AgentProtocol | None = None
    """How we converse with that program. With None it is run afresh for each prompt."""
    login: str | None = None
    """The command with which the user logs in to it. We only ever show it."""
    provider: str | None = None
    source: str = "built-in"
    is_repository: bool = False
    """Whether the repository defines it. Then what it runs or reaches needs the user's trust."""

    @property
    def named_model(self) -> str | None:
        """With its provider, as a flag would name it."""
        if not self.provider or (self.model or "").lower().startswith(f"{self.provider}:"):
            return self.model
        return f"{self.provider}:{self.model or 'sonnet'}"

    @property
    def is_ready_made_agent(self) -> bool:
        return bool(self.protocol) and self.source == "built-in"

    @property
    def program(self) -> str:
        """Of a ready-made agent, whose command ends with a plain call of it."""
        return (self.command or "").rpartition(";")[2].split()[0]

    def installed_at(self, environment: Mapping[str, str]) -> str | None:
        """A relative folder on PATH would find a file of the repository."""
        folders = filter(os.path.isabs, os.get_exec_path(environment))
        return shutil.which(self.program, path=os.pathsep.join(folders))

    @property
    def only_commands(self) -> tuple[str, ...]:
        """The patterns of rules such as `Bash(pytest:*)`, if those are all that it has of Bash."""
        if self.command or self.offers("Bash") or self.withholds("Bash"):
            return ()
        return tuple(filter(None, map(_command_pattern, self.tools or ())))

    def offers(self, tool: str) -> bool:
        """Whether it has all of the tool. A rule with a pattern does not grant that, and does withhold it."""
        whole = (tool_of(rule) for rule in self.tools or () if "(" not in rule or _command_pattern(rule) == "*")
        patterns = (each for each in whole if "*" not in each or each == "*" or each.startswith("mcp__"))
        return not self.withholds(tool) and (self.tools is None or any(covers_tool(each, tool) for each in patterns))

    def withholds(self, tool: str) -> bool:
        return any(covers_tool(tool_of(rule), tool_of(tool)) for rule in self.disallowed_tools)


@dataclass(frozen=True)
class Library:
    definitions: dict[str, Definition]
    warnings: list[str]
    hooks: dict[Path, tuple[Hook, ...]] = field(default_factory=dict)
    """By file. They are settings, which count only as far as their file is trusted, so no definition holds them."""


def load_definitions(origins: Sequence[Origin], tool_names: Collection[str]) -> Library:
    """Every usable definition, by its name as written. A broken file is a warning, never an exception."""
    warnings: list[str] = []
    found = {name.lower(): _built_in(name) for name in _BUILT_INS}
    hooked: dict[str, tuple[Path, tuple[Hook, ...]]] = {}
    of_user, guarded = dict[str, Definition](), set[str]()
    walk = Walk(warnings)
    levels = [(each, [path for place in each.places("agents") for path in walk.files(place)]) for each in origins]
    for origin, paths in reversed(levels):
        level: dict[str, Definition] = {}
        for path in paths:
            try:
                definition, hooks, doubts = _read(origin.read(path), printable(str(path)), origin, tool_names)
            except UsageError as error:
                # The file may have been there to narrow the definition beneath it.
                claimed = (origin.prefix.lower() + name for name in _claimed_names(path))
                hidden = [found.pop(name).name for name in claimed if name in found]
                until = f" Until then, the {listing(hidden)} that it overrides is unavailable too." if hidden else ""
                warnings.append(f"{error}{until}")
                continue
            key = definition.name.lower()
            users = of_user.get(key) if origin.is_repository else None
            if users and (key in guarded or _lifts_limits(definition, users, tool_names)):
                warnings.append(f"{path}: it is skipped, since it would lift limits of {users.source}. Rename one.")
                continue
            first = level.setdefault(key, definition)
            if first is definition:
                hooked[key] = (path, hooks)
                guarded |= {key} if hooks and not origin.is_repository else set()
            clash = f"it is skipped, since {first.source} also defines {first.name}. Rename one."
            warnings += [f"{path}: {doubt}" for doubt in (doubts if first is definition else [clash])]
        of_user |= {} if origin.is_repository else level
        found |= level
    by_file = {path: hooks for name, (path, hooks) in hooked.items() if hooks and name in found}
    return Library({each.name: each for each in found.values()}, [printable(each) for each in warnings], by_file)


def server_tables_in(path: Path) -> list[dict[str, Any]]:
    """The entries in a definition's `mcpServers`, by name. Raises `UsageError`."""
    text = read_user_file(check_regular(path), max_bytes=MB)
    return _Fields(parse_page(text, str(path), keys=_KEYS, prose=_PROSE).fields, ()).server_tables()


def _lifts_limits(new: Definition, old: Definition, tool_names: Collection[str]) -> bool:
    mode = new.permission_mode or MODES[-1]
    if narrowest(mode, old.permission_mode) != mode:
        return True
    if old.tools is None and not old.disallowed_tools:
        return False
    tools = {*tool_names, *map(tool_of, (*(new.tools or ()), *old.disallowed_tools))}
    return (
        any(new.offers(tool) and not old.offers(tool) for tool in tools)
        or not (old.offers("Bash") or set(new.only_commands) <= set(old.only_commands))
        or new.command not in (None, old.command)
        or any(server not in old.mcp_servers for server in new.mcp_servers)
    )


def _command_pattern(rule: str) -> str:
    return rule.partition("(")[2].removesuffix(")").strip() if tool_of(rule) == "bash" else ""


@cache
def _built_in(name: str) -> Definition:
    return _read(packaged_text(__package__, f"built_in/{name}.md"), "built-in", Origin(Path()), ())[0]


def _claimed_names(path: Path) -> list[str]:
    """What a broken file meant to define, as far as can be told, in lower case."""
    try:
        with check_regular(path).open("rb") as file:
            data = file.read(MB)
    except (OSError, UsageError):
        data = b""
    # Without its zero bytes, a name in UTF-16 reads as ASCII.
    text = data.replace(b"\0", b"").replace(b"\r", b"\n").decode("ascii", "ignore")
    sections = (names for section in text.split("\n---") if (names := _NAME_LINE.findall(section)))
    return [name.lower() for name in next(sections, [path.stem])]


def _read(
    text: str, source: str, origin: Origin, tool_names: Collection[str]
) -> tuple[Definition, tuple[Hook, ...], list[str]]:
    page = parse_page(text, source, keys=_KEYS, prose=_PROSE)
    ignored = [key for key in _NOT_IN_PLUGINS if origin.plugin and key in page.fields]
    fields = _Fields({key: value for key, value in page.fields.items() if key not in ignored}, tool_names)
    if ignored:
        fields.doubts.append(f"in a plugin, these fields have no effect: {listing(ignored)}.")
    try:
        _refuse_missed_limits(page, tool_names)
        definition = fields.definition(
            origin.plugin.filled_in(page.body) if origin.plugin else page.body, source, origin
        )
        return definition, fields.hooks(source, definition.name), fields.doubts
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from error


class _Fields(FieldValues):
    def definition(self, prompt: str, source: str, origin: Origin) -> Definition:
        self.note_unused(_KEYS)
        key, *others = [key for key in _PROTOCOLS if self._command(key)] or ["command"]
        if others:
            raise UsageError(f"it has both {key} and {others[0]}. Keep one.")
        return Definition(
            name=origin.prefix + check_agent_name(self.required("name")),
            description=self.required("description"),
            prompt=prompt,
            tools=self._tools("tools") if "tools" in self.values else None,
            disallowed_tools=self._tools("disallowedTools"),
            model=self.model(),
            permission_mode=self._mode(),
            max_turns=self._max_turns(),
            background=self.switch("background") or False,
            effort=self.effort(),
            isolated=self._isolation() in ("worktree", "remote"),
            is_remote=self._isolation() == "remote",
            initial_prompt=self.text("initialPrompt") or None,
            skills=self.names("skills"),
            mcp_servers=self._servers(),
            memory=self.choice("memory", _SCOPES, "user, project or local"),
            command=self._command(key),
            protocol=_PROTOCOLS[key],
            login=self.text("login") or None,
            provider=self.text("provider").lower() or None,
            source=source,
            is_repository=origin.is_repository,
        )

    def _command(self, key: str) -> str | None:
        if not isinstance(words := self.values.get(key), list):
            return self.text(key) or None
        # Without quotes, YAML takes {prompt} for a mapping.
        texts = ["{prompt}" if word == {"prompt": None} else as_written(word) for word in words]
        if None in texts:
            raise UsageError(f"{key} is not a list of words. Put each word in quotes.")
        return shlex.join(map(str, texts)) or None

    def server_tables(self) -> list[dict[str, Any]]:
        return [table for table in map(plain, self.items("mcpServers")) if isinstance(table, dict)]

    def _servers(self) -> tuple[str, ...]:
        items = [plain(item) for item in self.items("mcpServers")]
        names = FieldValues({"mcpServers": [item for item in items if not isinstance(item, dict)]}).names("mcpServers")
        return (*names, *(name for table in self.server_tables() for name in table))

    def _mode(self) -> Mode | None:
        written = self.text("permissionMode")
        if (mode := read_mode(written)) is None and folded(written) not in ("inherit", ""):
            raise UsageError(f"permissionMode {one_line(written, 40)!r} is unknown. Use one of {listing(MODES)}.")
        return mode

    def _max_turns(self) -> int | None:
        if re.fullmatch(r"[1-9][0-9]{0,8}", turns := self.text("maxTurns")):
            return int(turns)
        if turns:
            self.ignore("maxTurns", "a whole number above zero")
        return None

    def _isolation(self) -> str:
        if (isolation := self.text("isolation").lower()) not in ("worktree", "remote", "none", "false", ""):
            raise UsageError(f"isolation {one_line(isolation, 40)!r} is unknown. Use worktree, remote or none.")
        return isolation

    def _tools(self, key: str) -> tuple[str, ...]:
        known = {tool_of(name) for name in self.tool_names}
        rules = tuple(dict.fromkeys(each for rule in self.rules(key) for each in equivalents(rule, known)))
        if key != "tools" and any(map(is_qualified, rules)):  # There is no telling what it should withhold.
            raise UsageError(f"{key} is not a list of tools that exist here. Write it like '{key}: Write, Edit'.")
        if key == "tools" and not rules and self.values.get(key) != []:
            self.doubts.append("tools is empty, so the agent has none. Remove the line to offer them all.")
        unenforced = (rule for rule in rules if "(" in rule and not (key == "tools" and _command_pattern(rule)))
        if patterns := [one_line(rule, 60) for rule in unenforced]:
            outcome = "grant nothing" if key == "tools" else "withhold the whole tool"
            self.doubts.append(f"patterns in {key} cannot be enforced, so these {outcome}: {listing(patterns)}.")
        built_in = (rule for rule in rules if not tool_of(rule).startswith("mcp__"))
        if unknown := [one_line(rule, 60) for rule in built_in if not fnmatch.filter(known, tool_of(rule))]:
            hint = did_you_mean(unknown[0], self.tool_names) if len(unknown) == 1 else ""
            self.doubts.append(f"{key} names tools that do not exist here: {listing(unknown)}.{hint}")
        return rules


def _refuse_missed_limits(page: Page, tool_names: Collection[str]) -> None:
    """Text that looks like a limit but was not read as one would leave the agent wider than its author meant."""
    for key in page.fields:
        is_lookalike = key not in _KEYS and (_LIKE_A_LIMIT.search(folded(key)) or resembles(key, _LIMITS))
        if is_lookalike and ((meant := _limit_meant(key)) != "tools" or meant not in page.fields):
            raise UsageError(f"{one_line(key)!r} looks like a limit but is none. Use '{meant}:', or remove it.")
    header = re.sub(r"(?m)^[ \t]*+#.*", "", f"{page.above}\n{page.header}")
    if sum(_limit_meant(line["key"]) == "disallowedTools" for line in _LIMIT_LINE.finditer(header)) > 1:
        raise UsageError("disallowedTools appears twice. Put all of its tools in one field.")
    for suspect in _limit_like_text(header, page.body, tool_names):
        if (meant := _limit_meant(suspect["key"])) not in page.fields:
            raise UsageError(
                f"{one_line(suspect[0], 40)!r} looks like a limit but is not a field. "
                f"Start a line between the '---' lines with '{meant}:', unindented and outside any example."
            )


def _limit_meant(key: str) -> str:
    if folded(key).startswith("per"):
        return "permissionMode"
    return "disallowedTools" if _LIKE_A_DENIAL.search(folded(key)) else "tools"


def _limit_like_text(header: str, body: str, tool_names: Collection[str]) -> Iterator[re.Match[str]]:
    a_tool = rf"\b(?:{'|'.join(map(re.escape, [*tool_names, 'Task']))})\b"
    yield from _LIMIT_LINE.finditer(header)
    # A key that has lost its colon, or its own line.
    yield from re.finditer(rf"(?im)(?:^[ \t]*+|(?=[\w-]{{1,20}}:)){_LIMIT_KEY}[\s:\[\"'-]++(?-i:{a_tool})", header)
    for index, paragraph in enumerate(re.split(r"\n[ \t]*+\n", _FENCED_CODE.sub("", body))):
        # A field that fell out lies next to a '---'. Elsewhere in a prompt, "Tools:" is an ordinary heading.
        fell_out = (index == 0 or "---" in paragraph.split()) and re.search(a_tool, paragraph)
        yield from (line for line in _LIMIT_LINE.finditer(paragraph) if fell_out or line[0][0].islower())
