"""Decides whether one simple command only reads, once its words have been expanded."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrate.policy.commands.findings import Part
from orchestrate.policy.commands.paths import Place
from orchestrate.policy.commands.programs import shell_builtins
from orchestrate.policy.commands.programs.options import NotReadOnlyError, Reading
from orchestrate.policy.commands.programs.read_only import NEVER_WRITE, reading
from orchestrate.policy.commands.shell import disk, variables
from orchestrate.policy.commands.shell.expansion import all_values
from orchestrate.policy.commands.shell.syntax import quoted
from orchestrate.policy.commands.spelling import Layer, Unwrapped, assigned
from orchestrate.policy.commands.state import Outcome, State, merge


@dataclass(frozen=True)
class Judge:
    place: Place
    root: Path
    home: str | None
    trusts_disk: bool
    """Whether files will be as they are now when the command gets to them, since no part of it changes any."""

    def part(self, text: str, peeled: Unwrapped, may_be_read_only: bool) -> Part:
        doubts = [*peeled.doubts, *(doubt for layer in peeled.layers for doubt in _doubts(layer))]
        self.place.findings.doubts += doubts
        read_only = not doubts and self._only_reads(peeled.core) and may_be_read_only
        for layer in peeled.layers:
            self.place.note_mentions(layer.arguments if "/" in _program(layer) else layer.arguments[1:], read_only)
            self.place.note_wipes(layer.name, layer.arguments[1:])
        plain = None if doubts else peeled.plain()
        is_local_git = bool(plain) and may_be_read_only and self._is_local_git(peeled.core)
        return Part(text, peeled.spellings(), plain, read_only, peeled.known_starts(self.trusts_disk), is_local_git)

    def _is_local_git(self, command: Layer) -> bool:
        if command.trusted_name != "git" or command.unsafe_assignments or _has_glob(command):
            return False
        return self.place.is_local_git(all_values(command.arguments[1:]) or (), self.root)

    def _only_reads(self, command: Layer) -> bool:
        names = [assigned(each)[0] for each in command.unsafe_assignments]
        if not command.arguments:
            return all(map(variables.is_local, names))
        if names and (command.trusted_name, names) != ("read", ["IFS"]):
            return False
        try:
            self._note_reading(command)
        except NotReadOnlyError:
            return False
        return True

    def _note_reading(self, command: Layer) -> None:
        name, arguments = command.trusted_name, command.arguments[1:]
        if any(each.is_glob and each.values is None for each in arguments):
            raise NotReadOnlyError
        # Even for `echo`, a glob lists a folder.
        self.place.note_reading(Reading([value for each in arguments if each.is_glob for value in each.values or ()]))
        if name == "export" and arguments and all(variables.is_safe(*assigned(each)) for each in arguments):
            return
        if name == "cd":  # Counted as read, since what follows runs there.
            if (folder := self.place.after_cd(arguments, self.home)) is None:
                raise NotReadOnlyError
            self.place.note_reading(Reading([str(folder)]))
        elif reading := shell_builtins.reading(name, arguments):
            self.place.note_reading(reading)
        else:
            self._note_program(command)

    def _note_program(self, command: Layer) -> None:
        name, words = command.trusted_name, all_values(command.arguments[1:])
        if words is None or (not self.trusts_disk and name not in NEVER_WRITE and _has_glob(command)):
            raise NotReadOnlyError
        if name == "git" and words != ["--version"]:
            self.place.note_git(words, self.root, self.trusts_disk)
        else:
            self.place.note_reading(reading(name, words))

    def outcome(self, peeled: Unwrapped, part: Part, state: State, is_redirected: bool) -> Outcome:
        """What the command does to the shell itself."""
        outer, inner = peeled.layers[0], peeled.layers[-1]
        name, arguments = _program(inner), inner.arguments[1:]
        if name in ("cd", "pushd", "popd"):
            return self._move(peeled, state, is_redirected)
        if name == "read" and part.read_only:
            after = state.setting(dict.fromkeys(shell_builtins.names_read(arguments)))
        elif name == "export" and not any(each.text.startswith("-") or "+=" in each.text for each in arguments):
            after = state.setting(dict(assigned(each) for each in arguments if "=" in each.text))
        elif name in shell_builtins.SET_VARIABLES or (name == "printf" and not part.read_only):
            after = state.forgetting_variables()
        elif not name:
            after = state.setting(dict(map(assigned, inner.assignments)))
        else:
            after = state
        # A wrapper may run it in another process, and a redirect that fails keeps it from running.
        return Outcome.always(after if inner is outer and not is_redirected else merge(state, after))

    def _move(self, peeled: Unwrapped, state: State, is_redirected: bool) -> Outcome:
        command = peeled.layers[-1]
        is_plain = command.name == "cd" or (command.name == "pushd" and len(command.arguments) > 1)
        is_plain = is_plain and not command.assignments and "CDPATH" not in state.variables
        folder = self.place.after_cd(command.arguments[1:], self.home) if is_plain else None
        moved = replace(state, folders=(folder,))
        if len(peeled.layers) > 1:
            return Outcome.always(merge(state, moved))
        can_enter = folder is not None and disk.is_folder(folder) and os.access(folder, os.X_OK)
        return Outcome(moved, moved if can_enter and self.trusts_disk and not is_redirected else state)


def _program(layer: Layer) -> str:
    return layer.arguments[0].text if layer.arguments else ""


def _has_glob(command: Layer) -> bool:
    return any(argument.is_glob for argument in command.arguments)


def _doubts(layer: Layer) -> Sequence[str]:
    if layer.name in shell_builtins.CHANGE_MEANINGS and len(layer.arguments) > 1:
        return [f"{quoted(layer.name)} changes what later commands mean"]
    names = layer.arguments[1:] if layer.name in shell_builtins.TAKE_NAMES else ()
    if layer.name == "printf" and not any(each.text.startswith("-v") or "n" in each.text for each in names[:1]):
        names = ()
    suspects = (each.text for each in (*layer.assignments, *names) if each.literal is not None)
    return [
        f"bash could run the command inside {quoted(text)}" for text in suspects if shell_builtins.hides_command(text)
    ]
