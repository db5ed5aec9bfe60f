"""What a server offers, with names and schemas that the model service will take."""

import hashlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from orchestrate.text import one_line
from orchestrate.tools.mcp.server import McpError

PREFIX = "mcp__"
MAX_DESCRIPTION = 2048
_MAX_NAME = 128
_MAX_REPAIRS = 100
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


@dataclass(frozen=True)
class RemoteTool:
    name: str
    """As the server knows it."""
    description: str
    schema: dict[str, Any]
    claims_to_only_read: bool


class RemotePrompt(msgspec.Struct, frozen=True):
    name: str
    description: str = ""
    arguments: dict[str, bool] = {}
    """Each with whether it is required."""


@dataclass(frozen=True)
class Offer:
    """Tools and prompts are listed by the names that models, rules and the user know them by."""

    tools: dict[str, RemoteTool]
    prompts: dict[str, RemotePrompt]
    instructions: str = ""
    has_resources: bool = False


@dataclass(frozen=True)
class Blob:
    data: bytes
    media_type: str


Piece = str | Blob
"""One part of a result, a resource or a prompt."""


def prefix_of(server: str) -> str:
    """No server's part holds `__`, so a rule about one server can never be about another's tool."""
    return f"{PREFIX}{re.sub(r'[^A-Za-z0-9-]+', '_', server).strip('_')}__"


def public_names(server: str, names: Collection[str]) -> dict[str, str]:
    """The name that a model sees for each of `names`. One that is too long or would clash gets a hash at its end."""
    prefix = prefix_of(server)
    plain = {name: prefix + re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in names}
    holders: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (plain[name] != prefix + name, name)):
        holders.setdefault(plain[name], name)
    return {
        name: public
        if holders[public] == name and len(public) <= _MAX_NAME
        else f"{public[: _MAX_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        for name, public in plain.items()
    }


def capped(text: str | None, most: int = MAX_DESCRIPTION) -> str:
    text = (text or "").strip()
    return text if len(text) <= most else f"{text[: most - 1]}…"


def repaired(given: object) -> dict[str, Any]:
    """A repair only ever loosens a schema: the server checks its input itself. Raises McpError if there is none."""
    if not isinstance(given, dict | None):
        raise McpError("its input schema is not an object")
    schema = _flattened(given or {}, given or {}, depth=0)
    kind = schema.get("type") or "object"
    if "object" not in (kind if isinstance(kind, list) else [kind]):
        raise McpError(f"its input is of the type {one_line(str(kind), 30)}, and a model can only give an object")
    schema.pop("$schema", None)
    schema["type"] = "object"
    _drop_invalid_keywords(schema)
    if odd := [name for name in schema.setdefault("properties", {}) if not _ARGUMENT_NAME.fullmatch(name)]:
        raise McpError(f"the model service refuses an argument named {one_line(odd[0], 70)!r}")
    return schema


def _flattened(given: dict[str, Any], root: dict[str, Any], depth: int) -> dict[str, Any]:
    """The service takes no choice or reference at the top, so one object gets the properties of all the parts."""
    schema = dict(given)
    every, choices = _objects(schema.pop("allOf", ())), _objects(schema.pop("anyOf", ()), schema.pop("oneOf", ()))
    if isinstance(reference := schema.pop("$ref", None), str):
        every += _objects([_referred_to(reference, root)])
    if not (every or choices):
        return schema
    if depth > 3 or len(every) + len(choices) > 30:
        raise McpError("its input schema is too intricate to be made into one object")
    every, choices = ([_flattened(part, root, depth + 1) for part in parts] for parts in (every, choices))
    variants: dict[str, list[object]] = {}
    for properties in _objects([part.get("properties") for part in (schema, *every, *choices)]):
        for name, variant in properties.items():
            if variant not in variants.setdefault(name, []):
                variants[name].append(variant)
    required = {name for part in (schema, *every) for name in _required_by(part)}
    required |= set.intersection(*map(_required_by, choices)) if choices else set()
    schema.pop("additionalProperties", None)
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in variants.items()}
    return schema | {"properties": properties, "required": sorted(required)}


def _objects(*lists: object) -> list[dict[str, Any]]:
    return [each for items in lists if isinstance(items, list) for each in items if isinstance(each, dict)]


def _required_by(schema: dict[str, Any]) -> set[str]:
    names: Iterable[object] = schema["required"] if isinstance(schema.get("required"), list) else ()
    return {name for name in names if isinstance(name, str)}


def _referred_to(reference: str, root: dict[str, Any]) -> object:
    found: object = root
    for step in reference.removeprefix("#/").split("/"):
        found = found.get(step) if isinstance(found, dict) else None
    return found


def _drop_invalid_keywords(schema: dict[str, Any]) -> None:
    """Mostly those of older drafts, such as `"required": true`."""
    from jsonschema import Draft202012Validator  # Slow to import.

    judge = Draft202012Validator(Draft202012Validator.META_SCHEMA)
    for _ in range(_MAX_REPAIRS):
        if (error := next(judge.iter_errors(schema), None)) is None:
            return
        path = list(error.absolute_path)
        while isinstance(path[-1], int):
            path.pop()
        holder: Any = schema
        for step in path[:-1]:
            holder = holder[step]
        if path[-2:-1] == ["properties"] and not isinstance(holder[path[-1]], dict):
            holder[path[-1]] = {}
        else:
            del holder[path[-1]]
    raise McpError("its input schema is not valid JSON Schema")
