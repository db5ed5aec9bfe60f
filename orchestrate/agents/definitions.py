"""Agent definitions: the built-in ones, and those in the user's and the project's Markdown files."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar, get_args

import msgspec

from orchestrate.agents.front_matter import Page, folded, parse_page, resembles
from orchestrate.errors import UsageError
from orchestrate.formats import as_written, plain
from orchestrate.models.catalogue import Effort
from orchestrate.policy.hooks import Hook, read_hooks
from orchestrate.policy.hooks.events import EVENTS
from orchestrate.policy.modes import MODES, Mode, read_mode
from orchestrate.policy.setting import BadSettingError
from orchestrate.text import (
    MB,
    check_agent_name,
    did_you_mean,
    listing,
    one_line,
    packaged_text,
    printable,
    read_user_file,
)

T = TypeVar("T")

_BUILT_INS = ("general-purpose", "worker", "Explore", "Plan", "verification")
_PROSE = ("description", "initialPrompt")
_LIMITS = ("tools", "disallowedTools", "permissionMode")
_KEYS = {
    **{
        key: key
        for key in ("name", "model", "maxTurns", "background", "effort", "isolation", "hooks", *_PROSE, *_LIMITS)
    },
    "allowedTools": "tools",
}
_EFFORTS: dict[str, Effort | None] = {"inherit": None, "": None} | {effort: effort for effort in get_args(Effort)}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "": False}

_RULE = r"[\w*][\w*-]*+(?:\.[\w*-]++)*+(?: ?\((?:[^()]++|\([^()]*+\))*+\))?"
_TOOL_LIST_PART = re.compile(rf"""(?P<rule>{_RULE})|(?P<comma>[,;\n])|[^\S\n]|[\[\]"'`“”]|-(?=\s)|(?P<junk>.)""")
_UNLIKE_A_WORD = re.compile(r"[a-z][A-Z]|__|\(|^LS$")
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
    initial_prompt: str | None = None
    """Sent before the user's prompt when this is the main agent."""
    source: str = "built-in"

    def offers(self, tool: str) -> bool:
        """A rule such as `Bash(pytest:*)` cannot be enforced, so it grants nothing and withholds the whole tool."""
        wanted = _tool_of(tool)
        if any(fnmatch.fnmatchcase(wanted, _tool_of(rule)) for rule in self.disallowed_tools):
            return False
        return self.tools is None or any(_tool_of(rule) in (wanted, "*") for rule in self.tools if "(" not in rule)


@dataclass(frozen=True)
class Library:
    definitions: dict[str, Definition]
    warnings: list[str]
    hooks: dict[Path, tuple[Hook, ...]] = field(default_factory=dict)
    """By file. They are settings, which count only as far as their file is trusted, so no definition holds them."""


def load_definitions(*, project: Path, orchestrate_home: Path, user_home: Path, tool_names: Collection[str]) -> Library:
    """Every usable definition, by its name as written. A broken file is a warning, never an exception."""
    warnings: list[str] = []
    found = {name.lower(): _built_in(name) for name in _BUILT_INS}
    homes = (project / ".orchestrate", project / ".claude", orchestrate_home, user_home / ".claude")
    visited: set[str] = set()
    hooked: dict[str, tuple[Path, tuple[Hook, ...]]] = {}
    levels = [list(_markdown_files(home / "agents", visited, warnings)) for home in homes]
    for paths in reversed(levels):
        level: dict[str, Definition] = {}
        for path in paths:
            try:
                text = read_user_file(_regular(path), max_bytes=MB)
                definition, hooks, doubts = _read(text, printable(str(path)), tool_names)
            except UsageError as error:
                # The file may have been there to narrow the definition beneath it.
                hidden = [found.pop(name).name for name in _claimed_names(path) if name in found]
                until = f" Until then, the {listing(hidden)} that it overrides is unavailable too." if hidden else ""
                warnings.append(f"{error}{until}")
                continue
            first = level.setdefault(definition.name.lower(), definition)
            if first is definition:
                hooked[definition.name.lower()] = (path, hooks)
            clash = f"it is skipped, since {first.source} also defines {first.name}. Rename one."
            warnings += [f"{path}: {doubt}" for doubt in (doubts if first is definition else [clash])]
        warnings += _lifted_limits(found, level) if paths in levels[:2] else []
        found |= level
    by_file = {path: hooks for name, (path, hooks) in hooked.items() if hooks and name in found}
    return Library({each.name: each for each in found.values()}, [printable(each) for each in warnings], by_file)


