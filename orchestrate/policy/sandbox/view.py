"""What a sandboxed command sees of the file system: the system read-only, and of the user's files only a few."""

import hashlib
import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from glob import escape
from pathlib import Path

from orchestrate.errors import OrchestrateError
from orchestrate.policy.sandbox import places, toolchains, variables
from orchestrate.policy.sandbox.redaction import redacted
from orchestrate.policy.sandbox.settings import SandboxSettings
from orchestrate.store.files import real_path, write_atomically
from orchestrate.store.location import passwords_in, secret_files_of, store_url

_MIN_SECRET_LENGTH = 8
_TOO_BIG_TO_SEARCH = (".git", "node_modules", ".venv")


@dataclass(frozen=True)
class Layout:
    """The folders of one agent's sandbox. The runtime chooses the first four, and their paths hold no links."""

    root: Path
    scratch: Path
    """Also stands in for /tmp."""
    cache: Path
    """Stands in for ~/.cache. It must lie where no command can write, like every folder that is mounted."""
    shared: tuple[Path, ...] = ()
    """Writable too."""
    package_store: Path | None = None
    """One of the user's, for which a folder of the agent's own stands in."""
    original: Path | None = None
    """The user's checkout, if `root` is a copy of it. What the settings deny there, they deny in the copy."""
    untracked: frozenset[Path] = frozenset()
    """What git does not track in `original`. It is hidden unless the user lists it."""
    project: Path | None = None
    """The top of the user's checkout, if that is not `root`."""
    named: tuple[Path, ...] = ()
    """What the user's own commands name. It is shown, and a program among it counts like those on PATH."""
    with_logins: tuple[Path, ...] = ()
    """Settings files that are shown without their credentials."""
    needed: tuple[Path, ...] = ()
    """Visible, even inside a hidden folder."""
    hidden: tuple[Path, ...] = ()
    read_only: tuple[Path, ...] = ()
    """One that does not exist cannot be made, if its folder does exist."""
    has_rules: bool = False
    """Whether `hidden` and `read_only` hold the results of a search, which cannot look into a closed folder."""
    git_settings: tuple[tuple[str, str], ...] = ()
    git_pointer: Path | None = None
    """Stands in for the `.git` file of `root`."""
    decoded: Path | None = None
    """Holds the text of files of `root`, under the same names. What is denied there is denied here."""
    nests: bool = False
    """The command may start a sandbox of its own."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """What the user's shell adds to the user's own. They are filtered already, and may name further toolchains."""

    @property
    def copies(self) -> Path:
        """Holds the redacted settings files, where no command can write."""
        return self.cache.with_name(f"{self.cache.name}+settings")


class Visibility(Enum):
    READ_ONLY = auto()
    WRITABLE = auto()
    HIDDEN = auto()
    PRIVATE = auto()
    """Replaced by a writable folder of the agent's own."""
    LINK = auto()
    """A link in a folder that is hidden or replaced, made again. What it leads to has its own visibility."""


@dataclass(frozen=True)
class Grant:
    path: Path
    visibility: Visibility
    source: Path | None = None
    """What appears at `path`, if that is something else. A private folder without one lasts for one command."""


class View:
    """The deepest grant above a path decides."""

    def __init__(self) -> None:
        self._grants: dict[Path, Grant] = {}
        self.reserved: list[Path] = []
        """Read-only names in writable folders, as they were given: they may be links, or not exist."""

    def __contains__(self, path: Path) -> bool:
        return path in self._grants

    @property
    def grants(self) -> list[Grant]:
        """Sorted so that a folder comes before what is in it."""
        return sorted(self._grants.values(), key=lambda grant: (len(grant.path.parts), grant.path))

    def grant_for(self, path: Path) -> Grant:
        found = (self._grants[each] for each in (path, *path.parents) if each in self._grants)
        return next(found, Grant(Path("/"), Visibility.READ_ONLY))

    def visibility(self, path: Path) -> Visibility:
        return self.grant_for(path).visibility

    def is_covered(self, path: Path) -> bool:
        return self.visibility(path) in (Visibility.HIDDEN, Visibility.PRIVATE)

    def has_grants_below(self, path: Path) -> bool:
        return any(path in each.parents for each in self._grants)

    def is_exposed(self, path: Path) -> bool:
        """Whether a command could put something else in its place."""
        return self.visibility(path.parent) is Visibility.WRITABLE

    def pinned(self) -> list[Path]:
        """Folders that must keep their names, deepest first. A rename would carry a file away from its rule."""
        guarded = [grant.path for grant in self.grants if grant.visibility is not Visibility.WRITABLE] + self.reserved
        folders = {folder for path in guarded for folder in path.parents}
        loose = (each for each in folders if each not in self._grants and self.visibility(each) is Visibility.WRITABLE)
        return sorted(loose, reverse=True)

    def set(self, path: Path, visibility: Visibility, source: Path | None = None) -> None:
        self._grants[path] = Grant(path, visibility, source)

    def hide(self, path: Path) -> None:
        if places.exists(path) and path.parents and not path.is_relative_to("/dev"):
            self.set(path, Visibility.HIDDEN)

    def drop(self, path: Path) -> None:
        del self._grants[path]


