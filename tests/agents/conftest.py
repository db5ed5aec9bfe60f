"""One agent with no runtime around it, loaded from its transcript as often as a test likes."""

import pytest

from orchestrate.agents.agent import Agent
from orchestrate.agents.transcript import Record
from orchestrate.mailbox.mailbox import NamespaceMailbox
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.providers.switchboard import Switchboard
from orchestrate.models.retry import Model
from orchestrate.models.throttle import Throttle
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.gate import Gate
from orchestrate.policy.permissions import Permissions
from orchestrate.store.log import FileLog
from orchestrate.store.namespace import FileNamespace
from orchestrate.tools.contract import Arguments, Tool, touches_nothing
from orchestrate.tools.toolbox import Toolbox
from orchestrate.tools.workspace import Workspace
from tests.support.health import HealthInMemory


@pytest.fixture
async def load_agent(tmp_path, scripted):
    async def ignore(_event):
        pass

    async def alone(_characters):
        return []

    async def load(context_window=None, **behaviours):
        tools = [
            Tool(name, "A tool.", Arguments, run, touches_nothing, lambda _: "") for name, run in behaviours.items()
        ]
        gate = Gate(Permissions("default", [], AgentPaths(*[tmp_path] * 6)))
        toolbox = Toolbox("ann", Workspace(tmp_path, tmp_path, {}, tmp_path), gate, ignore)
        toolbox.offer(tools)
        transcript = FileLog(tmp_path / "ann.jsonl", Record, durable=False)
        model = Model(provider, Throttle(HealthInMemory()))
        agent = Agent(
            "ann",
            transcript,
            NamespaceMailbox(FileNamespace(tmp_path)),
            toolbox,
            model,
            Catalogue.load({}),
            ignore,
            alone,
            context_window,
            calls_left=9,
        )
        await agent.load()
        if not agent.conversation.has_begun:
            await agent.begin("claude-sonnet-5-6", ["Work."])
            await agent.tell("Go.")
        return agent

    async with Switchboard(Catalogue.load({}), scripted.environment, None, 90) as provider:
        yield load
    assert scripted.rejections == []