def _lifted_limits(found: Mapping[str, Definition], project: Mapping[str, Definition]) -> list[str]:
    def limits(each: Definition) -> object:
        return each.tools, each.disallowed_tools, each.permission_mode

    return [
        f"{ours.source} replaces {theirs.source}, whose limits therefore do not hold here."
        for name, ours in project.items()
        if (theirs := found.get(name))
        and theirs.source != "built-in"
        and limits(theirs) not in (limits(ours), (None, (), None))
    ]


@cache
def _built_in(name: str) -> Definition:
    return _read(packaged_text(__package__, f"built_in/{name}.md"), "built-in", ())[0]


def _markdown_files(root: Path, visited: set[str], warnings: list[str]) -> Iterator[Path]:
    def report(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            warnings.append(f"Cannot read {error.filename}: {error.strerror}.")

    for folder, subfolders, names in os.walk(root, onerror=report, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if name.lower().endswith(".md") and name[0] != ".")


def _regular(path: Path) -> Path:
    """Opening a pipe would wait for ever."""
    if not (os.access(path, os.R_OK) and path.is_file()):
        raise UsageError(f"{path} is not a readable file. Repair or remove it.")
    return path


def _claimed_names(path: Path) -> list[str]:
    """What a broken file meant to define, as far as can be told, in lower case."""
    try:
        with _regular(path).open("rb") as file:
            data = file.read(MB)
    except (OSError, UsageError):
        data = b""
    # Without its zero bytes, a name in UTF-16 reads as ASCII.
    text = data.replace(b"\0", b"").replace(b"\r", b"\n").decode("ascii", "ignore")
    sections = (names for section in text.split("\n---") if (names := _NAME_LINE.findall(section)))
    return [name.lower() for name in next(sections, [path.stem])]


def _tool_of(rule: str) -> str:
    name = rule.partition("(")[0].strip().lower()
    return "agent" if name == "task" else name


def _read(text: str, source: str, tool_names: Collection[str]) -> tuple[Definition, tuple[Hook, ...], list[str]]:
    page = parse_page(text, source, keys=_KEYS, prose=_PROSE)
    fields = _Fields(page.fields, tool_names)
    try:
        _refuse_missed_limits(page, tool_names)
        definition = fields.definition(page.body, source)
        return definition, fields.hooks(definition), fields.doubts
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from error


def _refuse_missed_limits(page: Page, tool_names: Collection[str]) -> None:
    """Text that looks like a limit but was not read as one would leave the agent wider than its author meant."""
    for key in page.fields:
        if key not in _KEYS and resembles(key, ["hooks"]):
            raise UsageError(f"{one_line(key)!r} looks like hooks but is none. Use 'hooks:', or remove it.")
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


@dataclass
class _Fields:
    """Reads one file's values. A bad limit refuses the file; any other bad value is a doubt, and is left out."""

    values: Mapping[str, object]
    tool_names: Collection[str]
    doubts: list[str] = field(default_factory=list)

    def definition(self, prompt: str, source: str) -> Definition:
        if unused := [one_line(key, 40) for key in self.values if key not in _KEYS]:
            self.doubts.append(f"these fields have no effect: {listing(unused, 20)}.")
        return Definition(
            name=check_agent_name(self._required("name")),
            description=self._required("description"),
            prompt=prompt,
            tools=self._tools("tools") if "tools" in self.values else None,
            disallowed_tools=self._tools("disallowedTools"),
            model=self._model(),
            permission_mode=self._mode(),
            max_turns=self._max_turns(),
            background=self._choice("background", _SWITCHES, "true or false") or False,
            effort=self._choice("effort", _EFFORTS, f"one of {listing(get_args(Effort))}"),
            isolated=self._isolated(),
            initial_prompt=self._text("initialPrompt") or None,
            source=source,
        )

    def hooks(self, definition: Definition) -> tuple[Hook, ...]:
        try:
            hooks, warnings = read_hooks(plain(self.values.get("hooks")), definition.source)
        except BadSettingError as error:
            raise UsageError(f"{'.'.join(map(str, ('hooks', *error.where)))}: {error}") from error
        self.doubts += [warning.removeprefix(f"{definition.source}: ") for warning in warnings]
        if of_run := {hook.event for hook in hooks if EVENTS[hook.event].is_about_the_run}:
            self.doubts.append(f"hooks for {listing(sorted(of_run))} run only from settings files.")
        return tuple(msgspec.structs.replace(hook, agent=definition.name) for hook in hooks if hook.event not in of_run)

    def _text(self, key: str) -> str:
        value = self.values.get(key)
        if (text := "" if value is None else as_written(value)) is None:
            raise UsageError(f"{key} must be one value, not a list or a mapping. Put it in quotes.")
        return text.strip()

    def _required(self, key: str) -> str:
        if not (text := self._text(key)):
            raise UsageError(f"it has no {key}. Add a '{key}:' line to the front matter.")
        return text

    def _ignore(self, key: str, wanted: str) -> None:
        self.doubts.append(f"{key} {one_line(self._text(key), 40)!r} is ignored. Use {wanted}.")

    def _choice(self, key: str, choices: Mapping[str, T | None], wanted: str) -> T | None:
        if (word := folded(self._text(key))) not in choices:
            self._ignore(key, wanted)
        return choices.get(word)

    def _model(self) -> str | None:
        model = self._text("model")
        if model and not re.fullmatch(r"\w[\w.:/@\[\]-]*", model):
            self._ignore("model", "an alias such as sonnet, or an id. Until then the model is inherited")
            return None
        return None if model.lower() in ("", "inherit") else model

    def _mode(self) -> Mode | None:
        written = self._text("permissionMode")
        if (mode := read_mode(written)) is None and folded(written) not in ("inherit", ""):
            raise UsageError(f"permissionMode {one_line(written, 40)!r} is unknown. Use one of {listing(MODES)}.")
        return mode

    def _max_turns(self) -> int | None:
        if re.fullmatch(r"[1-9][0-9]{0,8}", turns := self._text("maxTurns")):
            return int(turns)
        if turns:
            self._ignore("maxTurns", "a whole number above zero")
        return None

    def _isolated(self) -> bool:
        if (isolation := self._text("isolation").lower()) not in ("worktree", "none", "false", ""):
            raise UsageError(f"isolation {one_line(isolation, 40)!r} is unknown. Use worktree, or remove the line.")
        return isolation == "worktree"

    def _tools(self, key: str) -> tuple[str, ...]:
        value = self.values.get(key)
        items = value if isinstance(value, list) else [] if value is None else [value]
        texts = [item for item in items if isinstance(item, str)]
        known = {_tool_of(name) for name in self.tool_names}
        rules = _split_rules(",".join(texts), known) if len(texts) == len(items) else None
        if rules is None:
            raise UsageError(f"{key} is not a list of tools. Write it like '{key}: Read, Grep', or '*' for all.")
        if key == "tools" and not rules and value != []:
            self.doubts.append("tools is empty, so the agent has none. Remove the line to offer them all.")
        if patterns := [one_line(rule, 60) for rule in rules if "(" in rule]:
            outcome = "grant nothing" if key == "tools" else "withhold the whole tool"
            self.doubts.append(f"patterns in {key} cannot be enforced, so these {outcome}: {listing(patterns)}.")
        if unknown := [one_line(rule, 60) for rule in rules if not fnmatch.filter(known, _tool_of(rule))]:
            hint = did_you_mean(unknown[0], self.tool_names) if len(unknown) == 1 else ""
            self.doubts.append(f"{key} names tools that do not exist here: {listing(unknown)}.{hint}")
        return rules


def _split_rules(text: str, known: Collection[str]) -> tuple[str, ...] | None:
    """None if the text may be a sentence: "all except Bash, Write" must not offer either."""
    groups: list[list[str]] = [[]]
    for part in _TOOL_LIST_PART.finditer(text):
        if part["junk"]:
            return None
        if part["comma"]:
            groups.append([])
        elif part["rule"]:
            groups[-1].append(part["rule"])
    spaced = (rule for group in groups if len(group) > 1 for rule in group)
    if any(_tool_of(rule) not in known and not _UNLIKE_A_WORD.search(rule) for rule in spaced):
        return None
    return tuple(dict.fromkeys(rule for group in groups for rule in group))
