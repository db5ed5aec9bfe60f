import pytest

from orchestrate.testing import Reply, ScriptedServer, ToolCall
from tests.testing.wire import FIVE_MINUTES, TOOL, ask, assistant, body, post, result, text, user

REBOUND = "bound to a different conversation"


@pytest.fixture
def conversation():
    """Three rounds of tool use, from a server that has since stopped."""
    payload = body(user("Go.", "Now."), system="Be brief.", tools=[TOOL])
    with ScriptedServer(lambda request: Reply("", ToolCall("Read", {"a": 1, "b": 2}), thinking="Hm.")) as server:
        for _ in range(3):
            content = ask(server, payload)["content"]
            payload["messages"] += [assistant(*content), user(result(content[-1]["id"]))]
    return payload


def block(payload, message, index=0):
    return payload["messages"][message]["content"][index]


def omit_thinking(*rounds):
    def edit(payload):
        for number in rounds:
            del payload["messages"][1 + 2 * number]["content"][0]

    return edit


def split_first_message(payload):
    payload["messages"][:1] = [{"role": "user", "content": "Go."}, user("Now.")]


def corrupt_signature(payload):
    signature = block(payload, 1)["signature"]
    block(payload, 1)["signature"] = signature[1:] + signature[0]


HARMLESS = {
    "nothing": lambda payload: None,
    "deferred tool added": lambda payload: payload["tools"].insert(0, TOOL | {"name": "Late", "defer_loading": True}),
    "oldest omitted": omit_thinking(0),
    "newest omitted": omit_thinking(2),
    "both ends omitted": omit_thinking(0, 2),
    "all omitted": omit_thinking(0, 1, 2),
    "key order": lambda payload: block(payload, 1, 1).update(input={"b": 2, "a": 1}),
    "breakpoint": lambda payload: block(payload, 2).update(cache_control=FIVE_MINUTES),
    "result as a marked block": lambda payload: block(payload, 2).update(
        content=[text("ok", cache_control=FIVE_MINUTES)]
    ),
    "system as a block": lambda payload: payload.update(system=[text("Be brief.")]),
    "message split in two": split_first_message,
    "other parameters": lambda payload: payload.update(max_tokens=5, output_config={"effort": "low"}),
    "result after the last thinking": lambda payload: block(payload, 6).update(content="other"),
    "edit on a model that does not bind": lambda payload: payload.update(system="Other.", model="claude-opus-5"),
}

HARMFUL = {
    "gap": (omit_thinking(1), "messages.5.content.0", REBOUND),
    "system": (lambda payload: payload.update(system="Other."), "messages.1.content.0", REBOUND),
    "tools": (lambda payload: payload.update(tools=[]), "messages.1.content.0", REBOUND),
    "prompt": (lambda payload: block(payload, 0).update(text="Stop."), "messages.1.content.0", REBOUND),
    "call": (lambda payload: block(payload, 1, 1).update(input={}), "messages.3.content.0", REBOUND),
    "trimmed result": (lambda payload: block(payload, 4).update(content="o"), "messages.5.content.0", REBOUND),
    "thinking": (lambda payload: block(payload, 3).update(thinking=""), "messages.3.content.0", "cannot be modified"),
    "corrupt": (corrupt_signature, "messages.1.content.0", "Invalid `signature`"),
    "unsigned": (lambda payload: block(payload, 1).update(signature=""), "messages.1.content.0", "Invalid `signature`"),
}


@pytest.mark.parametrize("edit", HARMLESS.values(), ids=HARMLESS)
def test_harmless_edits_pass(conversation, server, edit):
    edit(conversation)

    assert post(server, conversation).status == 200


@pytest.mark.parametrize(("edit", "path", "fragment"), HARMFUL.values(), ids=HARMFUL)
def test_harmful_edits_name_the_first_block_that_they_break(conversation, server, edit, path, fragment):
    edit(conversation)

    assert post(server, conversation).status == 400
    assert server.rejections[0].startswith(path)
    assert fragment in server.rejections[0]


def test_a_conversation_goes_on_after_stripping_the_broken_blocks(conversation, server):
    block(conversation, 2)["content"] = "trimmed"
    omit_thinking(1, 2)(conversation)
    conversation["messages"] += [assistant(*ask(server, conversation)["content"]), user("More.")]

    assert post(server, conversation).status == 200


@pytest.mark.parametrize(
    ("parameters", "thinks"),
    [
        ({"model": "claude-haiku-5-5"}, True),
        ({"model": "claude-haiku-5-5", "thinking": {"type": "disabled"}}, False),
        ({"model": "claude-opus-4-8"}, False),
        ({"model": "claude-opus-4-8", "thinking": {"type": "adaptive"}}, True),
    ],
)
def test_who_thinks(server, parameters, thinks):
    content = ask(server, body(**parameters))["content"]

    assert [block["thinking"] for block in content if block.get("signature")] == ([""] if thinks else [])
