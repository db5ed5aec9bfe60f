"""The JSON Schema that a model is shown for a tool. Every request pays for it, so it is kept small."""

from functools import lru_cache
from typing import Any

import msgspec

from orchestrate.models.messages import ToolSchema
from orchestrate.tools.contract import AnyTool


def schema_of(tool: AnyTool) -> ToolSchema:
    if tool.schema is not None:
        return ToolSchema(tool.name, tool.description, tool.schema)
    arguments: type = tool.arguments
    return ToolSchema(tool.name, tool.description, schema_of_type(arguments))


@lru_cache
def schema_of_type(arguments: type) -> dict[str, Any]:
    (root,), definitions = msgspec.json.schema_components([arguments], ref_template="{name}")
    return _compact(root, definitions)


def _compact(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Inline references, show an optional field as its plain type, and drop what tells the model nothing."""
    schema = dict(schema)
    choices = [choice for choice in schema.pop("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        return _compact(choices[0] | schema, definitions)
    if choices:
        schema["anyOf"] = [_compact(choice, definitions) for choice in choices]
    if reference := schema.pop("$ref", None):
        return _compact(definitions[reference] | schema, definitions)
    if "properties" in schema:
        schema["properties"] = {name: _compact(each, definitions) for name, each in schema["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _compact(schema[key], definitions)
    if "prefixItems" in schema:
        schema["prefixItems"] = [_compact(each, definitions) for each in schema["prefixItems"]]
    if "enum" in schema and all(isinstance(value, str) for value in schema["enum"]):
        schema["type"] = "string"
    schema.pop("title", None)
    return {key: value for key, value in schema.items() if value or key not in ("default", "required")}
