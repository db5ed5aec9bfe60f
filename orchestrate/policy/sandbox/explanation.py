"""Tells a model which of a command's failures were the sandbox's doing, and what the user could list to allow them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrate.mailbox.blocks import Block
from orchestrate.policy.sandbox import places
from orchestrate.policy.sandbox.openings import Openings
from orchestrate.policy.sandbox.view import Layout, View, Visibility
from orchestrate.store.files import real_path
from orchestrate.text import listing, well_formed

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
_NO_DOCKER = re.compile(
    r"connect to the Docker (daemon|API)|Is the docker daemon running|(dial|connect|ENOENT).*docker\.sock"
    r"|Error while fetching server API version|Could not find a (valid Docker environment|working container runtime)",
    re.I,
)
_DOCKER = re.compile(r"docker(-compose)?(?= |$)")
_PORT = re.compile(r"(?:(?:localhost|127\.0\.0\.1|::1\]?)(?::|', )|\bport[ =])(\d{2,5})\b")
_MAKES = re.compile(r"cannot (touch|create)|mkdir|\btee:", re.I)
_QUOTED = re.compile(r"['\"‘]([/~][^'\"’]+)['\"’]|: (/[^:]+): ")  # noqa: RUF001
_WORD = re.compile(r"[^\s'\"`‘’;:,=|&<>()]+")  # noqa: RUF001
_MAX_WORDS = 500
_MAX_LINES = 20


@dataclass(frozen=True)
class Explainer:
    view: View
    layout: Layout
    cwd: Path
    home: Path
    refusals: Sequence[str] | None
    """The proxy's, which grow while the command runs. None if the network is open."""

    def explain(self, command: str, output: str, *, failed: bool, must_split: bool = False) -> str:
        """Lines to put after the output, or nothing. Programs word their errors freely, so some are missed.

        `must_split` says that the command has an install among other things.
        """
        notes = [*self._writing(output), *self._reading(command, output, failed)]
        network = list(self._network(output, failed or must_split))
        if network and must_split:
            notes.append(
                "An install reaches the package registry only in a call of its own. Run it alone, and then the rest."
            )
        else:
            notes += [*network, *(self._logins(output) if failed else ())]
        return "".join(f"\n[Sandbox] {note}" for note in notes)

    def blocks(self, command: str, output: str, openings: Openings, *, failed: bool) -> list[Block]:
        """What the output suggests that the command lacked, as far as the user may be asked. Hosts are the proxy's."""
        if _NO_DOCKER.search(output):
            return [Block("docker", well_formed(command), _docker_patterns(well_formed(command)))]
        found = list(self._blocked_paths(command, output, openings))
        if self.refusals is not None and (failed or "curl" in command) and _NO_LISTENER.search(output):
            ports = set(map(int, _PORT.findall(f"{command}\n{output}"))) & places.listening_ports()
            found += [Block("port", str(port)) for port in sorted(ports) if port >= 1024]
        written = {each.target for each in found if each.kind == "write"}
        unique = (each for each in dict.fromkeys(found) if not (each.kind == "read" and each.target in written))
        return list(filter(openings.admits, unique))

    def _blocked_paths(self, command: str, output: str, openings: Openings) -> Iterator[Block]:
        redirected = {self._as_path(word) for word in re.findall(r">\s*[\"']?([^\s;&|\"')]+)", command)}
        lines = (line for line in output.splitlines() if _CANNOT_WRITE.match(line) or _CANNOT_FIND.match(line))
        for line in list(dict.fromkeys(lines))[:_MAX_LINES]:
            quoted = ["".join(groups) for groups in _QUOTED.findall(line)]
            # A line may start with the name of the program that complains.
            words = quoted or [word for word in _WORD.findall(re.sub(r"^\S+: ", "", line)) if "/" in word]
            for path in map(self._as_path, words[:_MAX_LINES]):
                writes = bool(_CANNOT_WRITE.match(line) or _MAKES.search(line)) or path in redirected
                nearest = next(each for each in (path, *path.parents) if places.exists(each))
                is_hidden = self._is_hidden(nearest, is_missed=True)
                if not writes:
                    yield from [Block("read", str(nearest))] if is_hidden and nearest in (path, path.parent) else []
                elif nearest != path and openings.is_too_wide(nearest):
                    # A tool's own new folder, such as ~/.m2. A file cannot be opened before it exists.
                    new = nearest / path.relative_to(nearest).parts[0]
                    if self._is_closed(new) and (new != path or re.search(r"mkdir|create directory", line)):
                        yield Block("write", str(new))
                elif (is_hidden or self._is_closed(nearest)) and os.access(nearest, os.W_OK):
                    yield Block("write", str(nearest))

    def _is_closed(self, path: Path) -> bool:
        return self.view.visibility(path) in (Visibility.HIDDEN, Visibility.READ_ONLY)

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
                "The git directory is read-only: git status, diff and log work. In the user's own checkout, so do "
                "add, commit, branch, switch, fetch and push, if you call git directly. Leave the rest to the user."
            )
        if any(not _OF_GIT.search(line) for line in lines):
            yield (
                f"Commands can write only in {self.layout.root} and $TMPDIR, and not to settings or to paths that a "
                "rule denies. The user can add a folder to sandbox.filesystem.allowWrite."
            )

    def _reading(self, command: str, output: str, failed: bool) -> Iterator[str]:
        complaints = [line for line in output.splitlines() if _CANNOT_FIND.match(line)]
        words = list(dict.fromkeys(_WORD.findall("\n".join([command, *complaints]))))[:_MAX_WORDS]
        paths = dict.fromkeys(self._as_path(word) for word in words if word.strip("./"))  # `..` often undoes a `cd`.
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


def _docker_patterns(command: str) -> tuple[str, ...]:
    """If it calls docker itself, its other parts need not leave the sandbox."""
    from orchestrate.policy.commands.outline import outline  # Late, so that `status` starts sooner.

    parts = outline(command) or []
    if programs := [found[0] for part in parts if (found := _DOCKER.match(part))]:
        return tuple(dict.fromkeys(programs))
    return tuple(dict.fromkeys(parts)) if all(re.fullmatch(r"[\w ./:=@,+-]+", part) for part in parts) else ()
