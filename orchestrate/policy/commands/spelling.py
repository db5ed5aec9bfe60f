"""Removes wrappers such as `env` and `sudo` from a command, and lists the spellings that rules are matched against."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from orchestrate.policy.commands.programs import git, shell_builtins
from orchestrate.policy.commands.programs.wrappers import unwrap
from orchestrate.policy.commands.shell import variables
from orchestrate.policy.commands.shell.expansion import Argument
from orchestrate.policy.commands.shell.limits import StepBudget
from orchestrate.policy.commands.shell.syntax import quoted

_ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)\+?=(.*)", re.DOTALL)
_SYSTEM_FOLDERS = ("/bin", "/usr/bin")


@dataclass(frozen=True)
class Layer:
    """A command, either as it was written or as it is inside a wrapper."""

    assignments: Sequence[Argument]
    """Each as `NAME=value`."""
    arguments: Sequence[Argument]
    """The program comes first."""

    @property
    def name(self) -> str:
        """The program, wherever it is kept. Some file systems ignore the case of letters."""
        return self.arguments[0].text.rpartition("/")[2].lower() if self.arguments else ""

    @property
    def trusted_name(self) -> str:
        """The program, unless it may be one that an agent has written."""
        folder, slash, name = (self.arguments[0].literal or "" if self.arguments else "").rpartition("/")
        return name if not slash or folder in _SYSTEM_FOLDERS else ""

    @property
    def unsafe_assignments(self) -> list[Argument]:
        return [each for each in self.assignments if not variables.is_safe(*assigned(each))]


@dataclass
class Unwrapped:
    layers: list[Layer]
    """From the outside in."""
    core: Layer
    """What is left when only harmless wrappers and safe assignments are taken off."""
    doubts: list[str] = field(default_factory=list)

    def spellings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(text for layer in self.layers for text in _spellings(layer) if text))

    def known_starts(self, trusts_disk: bool) -> tuple[str, ...]:
        starts: list[str] = []
        for layer in self.layers:
            for index, argument in enumerate(layer.arguments):
                if argument.values is None or (argument.is_glob and not trusts_disk):
                    known = re.split(r"[^\w./-]", argument.text)[0]
                    starts += _forms([*(each.text for each in layer.arguments[:index]), known])
                    break
        return tuple(dict.fromkeys(starts))

    def plain(self) -> str | None:
        if any(map(variables.chooses_code, self._names_set())):
            return None
        # Quoted where a space could make one word pass for an assignment and a program.
        assignments = [_quoted_assignment(each) for each in self.core.unsafe_assignments]
        words = [each.text for each in self.core.arguments if each.text or each.values]
        words[:1] = [shlex.quote(word) if re.search(r"\s", word) else word for word in words[:1]]
        return " ".join([*assignments, *words])

    def _names_set(self) -> Iterator[str]:
        for layer in self.layers:
            declared = layer.arguments[1:] if layer.name in shell_builtins.DECLARE else ()
            yield from (assigned(each)[0] for each in (*layer.assignments, *declared))


def assigned(assignment: Argument) -> tuple[str, str | None]:
    name, _, value = assignment.text.partition("=")
    return name.strip("\"'+"), None if assignment.literal is None else value


def peel(outer: Layer, budget: StepBudget) -> Unwrapped:
    peeled = Unwrapped([], outer)
    waiting = [(outer, False)]
    while waiting:
        layer, is_guess = waiting.pop(0)
        budget.spend(1 + sum(len(each.text) + 20 for each in layer.arguments) // 200)
        peeled.layers.append(layer)
        if not layer.arguments:
            continue
        if layer.arguments[0].literal is None and not is_guess:
            peeled.doubts.append(f"the program {quoted(layer.arguments[0].text)} is known only when it runs")
        if not (wrapped := unwrap(layer.name, layer.arguments[1:])):
            continue
        peeled.doubts += filter(None, [wrapped.doubt])
        inner = [_layer(command) for command in wrapped.commands]
        waiting += [(each, is_guess or len(inner) > 1) for each in inner]
        is_transparent = wrapped.is_harmless and layer.trusted_name == layer.name and not layer.unsafe_assignments
        if layer is peeled.core and is_transparent and not inner[0].assignments:
            peeled.core = inner[0]
    return peeled


def _layer(words: Sequence[Argument]) -> Layer:
    count = 0
    while count < len(words) and words[count].is_single and _ASSIGNMENT.match(words[count].text):
        count += 1
    return Layer(words[:count], words[count:])


def _quoted_assignment(assignment: Argument) -> str:
    name, _, value = assignment.text.partition("=")
    return f"{name}={shlex.quote(value)}" if re.search(r"\s", value) else assignment.text


def _spellings(layer: Layer) -> Iterator[str]:
    written = [each.text for each in layer.arguments if each.text or each.values]
    matched = [value for each in layer.arguments for value in (each.values if each.is_glob else None) or [each.text]]
    yield " ".join([*(each.text for each in layer.assignments), *written])
    yield from (form.strip() for words in (written, matched) if words for form in _forms(words))


def _forms(words: Sequence[str]) -> Iterator[str]:
    name = words[0].rpartition("/")[2].lower()
    yield " ".join(words)
    yield " ".join([name, *words[1:]])
    if name == "git":
        yield " ".join([name, *git.without_global_options(words[1:])])
    elif name.startswith("git-"):
        yield " ".join(["git", name.removeprefix("git-"), *words[1:]])
