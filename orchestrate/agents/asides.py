"""What joins a conversation when it comes to matter: a folder's instructions, a rule, a note.

Each is a record with a key, and is shown whenever the conversation does not hold it. So a resumed agent repeats none,
and one that a summary, a fresh start or a rewind has dropped comes again.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from wcmatch import glob
from wcmatch._wcparse import PatternLimitException

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.framing import quoted, reminder
from orchestrate.agents.transcript import Record, Told
from orchestrate.agents.window import Window
from orchestrate.text import well_formed
from orchestrate.tools.toolbox import Toolbox

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.NEGATE | glob.NEGATEALL
_LEAST_CHARACTERS = 1_000


@dataclass(frozen=True)
class Aside:
    key: str
    text: str
    """Not yet framed. If empty, only the key is kept: to tell that something has been seen to."""
    quotation: str = ""
    """Words that are neither the user's nor the runtime's. `text` introduces them."""


Source = Callable[[Sequence[str]], Awaitable[Sequence[Aside]]]
"""Is asked before each model call. Gets the files that the agent has read or written, from the top of the project."""


@dataclass
class Asides:
    conversation: Conversation
    toolbox: Toolbox
    record: Callable[[Record], Awaitable[None]]
    sources: list[Source] = field(default_factory=list)
    _seen: object = None
    _known: set[Path] = field(default_factory=set)
    _used: list[str] = field(default_factory=list)

    async def show(self, window: Window) -> None:
        """Together they get about a tenth of the window, or each summary would be followed by the next."""
        if not self.sources or self.conversation.is_paused:
            return
        used = self._files_used()
        for source in self.sources:
            for aside in await source(used):
                if aside.key not in self.conversation.asides:
                    room = window.tokens // 3 - sum(map(len, self.conversation.asides.values()))
                    await self.record(Told(await self._framed(aside, max(room, _LEAST_CHARACTERS)), key=aside.key))

    async def _framed(self, aside: Aside, room: int) -> str:
        """A quotation is cut first and marked then, or its tail would begin unmarked."""
        text = await self.toolbox.workspace.shorten(well_formed(aside.quotation or aside.text), room)
        return text and reminder(f"{aside.text}\n{quoted(text)}" if aside.quotation else text)

    def _files_used(self) -> list[str]:
        """Only the new ones are looked at, or a step would cost more with each file. They are among the latest."""
        agent_paths, seen = self.toolbox.gate.permissions.agent_paths, self.toolbox.workspace.seen
        if seen is not self._seen:
            self._seen, self._known, self._used = seen, set(), []
        new = list(islice((path for path in reversed(seen) if path not in self._known), len(seen) - len(self._known)))
        self._known.update(new)
        paths = map(agent_paths.as_users, reversed(new))
        self._used += [
            str(path.relative_to(agent_paths.project)) for path in paths if path.is_relative_to(agent_paths.project)
        ]
        return self._used


def matches(globs: Sequence[str], paths: Iterable[str]) -> bool:
    """As in .gitignore, a pattern with no slash fits at any depth, and a folder stands for all that is in it."""
    patterns = []
    for written in globs:
        sign, pattern = "!" * written.startswith("!"), written.removeprefix("!").rstrip("/")
        pattern = pattern.removeprefix("./").lstrip("/") if "/" in pattern else f"**/{pattern}"
        patterns += [sign + pattern, f"{sign}{pattern}/**"]
    try:
        return bool(glob.globfilter(list(paths), patterns, flags=_FLAGS))
    except (PatternLimitException, RecursionError):  # Its braces are too many, or too deep.
        return False
