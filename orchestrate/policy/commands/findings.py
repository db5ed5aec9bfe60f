"""What the analysis of a command reports."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Part:
    """One simple command, wherever it hides. In a loop over known values, it is a part for each of them."""

    text: str
    """As written, for messages."""
    spellings: tuple[str, ...]
    """Every way that a deny or ask rule should see it."""
    plain: str | None
    """The one spelling that an allow rule may match, or None if no pattern may allow it."""
    read_only: bool
    """It changes no file, starts nothing that could, uses no network and shows no secret of the environment.
    Its output redirects are reported apart."""
    known_starts: tuple[str, ...] = ()
    """If an argument is known only when the command runs: how each spelling begins, up to there."""
    is_local_git: bool = False
    """It is a git command that changes only the checkout at the root, and its index, commits and stash."""

    @property
    def has_unknown_words(self) -> bool:
        return bool(self.known_starts)


@dataclass(frozen=True)
class Analysis:
    """Paths are absolute. Links are not resolved, and so `..` is left in."""

    parts: tuple[Part, ...]
    reads: tuple[Path, ...]
    """Input redirects, and what read-only programs read or list."""
    searches: tuple[Path, ...]
    """Folders whose files' contents are read, at any depth."""
    writes: tuple[Path, ...]
    """Output redirects."""
    mentions: tuple[Path, ...]
    """What the other parts might read or change: each of their known arguments, taken as a path."""
    wipes: tuple[Path, ...]
    """What a recursive delete would remove or empty."""
    doubt: str | None
    """Why the command is not understood. The other fields then hold what could be found, which may not be all."""
    may_hide_parts: bool
    """False if the only doubt is about which file a redirect names."""

    @property
    def read_only(self) -> bool:
        return self.doubt is None and not self.writes and all(part.read_only for part in self.parts)


@dataclass
class Findings:
    """An analysis in the making."""

    parts: list[Part] = field(default_factory=list)
    reads: list[Path] = field(default_factory=list)
    searches: list[Path] = field(default_factory=list)
    writes: list[Path] = field(default_factory=list)
    mentions: list[Path] = field(default_factory=list)
    passed_on: list[Path] = field(default_factory=list)
    """What read-only parts mention, which matters only if it can become another part's argument."""
    wipes: list[Path] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    unknown_files: list[str] = field(default_factory=list)

    def analysis(self) -> Analysis:
        is_open = any(part.has_unknown_words and not part.read_only for part in self.parts)
        mentioned = [*self.mentions, *(self.passed_on if is_open else ())]
        paths = (self.reads, self.searches, self.writes, mentioned, self.wipes)
        reads, searches, writes, mentions, wipes = (tuple(dict.fromkeys(each)) for each in paths)
        parts = tuple(dict.fromkeys(self.parts))
        doubt = next(iter(self.doubts + self.unknown_files), None)
        return Analysis(parts, reads, searches, writes, mentions, wipes, doubt, bool(self.doubts))
