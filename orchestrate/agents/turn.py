"""How a turn can end, and the tally that decides when a model has to be stopped."""

from dataclasses import dataclass
from enum import StrEnum, auto

from orchestrate.models.messages import ToolResult, ToolUse
from orchestrate.models.provider import ModelError

_REPEATS_BEFORE_WARNING = 3
_REPEATS_BEFORE_STOP = 6


class Ending(StrEnum):
    COMPLETED = auto()
    MAX_TURNS = auto()
    STUCK = auto()
    OUTPUT_LIMIT = auto()
    CONTEXT_EXHAUSTED = auto()
    REFUSAL = auto()
    MODEL_ERROR = auto()


_EXPLANATIONS = {
    Ending.COMPLETED: "The turn ended.",
    Ending.MAX_TURNS: "The agent used up its model calls. Raise --max-turns, or make the work smaller.",
    Ending.STUCK: f"The agent is stuck: the same tool call failed {_REPEATS_BEFORE_STOP} times in a row.",
    Ending.OUTPUT_LIMIT: "The model's replies kept running into the output limit.",
    Ending.CONTEXT_EXHAUSTED: "The conversation outgrew the model's context window. Make the work smaller.",
    Ending.REFUSAL: "The model refused to go on.",
}


@dataclass(frozen=True)
class TurnEnd:
    ending: Ending
    error: ModelError | None = None

    @property
    def succeeded(self) -> bool:
        return self.ending is Ending.COMPLETED

    @property
    def stops_run(self) -> bool:
        return self.error is not None and self.error.fault.stops_run

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS.get(self.ending) or str(self.error)


@dataclass
class Repeats:
    """Counts how often in a row the very same call has failed."""

    call: tuple[str, object] | None = None
    count: int = 0

    def note(self, call: ToolUse, result: ToolResult) -> None:
        failed = (call.name, call.input) if result.is_error else None
        self.count = self.count + 1 if failed and failed == self.call else int(result.is_error)
        self.call = failed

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
