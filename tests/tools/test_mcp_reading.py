"""What users write about servers, and what servers say about their tools."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from orchestrate.tools.mcp.offers import repaired
from orchestrate.tools.mcp.reading import endpoint_of, load_json, read_servers, table_in
from orchestrate.tools.mcp.server import Endpoint, McpError, ServerList


def junk(*words):
    word = st.sampled_from(words)
    leaves = st.none() | st.booleans() | st.integers() | word | st.text(max_size=3)
    return st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(word, inner), max_leaves=12)


@given(junk("type", "command", "args", "env", "url", "headers", "timeout", "http", "sse", "http://a"))
def test_a_junk_entry_blocks_no_other(entry):
    found = read_servers({"junk": entry, "fine": {"command": "x"}}, "file", is_stored=True)
    assert found.servers[-1].name == "fine"


@given(junk("type", "object", "properties", "required", "oneOf", "allOf", "items", "$ref", "#/properties", "enum"))
def test_a_junk_schema_is_repaired_or_refused(schema):
    with suppress(McpError):
        mended = repaired(schema)
        Draft202012Validator.check_schema(mended)
        assert mended["type"] == "object"
        assert not {"oneOf", "allOf", "$ref"} & set(mended)


@pytest.mark.parametrize(
    "entry",
    [
        {"env": {"API_KEY": "k"}},
        {"args": ["postgres://me:pw@db/x"]},
        {"args": ["--api-key", "k"]},
        {"args": ["http://a?token=k"]},
    ],
)
def test_a_secret_that_would_be_stored_is_refused(entry):
    found = read_servers({"s": {"command": "x", **entry}}, "--mcp-config", is_stored=True)
    assert (found.servers, "${VARIABLE}" in found.problems[0]) == ([], True)


def test_a_list_goes_by_the_parts_of_an_address():
    allowed = ServerList("file", allows=True, names=["s"], addresses=["https://*.example.com/*", "http://localhost:*"])

    def admits(url):
        return not allowed.bars("s", endpoint := Endpoint(transport="http", url=url), endpoint)

    assert all(map(admits, ["https://A.example.com", "https://a.example.com:443/x?y", "http://localhost:81/mcp"]))
    others = ["b.test/a.example.com/", "b.test?a.example.com/", "a.example.com@b.test/", "a.example.com.b.test/"]
    assert not any(admits(f"https://{each}") for each in others)


def test_an_entry_is_read_again_as_it_was_or_not_at_all(tmp_path):
    path = tmp_path / "mcp.json"
    path.write_text(
        json.dumps({"MCPServers": {"s": {"Command": "x", "args": [8080]}}}, indent=1), "utf-16", newline="\r\n"
    )
    (server,) = read_servers(table_in(load_json(path)), str(path)).servers
    assert endpoint_of(server.for_store()).command == ("x", "8080")
    path.write_text(json.dumps({"mcpServers": {"s": {"command": "another"}}}))
    with pytest.raises(McpError, match="has been changed"):
        endpoint_of(server.for_store())
