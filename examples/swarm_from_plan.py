"""A swarm works through three tasks, of which the last needs the other two, and lands them on one branch.

The model is scripted, so this needs no key. For a real one, set ANTHROPIC_API_KEY, drop the `with scripted` line and
`script`, and call `main()` with no arguments: it then works in the current directory.
"""

import re
from functools import partial
from typing import Any

import trio
from scratch import scripted

import orchestrate
from orchestrate.events import TaskFailed, TaskLanded, TaskStarted
from orchestrate.testing import Request, ToolCall

PLAN: list[dict[str, Any]] = [
    {"id": "install", "subject": "Write install.md", "verify": "test -s install.md"},
    {"id": "usage", "subject": "Write usage.md", "verify": "test -s usage.md"},
    {
        "id": "index",
        "subject": "Write index.md, with links to the other pages",
        "blockedBy": ["install", "usage"],
        "verify": "test -s index.md && test -s install.md && test -s usage.md",
    },
]


async def main(**where: Any) -> None:
    async with orchestrate.open_run(plan=PLAN, agents=2, **where) as run:
        async for event in run.events():
            match event:
                case TaskStarted(task=task, agent=agent):
                    print(f"{agent} starts {task}")
                case TaskLanded(task=task):
                    print(f"{task} landed")
                case TaskFailed(task=task, error=error):
                    print(f"{task} failed: {error}")
    result = await run.result()
    print(f"The run {result.state}. Its branch is {result.branch}.")


def script(request: Request) -> ToolCall | str:
    page = re.findall(r"Your task \(id (\w+)\)", request.prompt)[0]
    return "Done." if request.results else ToolCall("Write", {"file_path": f"{page}.md", "content": f"# {page}\n"})


if __name__ == "__main__":
    with scripted(script) as where:
        trio.run(partial(main, **where))
