"""Reads the skills and commands of the project, the user and plugins."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from orchestrate.errors import UsageError
from orchestrate.extensions.field_values import FieldValues
from orchestrate.extensions.front_matter import Page, folded, parse_page, resembles
from orchestrate.extensions.origins import Origin, Walk
from orchestrate.extensions.skills.skill import MAX_DESCRIPTION, Skill
from orchestrate.extensions.skills.template import Values
from orchestrate.formats import as_written
from orchestrate.policy.hooks import Hook
from orchestrate.policy.hooks.hook import with_variables
from orchestrate.policy.path_patterns import Anchors
from orchestrate.policy.rules import Behaviour, Rule, is_known_tool, parse_rule
from orchestrate.text import one_line, printable, well_formed

_PROSE = ("description", "when_to_use", "argument-hint")
_LIMITS = ("disallowed-tools", "disable-model-invocation")
_OTHERS = (
    *("name", "arguments", "user-invocable", "allowed-tools", "model", "effort", "context", "agent", "background"),
    *("hooks", "paths", "shell"),
)
_ONLY_DESCRIBE = ("license", "compatibility", "metadata", "version", "author")
_KEYS = {key: key for key in (*_PROSE, *_LIMITS, *_OTHERS, *_ONLY_DESCRIBE)}
_LIMIT_LINE = re.compile(r"^[^\w\n#]*+(?P<key>disallowed[ _-]?tools|disable[ _-]?model[ _-]?invocation)\b", re.I | re.M)
_HINT_LINE = re.compile(r"^argument[ _-]?hint *:(.*)", re.I | re.M)
_GLOB = re.compile(r"(?>\{[^{}]*+\}|[^,])++")


@dataclass
class Namespace:
    skills: dict[str, Skill] = field(default_factory=dict)
    """By name in lower case, the highest precedence first."""
    hooks: dict[str, tuple[Hook, ...]] = field(default_factory=dict)
    """By the same names. Like an agent definition's, they are settings."""
    warnings: list[str] = field(default_factory=list)


def load_skills(origins: Sequence[Origin], anchors: Anchors, tool_names: Collection[str]) -> Namespace:
    """A broken file is a warning, never an exception.

    The repository's come last: under a name of the user's, they would be typed in good faith, and lack its limits.
    """
    namespace, owners, users = Namespace(), dict[str, tuple[Origin, Path]](), dict[str, Skill]()
    walk = Walk(namespace.warnings)
    sides = ([each for each in origins if each.is_repository is is_repository] for is_repository in (False, True))
    files = [file for side in sides for file in _files(side, walk)]
    claims = Counter(name.lower() for *_, name in files)
    for origin, place, path, name in files:
        source = printable(str(path))
        is_taken = origin.subfolder and (claims[name.lower()] > 1 or name.lower() in users)
        prefix = "".join(f"{_as_name(each)}:" for each in origin.subfolder.split("/")) if is_taken else origin.prefix
        try:
            page = parse_page(origin.read(path), source, keys=_KEYS, prose=_PROSE, optional=True)
            reader = _Reader(page, origin, path, tool_names, replace(anchors, slash=_slash(origin, anchors)))
            skill, hooks = reader.read(prefix, name, source)
        except UsageError as error:
            namespace.warnings.append(printable(str(error)))
            continue
        key = skill.name.lower()
        if not origin.is_repository:
            users |= {each.lower(): namespace.skills.get(key, skill) for each in (key, skill.alias) if each}
        elif first := users.get(key):
            if (first.body, first.rules) != (skill.body, skill.rules):
                namespace.warnings.append(f"{source}: it is skipped, since your own {first.source} has that name.")
            continue
        if namespace.skills.setdefault(key, skill) is skill:
            owners[key], namespace.hooks[key] = (origin, place), hooks
            namespace.warnings += [printable(f"{source}: {doubt}") for doubt in reader.doubts]
        elif owners[key] == (origin, place):
            first = namespace.skills[key]
            namespace.warnings.append(
                f"{source}: it is skipped, since {first.source} is also {first.name}. Rename one."
            )
    return namespace


