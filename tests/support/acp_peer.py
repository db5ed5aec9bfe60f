"""The protocol's own Python client, as an editor that says yes. It runs in `.venv/peers`, since it needs asyncio.

Its arguments are the agent's command. It has one turn, loads the conversation again, and prints what it understood.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import acp
from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class Editor:
    def __init__(self):
        self.updates, self.questions = [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(plain(update))

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append(plain(tool_call))
        yes = next(option for option in options if option.kind == "allow_once")
        return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id=yes.option_id))


async def main(cwd):
    editor = Editor()
    streams = {"stderr": None, "shutdown_timeout": 30}
    async with acp.spawn_agent_process(editor, *sys.argv[1:], env=os.environ, transport_kwargs=streams) as (agent, _):
        hello = await agent.initialize(protocol_version=1)
        session = await agent.new_session(cwd=cwd, mcp_servers=[])
        ended = await agent.prompt(
            session_id=session.session_id, prompt=[TextContentBlock(type="text", text="Change it.")]
        )
        await agent.set_session_mode(session_id=session.session_id, mode_id="plan")
        await agent.close_session(session_id=session.session_id)
        listed = await agent.list_sessions(cwd=cwd)
        loaded = await agent.load_session(cwd=cwd, session_id=session.session_id, mcp_servers=[])
    answers = {"hello": hello, "session": session, "ended": ended, "listed": listed, "loaded": loaded}
    json.dump({name: plain(answer) for name, answer in answers.items()} | vars(editor), sys.stdout)


asyncio.run(main(str(Path.cwd())))
