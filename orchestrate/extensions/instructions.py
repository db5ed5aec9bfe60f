"""Instruction files: CLAUDE.md and its relatives or else AGENTS.md, rules, and what those import. All of it blocks.

A repository, or an agent in its worktree, can point a link or an import at any private file. So each is judged by where
it really leads.
"""

import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from orchestrate.errors import UsageError
from orchestrate.extensions.front_matter import parse_page
from orchestrate.extensions.origins import Walk
from orchestrate.formats import as_written
from orchestrate.store.files import open_real, real_path
from orchestrate.text import MB, decode_user_text

Scope = Literal["Managed", "User", "Project", "Local"]

_MAX_HOPS = 4
_CLAUDE_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_RULE_FOLDERS = (".claude/rules", ".orchestrate/rules")
_FENCE_OR_COMMENT = re.compile(r"(^ {0,3}(`{3,}|~{3,}).*?(?:^ {0,3}\2|\Z))|^ {0,3}<!--.*?-->[ \t]*\n?", re.S | re.M)
_IMPORT = re.compile(r"""(?<![^\s(\[*"'])@((?>\\ |[^\s#@])++)""")
_PUNCTUATION = ".,;:!?)]*\"'"
_FRONT_MATTER = re.compile(r"\s*+---+\s*+[\w-]+ *+:")
_PATHS_LINE = re.compile(r"^[ \t]*+(paths|globs)[ \t]*+:", re.I | re.M)
_RULE_LINE = re.compile(r"^[ \t]*+---+[ \t]*+$", re.M)
_GLOB = re.compile(r"(?>\{[^{}\n]*+\}|[^,\n])++")
_KEYS = {"paths": "paths", "globs": "paths", "description": "description"}


@dataclass(frozen=True)
class Places:
    directory: Path
    """Where the agent starts, in the user's own files."""
    project: Path
    home: Path
    personal: Sequence[Path] = ()
    """With links resolved, like `directory` and `project`."""
    managed: Sequence[Path] = ()
    copy: Path | None = None
    """A worktree that stands in for `project`. Its files win, since tasks may have changed them."""

    def located(self, path: Path) -> Path:
        return self.copy / path.relative_to(self.project) if self.copy and path.is_relative_to(self.project) else path

    def as_users(self, path: Path) -> Path:
        return self.project / path.relative_to(self.copy) if self.copy and path.is_relative_to(self.copy) else path

    def label(self, path: Path) -> str:
        """For the model. A path in the user's checkout would lead it out of its worktree."""
        if not self.copy:
            return str(path)
        return os.path.relpath(path, self.directory) if path.is_relative_to(self.project) else path.name


@dataclass(frozen=True)
class Instructions:
    source: Path
    """With links resolved, and never in a worktree."""
    text: str
    scope: Scope
    globs: tuple[str, ...] = ()
    """If set, it is loaded only once an agent uses a file that matches. So are its imports."""
    importer: Path | None = None


