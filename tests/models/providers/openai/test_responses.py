"""What the Responses API asks beyond the contract, and how gateways bend it."""

import pytest

from orchestrate.errors import UsageError
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.endpoints import read_endpoint
from orchestrate.models.messages import Message, Text, Thinking, ToolResult, ToolUse
from orchestrate.models.provider import Fault, ModelError
from orchestrate.models.providers.switchboard import Switchboard
from tests.support.dialects import Canned

MODEL = "responses:gpt"
HELLO = Message("user", (Text("Hello"),))
REASONING = {"type": "reasoning", "summary": [], "encrypted_content": "secret"}
CALL = {"type": "function_call", "call_id": "call_0", "name": "Read", "arguments": '{"n": 1}'}
SAID = {"type": "message", "content": [{"type": "output_text", "text": "Looking."}]}


def event(kind, index=0, **fields):
    return {"type": f"response.{kind}", "output_index": index, **fields}


def completed(*output, **fields):
    return event("completed", response={"status": "completed", "output": output, **fields})


async def test_it_is_the_default_at_openais_own_address_alone():
    """Opening a provider sends nothing."""
    addresses = {"eu": "https://eu.api.openai.com/v1", "other": "https://api.openai.com.example/v1"}
    written = {name: {"base_url": address} for name, address in addresses.items()}
    written |= {"old": written["eu"] | {"api": "chat-completions"}, "new": written["other"] | {"api": "Responses"}}
    named = {name: read_endpoint(name, fields | {"kind": "openai"}) for name, fields in written.items()}
    catalogue = Catalogue.load({}).serving("openai", "gpt", named)

    async with Switchboard(catalogue, {"OPENAI_API_KEY": "dummy"}, None, 30) as switchboard:
        found = [name for name in ("openai", *named) if "Responses" in (await switchboard.open(name)).protocol]

    assert found == ["openai", "eu", "new"]
    for kind, api, problem in [("openai", "rest", '"responses" or "chat"'), ("anthropic", "chat", "only for the kind")]:
        with pytest.raises(UsageError, match=problem):
            read_endpoint("a", {"kind": kind, "api": api, **written["eu"]})


async def test_reasoning_and_phases_go_back_in_order_to_their_own_model_alone(ask, front):
    later = REASONING | {"encrypted_content": "later"}
    output = [REASONING | {"id": "rs_1"}, SAID | {"phase": "commentary"}, later, CALL | {"id": "fc_1"}]
    reply = await ask([[completed(*output)]], model=MODEL)
    history = (HELLO, Message("assistant", reply.content), Message("user", (ToolResult(reply.calls[0].id, "A."),)))

    for model in (MODEL, "responses:other"):
        await ask([[completed(SAID)]], *history, model=model)
    await ask([{"choices": [{"message": {"content": "Hi."}}]}], *history, model="openai:gpt")

    same, other, chat = (each.body for each in front.calls[1:])
    _, first, said, second, call, result = same["input"]
    assert (first, said["phase"], second, call["call_id"]) == (REASONING, "commentary", later, result["call_id"])
    assert (same["store"], same["include"]) == (False, ["reasoning.encrypted_content"])
    assert not any(word in f"{other} {chat}" for word in ("secret", "commentary"))


async def test_a_conversation_from_chat_completions_goes_on_as_does_one_with_empty_replies(ask, front, scripted):
    model, scripted.script = "claude-sonnet-5-6", lambda _: "Going on."
    stored = Thinking("Hm.", f'chat-completions:{{"model":"{model}","extras":{{}}}}')
    history = [HELLO, Message("assistant", (stored, ToolUse("abcdefghi", "Read", {})))]
    history.append(Message("user", (ToolResult("abcdefghi", "A."),)))
    for output in ([], [REASONING]):
        empty = await ask([[completed(*output)]], model=f"responses:{model}")
        history += [Message("assistant", empty.content), HELLO]

    assert (await ask([], *history, model=f"responses:{model}")).text == "Going on."


async def test_items_are_read_from_whichever_events_a_gateway_sends(ask):
    begun = [event("output_item.added", item={"type": "message"}), event("output_text.delta", delta="Looking.")]
    begun.append(event("output_item.added", 1, item=CALL | {"arguments": "{}"}))
    done = [event("output_item.done", index, item=item) for index, item in enumerate([SAID, CALL])]
    dialects = {
        "deltas": [*begun, event("function_call_arguments.delta", 1, delta='{"n": 1}'), completed()],
        "no deltas of arguments": [*begun, event("function_call_arguments.done", 1, arguments={"n": 1}), completed()],
        "done items": [*done, completed(output=None)],
        "a list that lacks the call": [*done, completed(SAID)],
        "a list alone": [completed(SAID, CALL)],
        "a call twice": [*done, completed(SAID, CALL, CALL)],
        "an id that changes": [*begun, done[0], done[1] | {"item": CALL | {"call_id": "other"}}, completed()],
        "one index": [*(each | {"output_index": 0} for each in done), completed()],
        "not streamed": completed(SAID, CALL)["response"],
    }
    for dialect, answer in dialects.items():
        reply = await ask([answer], model=MODEL)
        assert (reply.text, [call.input for call in reply.calls]) == ("Looking.", [{"n": 1}]), dialect


async def test_a_reply_that_used_up_its_limit_was_cut_whatever_its_status(ask):
    for tokens, reason in [(100, "max_tokens"), (99, "end_turn")]:
        reply = await ask([[completed(SAID, usage={"input_tokens": 5, "output_tokens": tokens})]], model=MODEL)
        assert reply.stop_reason == reason


async def test_a_model_that_does_not_reason_is_not_asked_to(ask, front):
    refusals = ("Encrypted content is not supported with this model.", "Unsupported parameter: 'reasoning.summary'.")

    await ask([*(Canned({"error": {"message": each}}, 400) for each in refusals), [completed(SAID)]], model=MODEL)

    assert front.calls[0].body["reasoning"] == {"summary": "auto"}
    assert not {"reasoning", "include"} & front.calls[-1].body.keys()


async def test_failures_inside_a_stream_are_known_by_their_codes(ask):
    def failed(code):
        return [event("failed", response={"status": "failed", "error": {"code": code, "message": "No."}})]

    expected = [
        (failed("context_length_exceeded"), Fault.PROMPT_TOO_LONG),
        (failed("invalid_prompt"), Fault.INVALID),
        (failed("server_error"), Fault.TRANSIENT),
        ([{"type": "error", "code": "rate_limit_exceeded", "message": "Slow down."}], Fault.RATE_LIMITED),
        (
            Canned({"error": {"message": "The encrypted content gAAA could not be verified."}}, 400),
            Fault.THINKING_REJECTED,
        ),
        ([event("output_item.done", item=CALL), "[DONE]"], Fault.TRANSIENT),
        ([completed({"type": "message", "content": 3})], Fault.TRANSIENT),
    ]
    for answer, fault in expected:
        with pytest.raises(ModelError) as caught:
            await ask([answer], model=MODEL)
        assert caught.value.fault is fault, answer