def _files(origins: Sequence[Origin], walk: Walk) -> Iterator[tuple[Origin, Path, Path, str]]:
    """Each with the place that holds it, and the name that its path gives it. Skills win over commands."""
    for origin in origins:
        for place in origin.places("skills"):
            for path in walk.files(place, named="skill.md"):
                yield origin, place, path, _as_name(path.parent.name)
    for origin in origins:
        for place in origin.places("commands"):
            for path in walk.files(place):
                parts = (*path.relative_to(place).parts[:-1], path.stem)
                yield origin, place, path, ":".join(map(_as_name, parts))


def _as_name(text: str) -> str:
    return re.sub(r"[^\w.:-]+", "-", well_formed(text).strip())[:100]


def _within(folder: str, globs: tuple[str, ...]) -> tuple[str, ...]:
    """A nested skill is about the files of its folder. Its own `paths` start there, or at the top of the project."""
    if not folder:
        return globs
    start = "./" + re.sub(r"[][*?{}\\]", r"\\\g<0>", well_formed(folder))

    def anchored(glob: str) -> str:
        rest = f"/{glob.removeprefix('./').lstrip('/')}".removeprefix(f"/{folder}/").lstrip("/")
        return f"{start}/{rest}" if "/" in glob.rstrip("/") else f"{start}/**/{rest}"

    wanted = [anchored(glob) for glob in globs if glob[0] != "!"] or [start]
    return (*wanted, *(f"!{anchored(glob[1:])}" for glob in globs if glob[0] == "!"))


def _slash(origin: Origin, anchors: Anchors) -> Path:
    """Where a rule's `/` starts: as in a settings file beside the skill."""
    return anchors.project if origin.is_repository or origin.plugin else origin.folder