def plan_view(layout: Layout, settings: SandboxSettings, environment: Mapping[str, str], *, mounts: bool) -> View:
    """Looks at the disk. `environment` is the user's own. Without `mounts`, no folder can stand in for another."""
    hidden = [real_path(path) for path in layout.hidden]
    writable = _own_folders(layout) + _usable(settings.allow_write, [*hidden, *filter(None, [layout.original])])
    listed = [*_usable(settings.allow_read + settings.unix_sockets, hidden), *writable]

    view, tools = _default_view(layout, environment, listed, writable, mounts=mounts)
    for path in secret_by_default(settings, environment):
        view.hide(path)
    for path in listed:
        view.set(path, Visibility.WRITABLE if _is_within(path, writable) else Visibility.READ_ONLY)
    files = (*toolchains.settings_files(environment), *layout.with_logins)
    passed = variables.passed(environment, settings)
    for path in files:
        if not _is_within(real_path(path), map(Path, settings.allow_read)):
            _show_redacted(view, path, layout, writable, passed, mounts=mounts)
    denied = [*hidden, *map(real_path, matches(settings.deny_read, layout))]
    if layout.decoded:
        denied += [layout.decoded / each.relative_to(layout.root) for each in denied if layout.root in each.parents]
    _hide_denied(view, denied, [*listed, *map(real_path, layout.needed)])
    if layout.has_rules or settings.deny_read or settings.deny_write:
        for path in _closed_folders(layout.root):
            view.hide(path)
    config = filter(places.exists, [places.home_of(environment) / ".config"])
    _protect(view, layout, [*layout.read_only, *matches(settings.deny_write, layout)], environment, config)
    _replace_git_pointer(view, layout, mounts=mounts)
    _drop_what_changes_nothing(view)
    ways_in = (*tools, *files, *places.named_by(environment, "HOME"), *places.caches(environment))
    to_listed = places.links_towards(listed, places.home_of(environment))
    _keep_links(view, filter(places.exists, (*ways_in, *to_listed)), mounts=mounts)
    return view


def plan_program_view(layout: Layout, environment: Mapping[str, str], *, mounts: bool) -> View:
    """For a program that keeps the user's home and logins. Only the checkout and the runtime's files are closed."""
    view = View()
    view.set(Path("/"), Visibility.WRITABLE)
    for path in filter(places.exists, map(real_path, (*layout.needed, *filter(None, [layout.original])))):
        view.set(path, Visibility.READ_ONLY)
    for path in layout.hidden:
        view.hide(real_path(path))
    for path in _own_folders(layout):
        view.set(path, Visibility.WRITABLE)
    _protect(view, layout, layout.read_only, environment)
    _replace_git_pointer(view, layout, mounts=mounts)
    _drop_what_changes_nothing(view)
    # A mount cannot be renamed. Unlike a pin, it leaves the program free to start a sandbox of its own.
    for folder in view.pinned() if mounts else ():
        view.set(folder, Visibility.WRITABLE)
    return view


def _replace_git_pointer(view: View, layout: Layout, *, mounts: bool) -> None:
    pointer = layout.root / ".git"
    if mounts and layout.git_pointer and pointer.is_file() and not pointer.is_symlink():
        view.set(pointer, Visibility.READ_ONLY, layout.git_pointer)


def _own_folders(layout: Layout) -> list[Path]:
    own = [layout.root, layout.scratch, *layout.shared]
    for folder in (*own, layout.cache):
        if real_path(folder) != folder:
            raise OrchestrateError(f"{folder} was replaced by a link, so no command can run there.")
    return own


