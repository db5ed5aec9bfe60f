"""Arguments as models really encode them."""

import pytest

from orchestrate.tools.coercion import coerced

SCHEMA = {
    "type": "object",
    "required": ["text"],
    "properties": {
        "text": {"type": "string"},
        "count": {"type": "integer"},
        "on": {"type": "boolean"},
        "maybe": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "either": {"type": ["string", "array"]},
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}},
    },
    "$defs": {"item": {"type": "object", "properties": {"id": {"type": "string"}, "done": {"type": "boolean"}}}},
}


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (
            {"count": "3", "on": "False", "maybe": "1.5", "text": 7},
            {"count": 3, "on": False, "maybe": 1.5, "text": "7"},
        ),
        ({"count": 3.0}, {"count": 3}),
        ({"items": '[{"id": 1, "done": "true"}]'}, {"items": [{"id": "1", "done": True}]}),
        ({"items": ['{"id": "a", "done": null}']}, {"items": [{"id": "a"}]}),
        ({"count": None, "on": "null", "items": "", "maybe": None}, {"maybe": None}),
        ({"arguments": '{"count": "3"}'}, {"count": 3}),
        ({"input": {"text": "a"}}, {"text": "a"}),
    ],
)
def test_a_plain_meaning_is_taken(given, meant):
    assert repr(coerced(given, SCHEMA)) == repr(meant)


@pytest.mark.parametrize(
    "given",
    [
        {"text": "[1]", "either": "[1]", "unknown": "3"},
        {"text": "null"},
        {"text": None},
        {"text": {"name": "package"}},
        {"text": 1.10},
        {"text": True},
        {"count": "3.5", "on": "maybe", "items": "a, b"},
        {"input": {"other": 1}},
    ],
)
def test_anything_else_is_left_as_it_is(given):
    assert repr(coerced(given, SCHEMA)) == repr(given)


@pytest.mark.parametrize("own", [True, {"$ref": "#/$defs/lost"}, {"$ref": "#/$defs/loop"}, {"type": 5}, {"anyOf": 1}])
def test_an_odd_schema_changes_nothing(own):
    schema = {"properties": {"a": own}, "$defs": {"loop": {"anyOf": [{"$ref": "#/$defs/loop"}] * 2}}}
    assert coerced({"a": "1"}, schema) == {"a": "1"}
