"""A server's form as questions to the user, and their answers as its values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrate.errors import UsageError
from orchestrate.mailbox.questions import Option, Question
from orchestrate.text import listing, one_line

SKIP = "-"
_SWITCHES = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_MOST_FIELDS = 30


@dataclass(frozen=True)
class Field:
    name: str
    schema: Mapping[str, Any]
    is_required: bool

    @property
    def title(self) -> str:
        return one_line(str(self.schema.get("title") or self.name), 40)

    def question(self, lead: str) -> Question:
        default = self.schema.get("default")
        skipping = f"Type {SKIP} for {default}." if default is not None else f"Type {SKIP} to leave it out."
        about = one_line(str(self.schema.get("description") or self.title), 500)
        text = "\n".join(
            filter(None, (lead, about if self.is_required and default is None else f"{about} ({skipping})"))
        )
        options = tuple(map(Option, ("Yes", "No") if self.schema.get("type") == "boolean" else self._choices))
        return Question(one_line(text, 2000) if len(text) > 2000 else text, self.title, options, self._takes_several)

    def value(self, answer: str) -> object:
        """None if it is left out. Raises `UsageError`."""
        if answer.strip() in ("", SKIP):
            if self.is_required and self.schema.get("default") is None:
                raise UsageError(f"{self.title} is needed.")
            return self.schema.get("default")
        return self._within_bounds(self._converted(answer.strip()))

    @property
    def _takes_several(self) -> bool:
        return self.schema.get("type") == "array"

    @property
    def _choices(self) -> dict[str, object]:
        """By label. A comma parts several answers, so no label holds one."""
        schema = items if isinstance(items := self.schema.get("items"), dict) else self.schema
        titled = [each for each in _list(schema.get("oneOf") or schema.get("anyOf")) if isinstance(each, dict)]
        pairs = [(each.get("title") or each["const"], each["const"]) for each in titled if "const" in each]
        values = _list(schema.get("enum"))
        pairs += zip(_list(schema.get("enumNames")) or values, values, strict=False)
        return {one_line(str(label).replace(",", ";")) or '""': value for label, value in pairs}

    def _converted(self, answer: str) -> object:
        kind = self.schema.get("type")
        if self._takes_several:
            return [self._chosen(part.strip()) for part in answer.split(",") if part.strip()]
        if kind == "boolean" and answer.lower() not in _SWITCHES:
            raise UsageError(f"{self.title} takes yes or no.")
        if kind not in ("integer", "number") or self._choices:
            return _SWITCHES[answer.lower()] if kind == "boolean" else self._chosen(answer)
        try:
            number = int(answer) if kind == "integer" else float(answer)
            if not math.isfinite(number):
                raise ValueError(answer)
        except (ValueError, OverflowError):
            raise UsageError(f"{self.title} takes a {'whole ' * (kind == 'integer')}number.") from None
        return number

    def _chosen(self, answer: str) -> object:
        choices = self._choices
        known = {str(each).lower(): value for label, value in choices.items() for each in (value, label)}
        if choices and answer.lower() not in known:
            raise UsageError(f"{self.title} takes one of: {listing(choices)}.")
        return choices.get(answer, known.get(answer.lower(), answer))

    def _within_bounds(self, value: object) -> object:
        size = len(value) if isinstance(value, str | list) else value
        lower, upper = (
            next((bound for key in keys if isinstance(bound := self.schema.get(key), int | float)), unbounded)
            for keys, unbounded in (
                (("minimum", "minLength", "minItems"), -math.inf),
                (("maximum", "maxLength", "maxItems"), math.inf),
            )
        )
        if isinstance(size, int | float) and not lower <= size <= upper:
            unit = " characters" if isinstance(value, str) else " choices" if isinstance(value, list) else ""
            raise UsageError(f"{self.title} takes at {f'least {lower}' if size < lower else f'most {upper}'}{unit}.")
        return value


def fields_of(schema: Mapping[str, Any] | None) -> list[Field] | None:
    """None for a form that nobody could be expected to fill in."""
    properties, required = (schema or {}).get("properties") or {}, _list((schema or {}).get("required"))
    if not isinstance(properties, dict) or len(properties) > _MOST_FIELDS:
        return None
    return [Field(name, each, name in required) for name, each in properties.items() if isinstance(each, dict)]


def values_of(fields: Sequence[Field], answers: Sequence[str]) -> dict[str, Any]:
    """Raises `UsageError`."""
    values = {field.name: field.value(answer) for field, answer in zip(fields, answers, strict=True)}
    return {name: value for name, value in values.items() if value is not None}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