def _default_view(
    layout: Layout, environment: Mapping[str, str], listed: Sequence[Path], writable: Sequence[Path], *, mounts: bool
) -> tuple[View, set[Path]]:
    """The view before settings apply, and the toolchains' paths with their links unresolved."""
    view, home = View(), places.home_of(environment)
    personal = places.personal_folders(environment, layout.project or layout.root)
    # A checkout that holds the home, as one of dotfiles does, is treated as the home is.
    originals = [each for each in [layout.original] if each and not home.is_relative_to(each)]
    for path in originals:
        view.set(path, Visibility.READ_ONLY)
    for path in (*personal, *layout.untracked):
        if not _is_within(path, listed):
            view.hide(path)
    if mounts:
        _replace_shared_folders(view, layout, environment)
    else:
        view.set(layout.cache, Visibility.WRITABLE)
    tools = _show_toolchains(view, layout, environment, writable, originals, {*personal, *originals})
    for path in filter(places.exists, map(real_path, layout.needed)):
        view.set(path, Visibility.READ_ONLY)
    return view, tools


def _replace_shared_folders(view: View, layout: Layout, environment: Mapping[str, str]) -> None:
    for folder in places.runtime_folders(environment):
        view.hide(folder)
    for folder in filter(places.exists, map(real_path, places.TEMPORARY_FOLDERS)):
        view.set(folder, Visibility.PRIVATE, layout.scratch)
    for folder in map(real_path, places.caches(environment)):
        view.set(folder, Visibility.PRIVATE, layout.cache)
    if layout.package_store:
        (own := layout.cache.with_name(f"{layout.cache.name}+store")).mkdir(exist_ok=True)
        view.set(real_path(layout.package_store), Visibility.PRIVATE, own)


def _show_toolchains(
    view: View,
    layout: Layout,
    environment: Mapping[str, str],
    writable: Sequence[Path],
    originals: Sequence[Path],
    never_whole: set[Path],
) -> set[Path]:
    def is_trusted(path: Path) -> bool:
        """Where an agent can write, it could have made the path a link to something secret."""
        return not any(_is_within(real_path(each), [*writable, *originals]) for each in (path, *path.parents))

    named = (each for each in layout.named if is_trusted(each) or real_path(each) == each)
    programs = (*places.programs_we_run(environment), *filter(Path.is_file, layout.named))
    environments = (each.parent.parent for each in layout.named if places.exists(each.parent.parent / "pyvenv.cfg"))
    shown = {
        *(path for path in toolchains.usual_folders(environment) if places.exists(path) and is_trusted(path)),
        *toolchains.installations(
            programs, {*never_whole, real_path(places.home_of(environment) / ".local")}, is_trusted
        ),
        *named,
        *(each for each in environments if real_path(each) == each),
    }
    for path in sorted(map(real_path, filter(places.exists, shown))):
        is_too_much = any(folder.is_relative_to(path) for folder in never_whole)
        is_hidden = view.is_covered(path) and not _is_within(path, writable)
        if is_hidden and not is_too_much and (path not in view or path in layout.untracked):
            view.set(path, Visibility.READ_ONLY)
    return shown


def _keep_links(view: View, paths: Iterable[Path], *, mounts: bool) -> None:
    """A hidden folder loses its links too, and tools look for their files by way of those."""
    for link in sorted(places.links_on_the_way(paths)):
        if link in view or not view.is_covered(link):
            continue
        around, target = view.grant_for(link), real_path(link)
        # Directly in an agent's own folder a link would outlast the command, and be in the way of the next.
        if mounts and not (around.source and around.path == link.parent):
            view.set(link, Visibility.LINK, target)
        elif (shown := view.grant_for(target)).visibility is Visibility.READ_ONLY and not view.has_grants_below(target):
            view.set(link, Visibility.READ_ONLY, shown.source or target)


def _show_redacted(
    view: View, path: Path, layout: Layout, writable: Sequence[Path], passed: Container[str], *, mounts: bool
) -> None:
    target = real_path(path)
    if not (places.exists(path) and path.is_file()) or (
        path != target and _is_within(real_path(path.parent), writable)
    ):
        return
    with suppress(PermissionError):
        text = os.fsdecode(target.read_bytes())
        source, safe = target, redacted(text, passed)
        if safe != text:
            source = layout.copies / hashlib.sha256(data := os.fsencode(safe)).hexdigest()
            if not source.exists():
                layout.copies.mkdir(exist_ok=True)
                write_atomically(source, data)
        if source != target and not mounts:
            view.hide(target)
        elif source != target or view.is_covered(target):
            view.set(target, Visibility.READ_ONLY, source)


