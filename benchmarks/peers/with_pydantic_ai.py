"""pydantic-ai, with a tool that reads a file and one that runs a subagent."""

import sys
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.usage import UsageLimits

MODEL, PROMPT = sys.argv[1:]
UNLIMITED = UsageLimits(request_limit=None)
agent = Agent(f"anthropic:{MODEL}")


@agent.tool_plain(name="Read")
async def read(file_path: str) -> str:
    return Path(file_path).read_text()


@agent.tool_plain(name="Agent")
async def subagent(description: str, prompt: str) -> str:
    return (await agent.run(prompt, usage_limits=UNLIMITED)).output


print(agent.run_sync(PROMPT, usage_limits=UNLIMITED).output)
