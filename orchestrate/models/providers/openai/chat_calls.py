"""Puts tool calls together from the pieces in a chat completion's stream.

By the protocol, a call's pieces share an index, and only the first has an id and a name. Servers leave out, repeat and
reuse all three, and send arguments again. None of that may lose a call or make two of one.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass, field

from orchestrate.models.providers.call_input import read_input
from orchestrate.models.providers.openai.history import Json
from orchestrate.models.providers.openai.reader import as_json


@dataclass
class Call:
    index: object
    given_id: object
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: object = None

    @property
    def input(self) -> Json | None:
        """None while it is unfinished, or if it is malformed."""
        try:
            return read_input(self.pieces)
        except ValueError:
            return None

    @property
    def arguments(self) -> str:
        return "".join(self.pieces) if (given := self.input) is None else json.dumps(given)

    @property
    def is_complete(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and self.input is not None

    def is_repeated_by(self, later: "Call") -> bool:
        """With the same arguments or more, as when the first are `{}`."""
        has_same_place = self.index == later.index and not (self.given_id and later.given_id)
        if self.name != later.name or not (has_same_place or (self.given_id and self.given_id == later.given_id)):
            return False
        mine, theirs = self.input, later.input
        return mine is not None and theirs is not None and mine.items() <= theirs.items()


class Calls:
    def __init__(self, tools: Collection[str]) -> None:
        self._tools = tools
        self._calls: list[Call] = []

    def take(self, piece: Json) -> None:
        index, given_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        name, arguments = str(function.get("name") or ""), as_json(function.get("arguments"))
        call = self._latest_like(index, given_id, name)
        if call and name and self._is_rest_of_name(call, given_id, name):
            call.name += name
        elif call is None or _begins_another(call, given_id, name, arguments):
            self._calls.append(call := Call(index, given_id))
        call.name = call.name or name
        call.extra = piece.get("extra_content") or call.extra
        if arguments:
            call.pieces.append(arguments)

    def whole(self) -> list[Call]:
        calls: list[Call] = []
        for call in self._calls:
            if earlier := next((each for each in calls if each.is_repeated_by(call)), None):
                earlier.pieces, earlier.extra = call.pieces, earlier.extra or call.extra
            elif call.name or call.pieces:
                calls.append(call)
        return calls

    def _latest_like(self, index: object, given_id: object, name: str) -> Call | None:
        alike = [call for call in self._calls if index is None or call.index == index]
        if not (alike or name):  # Some count the index up with every piece.
            unfinished = [call for call in self._calls[-1:] if not call.is_complete]
            alike = [call for call in unfinished if not given_id or given_id == call.given_id]
        same_id = [call for call in alike if given_id and call.given_id == given_id]
        return next(reversed(same_id or alike), None)

    def _is_rest_of_name(self, call: Call, given_id: object, name: str) -> bool:
        is_open = not call.pieces and (not given_id or given_id == call.given_id)
        return is_open and any(tool.startswith(call.name + name) for tool in self._tools)


def _begins_another(call: Call, given_id: object, name: str, arguments: str) -> bool:
    """Whether a piece that has this call's index, or none, belongs to another all the same."""
    if not (name and call.name):
        return False
    if name != call.name or (given_id and call.given_id and given_id != call.given_id):
        return True
    return arguments.strip() not in ("", "{}") and call.is_complete  # Some repeat the name in every piece.