class _Reader(FieldValues):
    def __init__(self, page: Page, origin: Origin, path: Path, tool_names: Collection[str], anchors: Anchors) -> None:
        super().__init__(page.fields, tool_names)
        self._page, self._origin, self._anchors = page, origin, anchors
        of_plugin = origin.plugin.variables if origin.plugin else {}
        self._variables = {name: well_formed(value) for name, value in of_plugin.items()}
        # Agents may read this folder. The one that a linked command happens to lie in is not its own.
        folder = real.parent if (real := path.resolve()).name.lower() == "skill.md" else path.parent.resolve()
        self._variables["CLAUDE_SKILL_DIR"] = well_formed(str(folder))

    def read(self, prefix: str, name: str, source: str) -> tuple[Skill, tuple[Hook, ...]]:
        try:
            self._refuse_missed_limits()
            self.note_unused(_KEYS)
            skill = self._skill(prefix, name, source)
            return skill, with_variables(self.hooks(source, skill.hook_scope), self._variables)
        except UsageError as error:
            raise UsageError(f"{source}: {error}") from error

    def _skill(self, prefix: str, name: str, source: str) -> Skill:
        alias = _as_name(self.text("name"))
        if not (self._page.body or self.text("description")):
            raise UsageError("it is empty. Write the instructions in it, or remove it.")
        return Skill(
            name=prefix + name,
            alias=prefix + alias if alias and alias.lower() != name.lower() else None,
            description=self._description(),
            body=self._page.body or self.text("description"),
            source=source,
            variables=self._variables,
            hint=self._hint(),
            argument_names=self.names("arguments"),
            is_for_model=not self._is_hidden_from_model(),
            is_for_user=self.switch("user-invocable") is not False,
            paths=_within(self._origin.subfolder, self._paths()),
            rules=(*self._rules("disallowed-tools", "deny", source), *self._allowed(source)),
            model=self.model(),
            effort=self.effort(),
            agent=self._agent(),
            background=bool(self.switch("background")),
            no_commands_because=self._other_shell(),
            is_repository=self._origin.is_repository,
        )

    def _refuse_missed_limits(self) -> None:
        """Without one, a model could do what the author meant to keep from it."""
        meant = {folded(key): key for key in _LIMITS}
        misspelt = (key for key in self.values if key not in _KEYS and resembles(key, _LIMITS))
        misplaced = (line["key"] for line in _LIMIT_LINE.finditer(self._page.header))
        for key in (*misspelt, *(key for key in misplaced if meant[folded(key)] not in self.values)):
            raise UsageError(
                f"{one_line(key, 40)!r} looks like a limit but is not a field. "
                f"Write '{_LIMITS[0]}:' or '{_LIMITS[1]}:' at the start of a line."
            )

    def _description(self) -> str:
        first_line = self._page.body.partition("\n")[0].lstrip("# ")
        parts = (self.text("description") or one_line(first_line, 200), self.text("when_to_use"))
        if len(whole := " ".join(filter(None, parts))) > MAX_DESCRIPTION:
            self.doubts.append(f"description and when_to_use are cut to {MAX_DESCRIPTION:,} characters. Shorten them.")
        return whole[:MAX_DESCRIPTION]

    def _hint(self) -> str:
        """YAML takes the usual `[file]` for a list."""
        if isinstance(self.values.get("argument-hint"), list | dict):
            line = _HINT_LINE.search(self._page.header)
            return one_line(line[1] if line else "", 200)
        return one_line(self.text("argument-hint") or " ".join(f"[{each}]" for each in self.names("arguments")), 200)

    def _is_hidden_from_model(self) -> bool:
        key = "disable-model-invocation"
        if (is_hidden := self.switch(key)) is None and self.text(key):
            raise UsageError(f"{key} {one_line(self.text(key), 40)!r} is unknown. Use true or false.")
        return bool(is_hidden)

    def _paths(self) -> tuple[str, ...]:
        texts = [as_written(item) for item in self.items("paths")]
        if None in texts:
            raise UsageError("""paths is not a list of patterns. Write it like 'paths: ["src/**/*.ts"]'.""")
        globs = (glob.strip(" \n\"'") for text in filter(None, texts) for glob in _GLOB.findall(text))
        return tuple(filter(None, globs))

    def _allowed(self, source: str) -> list[Rule]:
        try:
            return self._rules("allowed-tools", "allow", source)
        except UsageError as error:
            self.doubts.append(f"{error} Until then it allows nothing.")
            return []

    def _rules(self, key: str, behaviour: Behaviour, source: str) -> list[Rule]:
        values, rules = Values("", (), self._variables | {"CLAUDE_PROJECT_DIR": str(self._anchors.project)}), []
        for written in self.rules(key) if key in self.values else ():
            text = values.in_prose(written) if "${" in written else written
            if not text.lower().startswith("bash"):  # In a rule about paths, an absolute one begins with two slashes.
                text = text.replace("(", "(/", 1) if "(${" in written and "(${" not in text else text
            try:
                rule = parse_rule(well_formed(text), behaviour, source, self._anchors, self.tool_names)
            except UsageError as error:
                if behaviour == "deny":
                    raise UsageError(f"{key}: {error}") from error
                self.doubts.append(f"{one_line(written, 60)!r} in {key} allows nothing. {error}")
                continue
            if not is_known_tool(rule.tool, self.tool_names):
                self.doubts.append(f"{key} names a tool that does not exist here: {one_line(rule.tool, 60)}.")
            rules.append(msgspec.structs.replace(rule, is_passing=True))
        return rules

    def _agent(self) -> str | None:
        agent = self.text("agent")
        if not self.choice("context", {"fork": True, "inline": None, "": None}, "fork, or remove the line"):
            if agent or "background" in self.values:
                self.doubts.append("agent and background have no effect without 'context: fork'.")
            return None
        if agent.lower() == "fork":
            raise UsageError("agent must name a definition, such as Explore, and 'fork' is none.")
        return agent or "general-purpose"

    def _other_shell(self) -> str | None:
        if (shell := one_line(self.text("shell"), 40)).lower() in ("", "bash"):
            return None
        self.doubts.append(f"shell {shell!r} is not supported, so its shell insertions are not run. Use bash.")
        return f"the skill asks for the shell {shell}, and only bash is supported."
