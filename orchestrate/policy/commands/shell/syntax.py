"""A parsed command, reduced to what matters for judging it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Text:
    text: str
    is_quoted: bool


@dataclass(frozen=True)
class Variable:
    name: str
    is_quoted: bool
    is_edited: bool = False
    """As in `${name%.py}`, where the result is not the variable's value."""


@dataclass(frozen=True)
class Computed:
    """A substitution or a sum, whose value is known only when it runs."""

    script: "Statement | None"
    is_quoted: bool
    is_pipe: bool = False
    """`<(…)` or `>(…)`."""


Piece = Text | Variable | Computed


@dataclass(frozen=True)
class Word:
    written: str
    pieces: tuple[Piece, ...]


@dataclass
class Redirect:
    descriptor: str
    operator: str
    target: Word
    """For a heredoc, its body, which is filled in when the line ends."""


@dataclass(eq=False)
class Simple:
    written: str = ""
    assignments: list[tuple[str, Word]] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)


@dataclass(frozen=True)
class Chain:
    steps: "tuple[tuple[str, Statement], ...]"
    """Each statement, after the `;`, `&&` or `||` that leads to it."""


@dataclass(frozen=True)
class Subshell:
    """Also a stage of a pipeline, or a background job: what it does to the shell's state is lost."""

    body: "Statement"


@dataclass(frozen=True)
class Branches:
    """Statements of which any may run, in this order, and whose status says nothing: `if`, `case` and `!`."""

    bodies: "tuple[Statement, ...]"
    words: tuple[Word, ...] = ()


@dataclass(frozen=True)
class Loop:
    body: "Statement"
    variable: str | None = None
    words: tuple[Word, ...] = ()


@dataclass(frozen=True)
class Redirected:
    body: "Statement"
    redirects: tuple[Redirect, ...]


Statement = Simple | Chain | Subshell | Branches | Loop | Redirected


def in_turn(*statements: Statement) -> Chain:
    return Chain(tuple((";", statement) for statement in statements))


def quoted(text: str) -> str:
    """A piece of a command, short enough for a doubt."""
    line = text.strip().partition("\n")[0]
    return f"`{line}`" if len(line) <= 60 else f"`{line[:60]}…`"