@dataclass
class Finder:
    places: Places
    may_read: Callable[[Path], bool] = lambda _: True
    is_approved: Callable[[Path], bool] = lambda _: False
    """Whether the repository's files may lead to this file or folder, which is outside the project."""
    is_skipped: Callable[[Path], bool] = lambda _: False
    """Never asked of the user's own files or the managed ones, which a repository could then turn off."""
    problems: list[str] = field(default_factory=list)
    ways_out: list[tuple[Path, Path]] = field(default_factory=list)
    """Each file of the repository's that leads outside, and where to."""

    def for_project(self) -> list[Instructions]:
        """The managed files, the user's, each folder's from the filesystem's root down, and the project's rules."""
        places = self.places
        found = [
            *(each for folder in places.managed for each in self._own(folder, "Managed")),
            *(each for folder in places.personal for each in self._own(folder, "User")),
        ]
        for path in self._files_in(self._levels, _CLAUDE_FILES) or self._files_in(self._levels, ["AGENTS.md"]):
            found += self._with_imports(path, _scope_of(path))
        for folder in (level for level in self._levels if level.is_relative_to(places.project)):
            for name in _RULE_FOLDERS:
                found += self._project_rules(folder / name)
        first: dict[tuple[str, tuple[str, ...]], Instructions] = {}
        for each in found:  # By text, since CLAUDE.md is so often a copy of another file.
            first.setdefault((each.text, each.globs), each)
        return list(first.values())

    def for_folder(self, folder: Path) -> list[Instructions]:
        """Those of a folder in the project, unless `for_project` has them."""
        if folder in self._levels:
            return []
        paths = self._files_in([folder], _CLAUDE_FILES)
        if not paths and not self._files_in(self._levels, _CLAUDE_FILES):
            paths = self._files_in([folder], ["AGENTS.md"])
        allowed = filter(self.may_read, paths)
        return [each for path in allowed for each in self._with_imports(path, _scope_of(path))]

    @property
    def _levels(self) -> list[Path]:
        return [*reversed(self.places.directory.parents), self.places.directory]

    def _own(self, folder: Path, scope: Scope) -> Iterator[Instructions]:
        if path := _spelt_anyhow(folder / "CLAUDE.md"):
            yield from self._with_imports(path, scope)
        for path in Walk(self.problems).files(folder / "rules"):
            yield from self._with_imports(path, scope, is_rule=True)

    def _files_in(self, folders: Iterable[Path], names: Sequence[str]) -> list[Path]:
        wanted = [folder / name for folder in folders for name in names]
        wanted = [path for path in wanted if real_path(path.parent) not in self.places.personal]
        found = (_spelt_anyhow(self.places.located(path)) or _spelt_anyhow(path) for path in wanted)
        return list(filter(None, found))

    def _project_rules(self, folder: Path) -> Iterator[Instructions]:
        """The checkout may have more than the worktree: those that git ignores."""
        if real_path(folder.parent) in self.places.personal:
            return
        tops = dict.fromkeys([folder, self.places.located(folder)])
        found = ((top, path) for top in tops for path in Walk(self.problems, self._may_follow).files(top))
        paths = {path.relative_to(top): path for top, path in found}
        for name in sorted(paths):
            yield from self._with_imports(paths[name], "Project", is_rule=True)

    def _with_imports(self, first: Path, scope: Scope, *, is_rule: bool = False) -> list[Instructions]:
        """Breadth first, so that each file is reached by its fewest hops."""
        if scope in ("Project", "Local") and (
            self.is_skipped(self.places.as_users(first)) or not self._may_follow(first)
        ):
            return []
        found: list[Instructions] = []
        queue: deque[tuple[Path, Path | None, int]] = deque([(real_path(first), None, 0)])
        seen, globs = {real_path(first)}, tuple[str, ...]()
        while queue:
            path, importer, hops = queue.popleft()
            try:
                text = read_text(path)
                if is_rule and not importer:
                    globs, text = split_rule(text, str(self.places.as_users(path)))
            except UsageError as error:
                self.problems.append(str(error))
                continue
            found.append(Instructions(self.places.as_users(path), without_comments(text), scope, importer=importer))
            for word in imports_in(found[-1].text) if hops < _MAX_HOPS else ():
                if (target := self._import(word, path, first, scope)) and target not in seen:
                    seen.add(target)
                    queue.append((target, found[-1].source, hops + 1))
        return [replace(each, globs=globs) for each in found if each.text]

    def _import(self, word: str, importer: Path, first: Path, scope: Scope) -> Path | None:
        places, source = self.places, self.places.as_users(importer)
        named = Path(os.path.normpath(places.home / word[2:] if word.startswith("~/") else source.parent / word))
        path = next(filter(os.path.isfile, (places.located(named), named)), None)
        if path is None:
            if word.lower().endswith(".md"):
                self.problems.append(f"{source} imports {word}, and there is no such file.")
            return None
        if not (self.may_read(named) and self.may_read(real := real_path(path))):
            self.problems.append(f"{source} imports {word}, which a rule keeps agents from reading. It is left out.")
            return None
        is_users_word = scope in ("Managed", "User") and not source.is_relative_to(places.project)
        return real if is_users_word or self._may_lead(importer, real, first) else None

    def _may_follow(self, path: Path) -> bool:
        """For a file or folder that may be a link, or lie behind one."""
        if (real := real_path(path)) == path:
            return True
        is_shared = real.name.lower() in ("claude.md", "claude.local.md", "agents.md") and real.is_file()
        return self.may_read(real) and (is_shared or self._may_lead(path, real, path))

    def _may_lead(self, origin: Path, real: Path, first: Path) -> bool:
        """`first` is the instruction file with which the chain began."""
        places, top = self.places, self.places.as_users(first)
        if places.copy and real.is_relative_to(places.copy):
            return True
        if real.is_relative_to(places.project):
            if self._is_as_the_user_has_it(origin):
                return True
            self.problems.append(f"{origin} has changed, and leads to {real}, outside its worktree. That is not read.")
            return False
        # An agent can edit CLAUDE.md, and a later `--trust` approves unseen. So trust reaches no key, only Markdown.
        can_be_trusted = real.suffix.lower() == ".md" or os.path.isdir(real)  # noqa: PTH112
        if top.is_relative_to(places.project):
            self.ways_out += [(top, real)] if can_be_trusted else []
        elif real.is_relative_to(top.parent) and not places.as_users(origin).is_relative_to(places.project):
            return True  # A folder above the project is no part of the repository.
        if not self.is_approved(real):
            trust = ", or have the project's top CLAUDE.md or a rule lead to it, and type: orchestrate trust"
            self.problems.append(
                f"{places.as_users(origin)} leads out of the project, to {real}, which is not read. "
                f"Make that a copy{trust if can_be_trusted else '.'}"
            )
        return self.is_approved(real)

    def _is_as_the_user_has_it(self, path: Path) -> bool:
        """Whether the worktree's file is unchanged. An agent could edit it to import closed files of the checkout."""
        theirs = self.places.as_users(path)
        try:
            return theirs == path or (not path.is_symlink() and read_text(path) == read_text(real_path(theirs)))
        except UsageError:
            return False


