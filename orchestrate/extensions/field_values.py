"""The values in front matter that agent definitions, skills and styles have in common."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeVar, get_args

import msgspec

from orchestrate.errors import BadSettingError, UsageError
from orchestrate.extensions.front_matter import folded, resembles
from orchestrate.formats import as_written, plain
from orchestrate.models.catalogue import Effort
from orchestrate.policy.hooks import Hook, read_hooks
from orchestrate.policy.hooks.events import EVENTS
from orchestrate.text import listing, one_line

T = TypeVar("T")

_EFFORTS: dict[str, Effort | None] = {"inherit": None, "": None} | {effort: effort for effort in get_args(Effort)}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "": None}

_RULE = r"@?[\w*][\w*-]*+(?>[./:][\w*-]++)*+(?: ?\((?>[^()]++|\([^()]*+\))*+\))?"
_TOOL_LIST_PART = re.compile(rf"""(?P<rule>{_RULE})|(?P<comma>[,;\n])|[^\S\n]|[\[\]"'`“”]|-(?=\s)|(?P<junk>.)""")
_UNLIKE_A_WORD = re.compile(r"[a-z][A-Z]|__|\(|^LS$")


@dataclass
class FieldValues:
    """Reads one file's values. A bad limit raises `UsageError`; any other bad value is a doubt, and is left out."""

    values: Mapping[str, object]
    tool_names: Collection[str] = ()
    doubts: list[str] = field(default_factory=list)

    def note_unused(self, known: Collection[str]) -> None:
        if unused := [one_line(key, 40) for key in self.values if key not in known]:
            self.doubts.append(f"these fields have no effect: {listing(unused, 20)}.")

    def text(self, key: str) -> str:
        value = self.values.get(key)
        if (text := "" if value is None else as_written(value)) is None:
            raise UsageError(f"{key} must be one value, not a list or a mapping. Put it in quotes.")
        return text.strip()

    def required(self, key: str) -> str:
        if not (text := self.text(key)):
            raise UsageError(f"it has no {key}. Add a '{key}:' line to the front matter.")
        return text

    def items(self, key: str) -> list[object]:
        value = self.values.get(key)
        return value if isinstance(value, list) else [] if value is None else [value]

    def names(self, key: str) -> tuple[str, ...]:
        """A list, or names between commas or spaces."""
        texts = [as_written(item) for item in self.items(key)]
        if None in texts:
            raise UsageError(f"{key} is not a list of names. Write it like '{key}: first, second'.")
        return tuple(dict.fromkeys(re.findall(r"""[^\s,\[\]"'-][^\s,\[\]"']*""", " ".join(filter(None, texts)))))

    def ignore(self, key: str, wanted: str) -> None:
        self.doubts.append(f"{key} {one_line(self.text(key), 40)!r} is ignored. Use {wanted}.")

    def choice(self, key: str, choices: Mapping[str, T | None], wanted: str) -> T | None:
        if (word := folded(self.text(key))) not in choices:
            self.ignore(key, wanted)
        return choices.get(word)

    def switch(self, key: str) -> bool | None:
        return self.choice(key, _SWITCHES, "true or false")

    def effort(self) -> Effort | None:
        return self.choice("effort", _EFFORTS, f"one of {listing(get_args(Effort))}")

    def model(self) -> str | None:
        model = self.text("model")
        if model and not re.fullmatch(r"\w[\w.:/@\[\]-]*", model):
            self.ignore("model", "an alias such as sonnet, or an id. Until then the model is inherited")
            return None
        return None if model.lower() in ("", "inherit") else model

    def rules(self, key: str) -> tuple[str, ...]:
        """Tools, each with or without a pattern."""
        items = self.items(key)
        texts = [item for item in items if isinstance(item, str)]
        known = {tool_of(name) for name in self.tool_names}
        rules = _split_rules(",".join(texts), known) if len(texts) == len(items) else None
        if rules is None:
            raise UsageError(f"{key} is not a list of tools. Write it like '{key}: Read, Grep', or '*' for all.")
        return rules

    def hooks(self, source: str, scope: str) -> tuple[Hook, ...]:
        if lookalike := next((key for key in self.values if key != "hooks" and resembles(key, ("hooks",))), None):
            raise UsageError(f"{one_line(lookalike)!r} looks like hooks but is none. Use 'hooks:', or remove it.")
        try:
            hooks, warnings = read_hooks(plain(self.values.get("hooks")), source)
        except BadSettingError as error:
            raise UsageError(f"{'.'.join(map(str, ('hooks', *error.where)))}: {error}") from error
        self.doubts += [warning.removeprefix(f"{source}: ") for warning in warnings]
        if of_run := {hook.event for hook in hooks if EVENTS[hook.event].is_about_the_run}:
            self.doubts.append(f"hooks for {listing(sorted(of_run))} run only from settings files.")
        return tuple(msgspec.structs.replace(hook, agent=scope) for hook in hooks if hook.event not in of_run)


def tool_of(rule: str) -> str:
    name = rule.partition("(")[0].strip().lower()
    return "agent" if name == "task" else name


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
    if any(tool_of(rule) not in known and not _UNLIKE_A_WORD.search(rule) for rule in spaced):
        return None
    return tuple(dict.fromkeys(rule for group in groups for rule in group))
