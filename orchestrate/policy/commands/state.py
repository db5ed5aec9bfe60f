"""What is known of the shell's folder and variables at one point of a script, over all branches that lead there."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrate.policy.commands.shell.limits import MAX_FOLDERS


@dataclass(frozen=True)
class State:
    folders: tuple[Path | None, ...]
    """Each that it might be in. None stands for one that is not known."""
    variables: Mapping[str, str | None]
    """Those that the script is sure to have set, with None for a value that is not known."""

    def setting(self, values: Mapping[str, str | None]) -> "State":
        return replace(self, variables={**self.variables, **values})

    def forgetting_variables(self) -> "State":
        """Home stays, so that `~` is still seen for what it most likely is."""
        return replace(
            self, variables={name: self.variables.get(name) if name == "HOME" else None for name in self.variables}
        )


@dataclass(frozen=True)
class Outcome:
    succeeded: State
    failed: State

    @classmethod
    def always(cls, state: State) -> "Outcome":
        return cls(state, state)

    @property
    def either(self) -> State:
        return merge(self.succeeded, self.failed)


def merge(first: State, *others: State) -> State:
    folders = tuple(dict.fromkeys(folder for state in (first, *others) for folder in state.folders))
    if len(folders) > MAX_FOLDERS:
        folders = tuple(dict.fromkeys((None, *folders)))[: MAX_FOLDERS + 1]
    variables = {
        name: value if all(other.variables[name] == value for other in others) else None
        for name, value in first.variables.items()
        if all(name in other.variables for other in others)
    }
    if any("IFS" in state.variables for state in (first, *others)):  # That it may be set is what matters.
        variables["IFS"] = None
    return State(folders, variables)
