"""One agent, with a tool that is a Python function.

The model is scripted, so this needs no key. For a real one, set ANTHROPIC_API_KEY, drop the `with scripted` line and
`script`, and call `main()` with no arguments: it then works in the current directory.
"""

from functools import partial
from typing import Any

import trio
from scratch import scripted

import orchestrate
from orchestrate.testing import Request, ToolCall

TICKETS = {7: "The export drops the last row"}


@orchestrate.tool(read_only=True)
def ticket_title(ticket: int) -> str:
    """Look up the title of a ticket in the bug tracker."""
    return TICKETS[ticket]


async def main(**where: Any) -> None:
    async with orchestrate.open_agent("What is ticket 7 about?", tools=[ticket_title], **where) as agent:
        async for event in agent.events():
            if isinstance(event, orchestrate.events.ToolStarted):
                print(f"{event.agent} calls {event.tool}({event.summary})")
    result = await agent.result()
    print(result.errors if result.is_error else result.result)


def script(request: Request) -> ToolCall | str:
    return f"Ticket 7: {request.results[0].text}." if request.results else ToolCall("ticket_title", {"ticket": 7})


if __name__ == "__main__":
    with scripted(script) as where:
        trio.run(partial(main, **where))