def read_text(real: Path, max_bytes: int = MB) -> str:
    """For a path that has been resolved and judged. It fails if a link has been put in its way since."""
    try:
        with open(real, "rb", opener=open_real) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise UsageError(f"{real} is not a readable file. Repair or remove it.")
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {real}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise UsageError(f"{real} is larger than the limit of {max_bytes // MB} MB. Split it or shorten it.")
    if "\0" in (text := decode_user_text(data, str(real))):
        raise UsageError(f"{real} is not readable text. Save it as UTF-8.")
    return text


def _scope_of(path: Path) -> Scope:
    return "Local" if ".local." in path.name.lower() else "Project"


def _spelt_anyhow(path: Path) -> Path | None:
    try:  # A folder above the project can be huge, and making a `Path` of each entry is slow.
        names = [each for each in os.listdir(path.parent) if each.lower() == path.name.lower()]  # noqa: PTH208
    except OSError:
        return None
    return next(filter(os.path.isfile, map(path.with_name, sorted(names))), None)


def without_comments(text: str) -> str:
    """Drop HTML comments that start a line, except inside fenced code."""
    return _FENCE_OR_COMMENT.sub(lambda match: match[1] or "", text).strip()


def imports_in(text: str) -> list[str]:
    """The words after `@`, outside code. Only the disk can tell a file from a handle or a decorator."""
    if not _IMPORT.search(text):
        return []
    from markdown_it import MarkdownIt

    # With no emphasis, so that `__init__.py` stays in one piece.
    parser = MarkdownIt("zero").enable(["code", "fence", "backticks", "list", "blockquote", "heading"])
    prose = (part.content for block in parser.parse(text) for part in block.children or () if part.type == "text")
    words = (word.rstrip(_PUNCTUATION).replace("\\ ", " ") for each in prose for word in _IMPORT.findall(each))
    return list(dict.fromkeys(filter(None, words)))


def split_rule(text: str, source: str) -> tuple[tuple[str, ...], str]:
    """Its patterns and its body. A rule needs no front matter, and may have `---` lines of its own."""
    above, *below = _RULE_LINE.split(text, 2)
    is_under_title = below and above.strip().count("\n") == 0 and _PATHS_LINE.search(below[0])
    if not (_FRONT_MATTER.match(text) or is_under_title):
        return (), text
    page = parse_page(text, source, keys=_KEYS, prose=["description"])
    value = page.fields.get("paths")
    if isinstance(value, list):
        globs = [as_written(item) for item in value]
    else:
        globs = [None] if (line := "" if value is None else as_written(value)) is None else [*_globs_in(line)]
    if None in globs:
        raise UsageError(f"{source}: paths is not a list of patterns. Write it like 'paths: [\"src/**/*.ts\"]'.")
    return tuple(filter(None, globs)), f"{page.above}\n{page.body}"


def _globs_in(text: str) -> list[str]:
    """Also from a list that YAML refuses, as it does any item that starts with a bare `*`."""
    if (text := text.strip()).startswith("[") and text.endswith("]"):
        text = text[1:-1]
    return [each.strip().removeprefix("- ").strip(" \"'") for each in _GLOB.findall(text)]
