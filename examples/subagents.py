"""An agent hands two questions to subagents, and the program decides which commands they may run.

The model is scripted, so this needs no key. For a real one, set ANTHROPIC_API_KEY, drop the `with scripted` line and
`script`, and call `main()` with no arguments: it then works in the current directory.
"""

from functools import partial
from typing import Any

import trio
from scratch import scripted

import orchestrate
from orchestrate.testing import Request, ToolCall

COUNT = "git rev-list --count HEAD"
SUBJECT = "git log -1 --format=%s"
PROMPT = f"Have one subagent run `{COUNT}` and another `{SUBJECT}`, and report what they find."


async def ask(question: orchestrate.Question) -> bool:
    allowed = question.tool == "Bash" and question.detail in (COUNT, SUBJECT)
    print(f"{question.agent} {'may' if allowed else 'may not'} use {question.tool}: {question.detail}")
    return allowed


async def main(**where: Any) -> None:
    async with orchestrate.open_agent(PROMPT, ask=ask, ask_rules=["Bash"], **where) as agent:
        async for event in agent.events():
            if isinstance(event, orchestrate.events.AgentEnded):
                print(f"{event.agent} {event.status}")
    print((await agent.result()).result)


def script(request: Request) -> list[ToolCall] | str:
    if request.results:
        return "\n".join(result.text for result in request.results)
    if PROMPT in request.prompt:
        jobs = {"counter": COUNT, "reader": SUBJECT}
        return [ToolCall("Agent", {"name": name, "prompt": f"Run `{command}`."}) for name, command in jobs.items()]
    return [ToolCall("Bash", {"command": COUNT if COUNT in request.prompt else SUBJECT})]


if __name__ == "__main__":
    with scripted(script) as where:
        trio.run(partial(main, **where))
