"""Tells a model which of a command's failures were the sandbox's doing, and what the user could list to allow them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrate.policy.sandbox import places
from orchestrate.policy.sandbox.view import Layout, View, Visibility
from orchestrate.store.files import real_path
from orchestrate.text import listing

_CANNOT_WRITE = re.compile(
    r".*(Read-only file system|\bEROFS\b|Device or resource busy|Operation not permitted).*", re.I
)
_OF_GIT = re.compile(r"\.git\b|\.lock\b")
_CANNOT_FIND = re.compile(r".*(No such file|\bENOENT\b|not found|not exist|not permitted|[Cc]annot connect).*")
_NO_ROUTE = re.compile(
    r"Network is unreachable|failure in name resolution|Could not resolve host|\b(EAI_AGAIN|ENETUNREACH)\b", re.I
)
_NO_LISTENER = re.compile(r"Connection refused|\bECONNREFUSED\b|Failed to connect to (localhost|127\.)", re.I)
_NO_LOGIN = re.compile(r"\b(E?40[13]|Unauthori[sz]ed|ENEEDAUTH)\b", re.I)
_WORD = re.compile(r"[^\s'\"`‘’;:,=|&<>()]+")  # noqa: RUF001
_MAX_WORDS = 500


@dataclass(frozen=True)
class Explainer:
    view: View
    layout: Layout
    cwd: Path
    home: Path
    refusals: Sequence[str] | None
    """The proxy's, which grow while the command runs. None if the network is open."""

    def explain(self, command: str, output: str, *, failed: bool) -> str:
        """Lines to put after the output, or nothing. Programs word their errors freely, so some are missed."""
        notes = [*self._writing(output), *self._reading(command, output, failed), *self._network(output, failed)]
        notes += self._logins(output) if failed else []
        return "".join(f"\n[Sandbox] {note}" for note in notes)

    def _logins(self, output: str) -> Iterator[str]:
        redacted = [
            str(each.path) for each in self.view.grants if each.source and each.source.parent == self.layout.copies
        ]
        if redacted and _NO_LOGIN.search(output):
            yield (
                f"Commands see {listing(redacted, 3)} without credentials. To show a file whole, the user can add it "
                "to sandbox.filesystem.allowRead."
            )

    def _writing(self, output: str) -> Iterator[str]:
        lines = [line for line in output.splitlines() if _CANNOT_WRITE.match(line)]
        if any(_OF_GIT.search(line) for line in lines):
            yield (
                "The git directory is read-only: git status, diff and log work, but add, commit, stash and checkout "
                "do not. Leave your changes in the files."
            )
        if any(not _OF_GIT.search(line) for line in lines):
            yield (
                f"Commands can write only in {self.layout.root} and $TMPDIR, and not to settings or to paths that a "
                "rule denies. The user can add a folder to sandbox.filesystem.allowWrite."
            )

    def _reading(self, command: str, output: str, failed: bool) -> Iterator[str]:
        complaints = [line for line in output.splitlines() if _CANNOT_FIND.match(line)]
        words = list(dict.fromkeys(_WORD.findall("\n".join([command, *complaints]))))[:_MAX_WORDS]
        paths = dict.fromkeys(self._as_path(word) for word in words)
        hidden = [path for path in paths if self._is_hidden(path, is_missed=failed or bool(complaints))]
        if hidden:
            yield (
                f"Hidden from commands: {listing(map(str, hidden), 3)}. Unless a rule denies it, the user can add a "
                "path to sandbox.filesystem.allowRead, or a socket to sandbox.network.allowUnixSockets."
            )

    def _network(self, output: str, failed: bool) -> Iterator[str]:
        if self.refusals is None:
            return
        yield from self.refusals
        if _NO_ROUTE.search(output):
            yield (
                "There is no direct network. Programs that honour HTTPS_PROXY can reach the hosts that the user lists "
                "in sandbox.network.allowedDomains."
            )
        if failed and _NO_LISTENER.search(output):
            yield (
                "localhost has only the servers that you started. For one on the user's machine, they can add its "
                "port to sandbox.network.hostPorts."
            )

    def _as_path(self, word: str) -> Path:
        expanded = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: str(self.home), word.replace("\0", ""))
        return real_path(os.path.normpath(self.cwd / expanded))

    def _is_hidden(self, path: Path, *, is_missed: bool) -> bool:
        grant = self.view.grant_for(path)
        if grant.visibility is Visibility.PRIVATE and grant.source:
            return is_missed and places.exists(path) and not places.exists(grant.source / path.relative_to(grant.path))
        return grant.visibility is Visibility.HIDDEN and places.exists(path)