def _hide_denied(view: View, denied: Sequence[Path], listed: Sequence[Path]) -> None:
    """Hide the denied paths, and whatever below them is shown only by default."""
    for grant in view.grants:
        if (
            grant.visibility is Visibility.READ_ONLY
            and _is_within(grant.path, denied)
            and not _is_within(grant.path, listed)
        ):
            view.drop(grant.path)
    for path in denied:
        view.hide(path)


def secret_by_default(settings: SandboxSettings, environment: Mapping[str, str]) -> set[Path]:
    secrets = [
        value
        for name, value in environment.items()
        if len(value) >= _MIN_SECRET_LENGTH
        and (name.endswith(("_KEY", "_TOKEN", "_SECRET", "PASSWORD")) or name in settings.hidden_variables)
    ]
    url = store_url(environment) or ""
    files = (*places.credentials(environment, [*secrets, *passwords_in(url)]), *map(Path, secret_files_of(url)))
    return {*map(real_path, filter(places.exists, files)), *places.listening_sockets()}


def _protect(
    view: View, layout: Layout, denied: Sequence[Path], environment: Mapping[str, str], also: Iterable[Path] = ()
) -> None:
    real_denied, kept = set(map(real_path, denied)), (layout.scratch, layout.cache, *layout.shared)
    for grant in view.grants:
        is_denied = not real_denied.isdisjoint((grant.path, *grant.path.parents))
        if grant.visibility is Visibility.WRITABLE and is_denied and grant.path not in kept:
            view.set(grant.path, Visibility.READ_ONLY)
    for path in sorted({*denied, *also, *places.programs_we_run(environment), *places.start_up_files(environment)}):
        name, target = real_path(path.parent) / path.name, real_path(path)
        if view.is_exposed(name) and name.is_symlink():
            view.reserved.append(name)
        if (
            view.visibility(target) is Visibility.WRITABLE
            and target not in (layout.root, *kept)
            and target.parent.is_dir()
        ):
            if places.exists(target) or os.access(target.parent, os.W_OK | os.X_OK):
                view.set(target, Visibility.READ_ONLY)
                view.reserved.append(target)
            else:  # We cannot reserve the name, and a command could `chmod` its way to it.
                view.set(target.parent, Visibility.READ_ONLY)


def _closed_folders(root: Path) -> Iterator[Path]:
    """One command could close a folder to keep a denied file from being found, and the next could open it again."""
    pending = [root]
    while pending:
        folder = pending.pop()
        if not os.access(folder, os.R_OK | os.X_OK):
            yield folder
        elif folder.name not in _TOO_BIG_TO_SEARCH:
            with suppress(OSError), os.scandir(folder) as entries:
                pending += [Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False)]


def _drop_what_changes_nothing(view: View) -> None:
    for grant in view.grants:
        around = view.visibility(grant.path.parent)
        is_covered = grant.visibility is Visibility.HIDDEN and around is Visibility.PRIVATE
        is_itself = grant.source in (None, grant.path)
        if grant.path.parents and is_itself and (grant.visibility is around or is_covered):
            view.drop(grant.path)


def _is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _usable(listed: Iterable[str], closed: Sequence[Path]) -> list[Path]:
    """A listed path had no link in it when the settings were read. If it has one now, an agent may have made it."""
    paths = filter(places.exists, map(Path, listed))
    return [path for path in paths if real_path(path) == path and not _is_within(path, closed)]


def matches(patterns: Iterable[str], layout: Layout) -> list[Path]:
    """A pattern with no wildcard stands for its path even if nothing is there."""
    from wcmatch import glob  # Late, so that the commands that only look start sooner.

    found = []
    original = f"{escape(str(layout.original))}/"
    for pattern in patterns:
        is_in_project = layout.original and f"{pattern}/".startswith(original)
        copied = [f"{escape(str(layout.root))}/{pattern[len(original) :]}"] if is_in_project else []
        for each in (pattern, *copied):
            is_plain = not any(wildcard in each for wildcard in "*?[")
            found += [each] if is_plain else glob.glob(each, flags=glob.GLOBSTAR | glob.DOTGLOB)
    return [Path(each) for each in found]
