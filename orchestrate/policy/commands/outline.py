"""Lists the commands of a plain list or pipeline. It reads no file, so the disk cannot change the answer."""

from collections.abc import Iterator

from orchestrate.policy.commands.shell.expansion import Argument, literal, stays_single
from orchestrate.policy.commands.shell.limits import StepBudget, TooComplexError
from orchestrate.policy.commands.shell.parsing import parse
from orchestrate.policy.commands.shell.syntax import Chain, Computed, Redirect, Simple, Statement, Subshell, Text, Word
from orchestrate.policy.commands.spelling import Layer, peel


def outline(command: str) -> list[str] | None:
    """Each command as `Part.plain` spells it. None if there is more to it: a substitution, a loop, a file redirect."""
    budget = StepBudget()
    script, doubts = parse(command, budget)
    try:
        spellings = list(_spellings(script, budget))
    except (TooComplexError, RecursionError):
        return None
    return None if doubts or None in spellings else [each for each in spellings if each is not None]


def _spellings(statement: Statement, budget: StepBudget) -> Iterator[str | None]:
    match statement:
        case Chain(steps):
            for _, step in steps:
                yield from _spellings(step, budget)
        case Subshell(body):
            yield from _spellings(body, budget)
        case Simple() if _is_plain(statement):
            assignments = [_argument(word, prefix=f"{name}=") for name, word in statement.assignments]
            peeled = peel(Layer(assignments, [_argument(word) for word in statement.words]), budget)
            yield None if peeled.doubts else peeled.plain()
        case _:
            yield None


def _is_plain(command: Simple) -> bool:
    words = [*command.words, *(word for _, word in command.assignments), *(each.target for each in command.redirects)]
    has_substitution = any(isinstance(piece, Computed) for word in words for piece in word.pieces)
    return not has_substitution and not any(map(_opens_file, command.redirects))


def _opens_file(redirect: Redirect) -> bool:
    operator, target = redirect.operator, redirect.target.written
    return not (operator.startswith("<<") or target == "/dev/null" or (operator == ">&" and target in ("1", "2")))


def _argument(word: Word, prefix: str = "") -> Argument:
    is_single = all(map(stays_single, word.pieces))
    texts = [piece.text for piece in word.pieces if isinstance(piece, Text)]
    if is_single and len(texts) == len(word.pieces):
        return literal(prefix + "".join(texts))
    return Argument(prefix + word.written, None, is_single=is_single)
