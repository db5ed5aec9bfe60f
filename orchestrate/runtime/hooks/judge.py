"""The model behind a `prompt` or an `agent` hook: an agent of its own, which can at most read, and leaves no trace."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import trio

from orchestrate.agents.agent import Agent
from orchestrate.agents.transcript import Record
from orchestrate.errors import OrchestrateError
from orchestrate.events import Event, ModelRetried
from orchestrate.mailbox.mail import Mail
from orchestrate.models.retry import do_nothing
from orchestrate.policy.gate import Gate
from orchestrate.tools.files import FILE_TOOLS
from orchestrate.tools.toolbox import Toolbox
from orchestrate.tools.workspace import Workspace

MAX_MODEL_CALLS = 25


class _NoTranscript:
    async def append(self, record: Record) -> None:
        pass

    async def read(self, cursor: int = 0) -> tuple[Sequence[Record], int]:
        return (), 0

    async def wait(self, cursor: int) -> tuple[Sequence[Record], int]:
        await trio.sleep_forever()


class _NoMail:
    async def send(self, recipient: str, mail: Mail) -> None:
        pass

    async def unread(self, recipient: str) -> Sequence[Mail]:
        return ()

    async def wait(self, recipient: str, wanted: Callable[[Mail], bool]) -> Sequence[Mail]:
        await trio.sleep_forever()

    async def acknowledge(self, recipient: str, ids: Iterable[str]) -> None:
        pass


async def judge(
    judged: Agent, system: str, question: str, *, model: str, with_tools: bool, timer: trio.CancelScope
) -> str:
    """It spends through the judged agent's meter, and sees the files that that one may see. No hook fires for it."""

    async def outwait_faults(event: Event) -> None:
        """Were the hook to time out, the service's fault would decide in its place."""
        if isinstance(event, ModelRetried):
            timer.deadline = math.inf

    theirs = judged.toolbox.workspace
    workspace = Workspace(
        theirs.root, theirs.cwd, theirs.environment, theirs.outputs, aliases=theirs.aliases, may_list=theirs.may_list
    )
    toolbox = Toolbox(judged.name, workspace, Gate(judged.toolbox.gate.permissions), _unseen)
    toolbox.offer(tool for tool in FILE_TOOLS if tool.read_only and with_tools)
    agent = Agent(
        name=judged.name,
        transcript=_NoTranscript(),
        mailbox=_NoMail(),
        toolbox=toolbox,
        model=replace(judged.model, wait_at_limit=do_nothing),  # Likewise. The judged agent waits at its next call.
        catalogue=judged.catalogue,
        emit=outwait_faults,
        restore_context=_nothing,
        calls_left=MAX_MODEL_CALLS,
    )
    await agent.begin(model, [system])
    await agent.tell(question)
    if not (end := await agent.run_turn()).succeeded:
        raise end.error or OrchestrateError(f"Its turn ended as {end.ending}.")
    return agent.conversation.last_words


async def _unseen(_event: Event) -> None:
    pass


async def _nothing(_characters: int) -> Sequence[str]:
    return ()
