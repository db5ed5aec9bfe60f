"""An agent that is rebuilt from its transcript goes on where it was."""

import msgspec
import pytest
import trio

from orchestrate.mailbox.mail import Mail, Message
from orchestrate.testing import Reply
from tests.support.scripts import call, steps


async def test_cancelling_in_mid_call_leaves_a_conversation_that_can_go_on(load_agent, scripted):
    async def hang(_arguments, _call):
        scope.cancel()
        await trio.sleep_forever()

    scripted.script = steps([call("Hang"), call("Hang")])
    agent = await load_agent(Hang=hang)
    with trio.CancelScope() as scope:
        await agent.run_turn()

    assert (await agent.run_turn()).succeeded
    assert ["outcome is unknown" in result.text for result in scripted.requests[1].results] == [True, False]


async def test_a_crash_between_a_call_and_its_result_is_reported_and_the_call_is_not_repeated(
    load_agent, scripted, tmp_path
):
    at_crash = []

    async def launch(_arguments, _call):
        at_crash.append((tmp_path / "ann.jsonl").read_bytes())
        return "Launched."

    scripted.script = steps(call("Launch"))
    await (await load_agent(Launch=launch)).run_turn()
    (tmp_path / "ann.jsonl").write_bytes(at_crash[0] + b'{"type": "resul')

    await (await load_agent(Launch=launch)).run_turn()

    assert len(at_crash) == 1
    assert "outcome is unknown" in scripted.requests[2].results[0].text
    assert scripted.requests[2].messages[:2] == scripted.requests[1].messages[:2]


@pytest.mark.parametrize("dies_in", ["transcript.append", "mailbox.acknowledge"])
async def test_mail_is_shown_once_wherever_its_reader_dies(load_agent, scripted, dies_in):
    async def die(*_):
        raise SystemError

    scripted.script = steps()
    agent = await load_agent()
    await agent.mailbox.send("ann", Mail(id="1", sender="bob", body=Message("Only once.")))
    part, method = dies_in.split(".")
    setattr(getattr(agent, part), method, die)
    with pytest.raises(SystemError):
        await agent.run_turn()

    revived = await load_agent()
    await revived.run_turn()

    assert msgspec.json.encode(scripted.requests[-1].body).count(b"Only once.") == 1
    assert await revived.mailbox.unread("ann") == ()


@pytest.mark.parametrize(
    ("stop_reason", "ending", "requests"),
    [
        ("max_tokens", "completed", 1),
        ("pause_turn", "completed", 1),
        ("refusal", "refusal", 0),
        ("novel", "unknown_stop", 0),
    ],
)
async def test_a_crash_just_after_an_unfinished_reply_is_no_success(
    load_agent, scripted, tmp_path, stop_reason, ending, requests
):
    scripted.script = steps(Reply("Half of an answer", stop_reason=stop_reason))
    await (await load_agent()).run_turn()
    transcript = tmp_path / "ann.jsonl"
    transcript.write_bytes(b"".join(transcript.read_bytes().splitlines(keepends=True)[:3]))
    scripted.requests.clear()

    end = await (await load_agent()).run_turn()

    assert (end.ending, len(scripted.requests)) == (ending, requests)


async def test_going_back_to_the_middle_of_a_turn_repeats_no_call_and_starts_no_turn(load_agent, scripted):
    async def hang(_arguments, _call):
        scope.cancel()
        await trio.sleep_forever()

    async def mark(_number):
        pass

    scripted.script = steps(Reply("", call("Hang"), thinking="Hm."))
    agent = await load_agent(Hang=hang)
    agent.on_checkpoint = mark
    with trio.CancelScope() as scope:
        await agent.run_turn()
    await agent.tell("Regretted", prompt="Regretted")
    await agent.run_turn()
    await agent.rewind(1, "")

    agent = await load_agent(Hang=hang)
    assert (await agent.run_turn()).succeeded
    assert len(scripted.requests) == 2
    await agent.tell("Better")
    assert (await agent.run_turn()).succeeded
    assert scripted.requests[2].messages[:2] == scripted.requests[1].messages[:2]
    assert scripted.requests[2].latest.endswith("outcome is unknown.\nBetter")
