"""How a turn can end, and the tally that decides when a model has to be stopped."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

from orchestrate.models.messages import CUT_SHORT, ToolResult, ToolUse
from orchestrate.models.provider import ModelError

_REPEATS_BEFORE_WARNING = 3
_REPEATS_BEFORE_STOP = 6
_ORDINARY_STOPS = ("end_turn", "stop_sequence", "tool_use", "pause_turn", *CUT_SHORT)


class Ending(StrEnum):
    COMPLETED = auto()
    MAX_TURNS = auto()
    STUCK = auto()
    OUTPUT_LIMIT = auto()
    CONTEXT_EXHAUSTED = auto()
    REFUSAL = auto()
    MODEL_ERROR = auto()
    UNKNOWN_STOP = auto()
    ENDLESS = auto()
    STRUCTURED_OUTPUT = auto()
    HOOK_STOPPED = auto()
    INTERRUPTED = auto()
    COMMAND_FAILED = auto()


_EXPLANATIONS = {
    Ending.COMPLETED: "The turn ended.",
    Ending.MAX_TURNS: "The agent used up its model calls. Raise --max-turns, or make the work smaller.",
    Ending.STUCK: f"The agent is stuck: the same tool call failed {_REPEATS_BEFORE_STOP} times in a row.",
    Ending.OUTPUT_LIMIT: "The model's replies kept running into the output limit.",
    Ending.CONTEXT_EXHAUSTED: "The conversation outgrew the model's context window.",
    Ending.REFUSAL: "The model refused to go on.",
    Ending.UNKNOWN_STOP: "The reply stopped for a reason that is not known here, so it may be incomplete.",
    Ending.ENDLESS: "It kept adding work each time the board drained.",
    Ending.STRUCTURED_OUTPUT: "The model gave no result that fits --json-schema.",
    Ending.HOOK_STOPPED: "The turn was stopped by a hook.",
    Ending.INTERRUPTED: "The turn was interrupted.",
    Ending.COMMAND_FAILED: "The command failed.",
}


@dataclass(frozen=True)
class TurnEnd:
    ending: Ending
    error: ModelError | None = None
    detail: str = ""

    @property
    def succeeded(self) -> bool:
        return self.ending is Ending.COMPLETED

    @property
    def explanation(self) -> str:
        return " ".join(filter(None, [_EXPLANATIONS.get(self.ending), self.detail, str(self.error or "")]))


def end_after(stop_reason: str | None, detail: str) -> TurnEnd | None:
    """How the turn ends, if a reply that stopped for this reason cannot be acted on."""
    if stop_reason is None or stop_reason in _ORDINARY_STOPS:
        return None
    if stop_reason == "refusal":
        return TurnEnd(Ending.REFUSAL, detail=f"The service says: {detail}" if detail else "")
    return TurnEnd(Ending.UNKNOWN_STOP, detail=f"The reason was {stop_reason!r}.")


@dataclass
class Repeats:
    """Counts the replies in a row that made the very same calls, all of which failed."""

    calls: list[tuple[str, object]] = field(default_factory=list)
    count: int = 0

    def note(self, calls: Sequence[ToolUse], results: Sequence[ToolResult]) -> None:
        failed: list[tuple[str, object]] = [(call.name, call.input) for call in calls]
        if not (results and all(result.is_error for result in results)):
            failed = []
        self.count = self.count + 1 if failed and failed == self.calls else int(bool(failed))
        self.calls = failed

    @property
    def is_stuck(self) -> bool:
        return self.count >= _REPEATS_BEFORE_STOP

    @property
    def warning(self) -> str | None:
        if self.count < _REPEATS_BEFORE_WARNING:
            return None
        return (
            f"The same call has now failed {self.count} times in a row. Read the error and do something different; "
            f"at {_REPEATS_BEFORE_STOP} your turn is ended."
        )
