"""An agent that is rebuilt from its transcript goes on where it was."""

import msgspec
import pytest
import trio

from orchestrate.agents.agent import Agent
from orchestrate.agents.transcript import Record
from orchestrate.mailbox.mail import Mail, Message
from orchestrate.mailbox.mailbox import FileMailbox
from orchestrate.models.anthropic_api import AnthropicProvider
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.retry import Model, Throttle
from orchestrate.policy.gate import Gate, Rules, Territory
from orchestrate.store.log import FileLog
from orchestrate.tools.contract import Arguments, Tool, touches_nothing
from orchestrate.tools.toolbox import Toolbox
from orchestrate.tools.workspace import Workspace
from tests.support.scripts import call, steps


@pytest.fixture
async def load_agent(tmp_path, scripted):
    async def ignore(_event):
        pass

    async def alone():
        return ""

    async def load(**behaviours):
        tools = [
            Tool(name, "A tool.", Arguments, run, touches_nothing, lambda _: "") for name, run in behaviours.items()
        ]
        gate = Gate(Rules("default"), Territory(tmp_path, tmp_path, tmp_path, tmp_path, confined=False))
        toolbox = Toolbox("ann", Workspace(tmp_path, tmp_path, {}, tmp_path), gate, ignore)
        toolbox.offer(tools)
        transcript = FileLog(tmp_path / "ann.jsonl", Record)
        model = Model(provider, Throttle())
        agent = Agent(
            "ann", transcript, FileMailbox(tmp_path), toolbox, model, Catalogue.load({}), ignore, alone, calls_left=9
        )
        await agent.load()
        if not agent.conversation.has_begun:
            await agent.begin("claude-sonnet-5-6", ["Work."])
            await agent.tell("Go.")
        return agent

    async with AnthropicProvider.open(scripted.environment, None, 90) as provider:
        yield load
    assert scripted.rejections == []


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
