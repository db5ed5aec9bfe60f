"""Takes an actor's turns with an outside agent. The actor's conversation says what to send, and records what comes."""

import math
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import trio

from orchestrate.acp import schema
from orchestrate.acp.claude_code import ClaudeCodeClient
from orchestrate.acp.client import AcpClient
from orchestrate.acp.rpc import AUTH_REQUIRED, ConnectionLostError, RpcError
from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import notice
from orchestrate.agents.interfaces import Feature
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.concurrency import in_background, task_group
from orchestrate.extensions.definitions import Definition
from orchestrate.mailbox.mail import ShutdownRequest
from orchestrate.models.messages import ToolResult
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.outside.activity import Activity
from orchestrate.runtime.actor.outside.process import AgentProcess
from orchestrate.runtime.actor.outside.spending import Spending
from orchestrate.runtime.actor.outside.tool_server import TEAM_TOOLS, serving
from orchestrate.runtime.actor.program import COULD_NOT_START, Program
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.execution.models import halt
from orchestrate.runtime.prompts import outside as prompts
from orchestrate.text import one_line

_STARTS = 3
_OPENING_SECONDS = 300
_LOGGED_OUT = re.compile(r"\b401\b|unauthori[sz]ed|authenticat|\blog ?in\b|logged (in|out)|api.?key", re.I)
_NO_SERVICE = re.compile(
    r"\b(429|50[0234]|529)\b|(usage|rate|session|weekly|your).?limit|quota|credit|billing|overloaded|high demand"
    r"|server.?error|(unable to|cannot) connect|connection (error|refused|failed)|disconnected",
    re.I,
)
_ENDINGS = {
    "end_turn": Ending.COMPLETED,
    "max_tokens": Ending.OUTPUT_LIMIT,
    "refusal": Ending.REFUSAL,
}


class OutsideAgent(Feature):
    """Its process lives as long as the conversation. Another process resumes that, or else starts from a summary."""

    def __init__(self, execution: Execution, me: Membership, agent: Agent) -> None:
        self._execution = execution
        self._run = execution.run
        self._me = me
        self._agent = agent
        self.role: Definition | None = None
        """None while the actor's turns are our own model's."""
        self._process: AgentProcess | None = None
        self._activity: Activity | None = None
        self._last_session: str | None = None
        self._needs_summary = False
        self._clock = trio.CancelScope()
        self._asking = trio.Lock()

    def take_role(self, role: Definition | None) -> None:
        self.role = role if role and role.protocol else None
        self._agent.stand_in = self._turn if self.role else None
        if self.role:
            self._program = Program(self._run, self._execution.repository, self._me, self._agent.toolbox, self.role)
            self._spending = Spending(self._run, self._me, self.role.name)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with in_background() as self._nursery:
            yield
            await self.stop()

    async def before_begin(self) -> None:
        await self.stop()
        if self._me.assignment.session:
            await self._me.amend_assignment(session=None, session_usd=0.0)

    async def stop(self) -> None:
        """End its process, and all that this started. The conversation can be taken up again."""
        if process := self._process:
            self._process = None
            await process.end()

    async def update(self, update: schema.Update) -> None:
        if not self._activity:  # It is replaying the conversation.
            return
        await self._activity.update(update)
        if isinstance(update, schema.UsageUpdate) and update.cost:
            await self._spending.note_total(update.cost)

    async def refusal(self, call: schema.ToolCall) -> str | None:
        """The time that the user takes to answer does not count towards `--work-timeout`."""
        async with self._asking:
            if not (activity := self._activity):
                return "Your turn has ended."
            clock = self._clock
            left, clock.deadline = clock.deadline - trio.current_time(), math.inf
            try:
                await self._spending.wait_for_room()
                return await activity.refusal(call)
            finally:
                clock.deadline = trio.current_time() + left

    async def _call_team_tool(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if not self._activity:
            return ToolResult("", "Your turn has ended.", is_error=True)
        return await self._activity.call_team_tool(name, arguments)

    async def _turn(self) -> TurnEnd:
        agent, name, failures = self._agent, self._program.role.name, 0
        await agent.calls.give_up()
        while not agent.has_wrapped_up and (agent.conversation.awaits_reply or await agent.has_mail()):
            if not agent.calls_left:
                return TurnEnd(Ending.MAX_TURNS)
            if problem := await self._program.refusal():
                return TurnEnd(Ending.MODEL_ERROR, detail=problem)
            await self._spending.wait_for_room()
            await agent.read_mail()
            try:
                if end := await self._prompt():
                    return end
            except (RpcError, ConnectionLostError) as error:
                process = self._process
                await self.stop()
                assert process
                if isinstance(error, RpcError) and await self._wait_out(error, process.client.limit_resets_at):
                    continue
                why = _describe(error) if isinstance(error, RpcError) else process.how_it_ended or str(error)
                if (failures := failures + 1) == _STARTS or process.exit_code in COULD_NOT_START:
                    return TurnEnd(Ending.MODEL_ERROR, detail=f"The agent {name} failed. {why}")
                await self._run.store.warn(f"{self._me.name}: the agent {name} failed, and is started again. {why}")
        return TurnEnd(Ending.COMPLETED)

    async def _prompt(self) -> TurnEnd | None:
        """Returns an end if the turn cannot go on."""
        agent, name, seconds = self._agent, self._program.role.name, self._run.options.work_timeout
        process, response = self._process or await self._open(), None
        told = agent.conversation.unread_texts or [prompts.INTERRUPTED]
        text = prompts.summary(agent.conversation) if self._needs_summary else "\n\n".join(told)
        await self._spending.open_prompt()
        self._activity = activity = Activity(agent, self._me, name)
        self._needs_summary, started = False, trio.current_time()
        try:
            with trio.move_on_at(started + seconds) as self._clock:
                response = await process.client.prompt(text)
        except trio.Cancelled:
            process.client.cancel()
            await self.stop()
            raise
        finally:
            self._activity = None
            await self._spending.close_prompt(response.usage if response else None, trio.current_time() - started)
        agent.calls_left -= 1
        if response is None:
            process.client.cancel()
            await self.stop()
            return TurnEnd(
                Ending.COMMAND_FAILED, detail=f"The agent {name} was stopped after {seconds:g} s (--work-timeout)."
            )
        if activity.last_refusal:
            await agent.tell(notice(f"{activity.last_refusal}\nGo on without it, or say what you need."))
        elif (ending := _ENDINGS.get(response.stop_reason, Ending.UNKNOWN_STOP)) is not Ending.COMPLETED:
            return TurnEnd(ending, detail=f"The agent {name} stopped with {response.stop_reason!r}.")
        else:
            await activity.conclude("end_turn")
        return None

    async def _open(self) -> AgentProcess:
        await self._agent.toolbox.prepare_for_changes()
        earlier = self._me.assignment.session
        try:
            process = await self._start(earlier)
        except (RpcError, ConnectionLostError) as error:
            if not earlier or _is_logged_out(error):
                raise
            await self.stop()
            process = await self._start(None)
        has_total = process.client.session == earlier and not isinstance(process.client, ClaudeCodeClient)
        if earlier not in (None, self._last_session) and not has_total:
            await self._spending.close_prompt(None, 0)  # What it spent before a kill may never be reported.
        self._last_session = process.client.session
        if process.client.session != earlier:
            self._needs_summary = bool(self._agent.conversation.sealed_count)
            await self._me.amend_assignment(session=process.client.session, session_usd=0.0)
        return process

    async def _start(self, session: str | None) -> AgentProcess:
        self._process = process = await self._nursery.start(self._host, session)
        assert isinstance(process, AgentProcess)
        with trio.move_on_after(_OPENING_SECONDS):
            await process.client.open()
            return process
        raise ConnectionLostError(f"It did not answer in {_OPENING_SECONDS} s.")

    async def _host(self, session: str | None, task_status: trio.TaskStatus[AgentProcess]) -> None:
        program, toolbox = self._program, self._agent.toolbox
        tools = [tool for tool in toolbox.own() if tool.name in TEAM_TOOLS]
        log = toolbox.workspace.output_of(f"{self._me.name}/{self._agent.conversation.replies}/agent")
        is_reviewer = self._me.member.kind == "reviewer"  # It runs the author's code, which must not give the verdict.
        async with serving(tools, self._call_team_tool, only_once=is_reviewer) as server, task_group() as nursery:
            make = ClaudeCodeClient if program.role.protocol == "claude-code" else AcpClient
            process = AgentProcess(make(self, Path(self._me.site.directory), server, session, program.is_read_only))
            run_script = partial(program.run, output=log, seconds=math.inf)
            await nursery.start(process.run, program.command, self._run.store.scratch / self._me.name, run_script)
            task_status.started(process)

    async def _wait_out(self, error: RpcError, resets_at: float | None) -> bool:
        """A lapsed login, a usage limit or an outage is no fault of the work. Returns False for any other error."""
        role, said = self._program.role, _describe(error)
        if resets_at and resets_at > time.time():
            until = time.strftime("%a %H:%M", time.localtime(resets_at))
            await self._run.store.warn(
                f"{self._me.name} waits until {until}, when the usage limit of {role.name} resets."
            )
            while (left := resets_at - time.time()) > 0:  # noqa: ASYNC110
                await trio.sleep(min(left, 60))  # trio's clock stands still while the machine sleeps.
            return True
        if _is_logged_out(error):
            how = f"Log in with: {role.login}" if role.login else "Log in with its own command."
            reason = f"The agent {role.name} is not logged in ({said}). {how}"
        elif _NO_SERVICE.search(said):
            reason = f"The agent {role.name} has met a usage limit, or its service is down ({said})."
        else:
            return False
        if self._run.record.kind != "chat":  # There the user sees the failure, and the chat goes on.
            await self._run.hand_over(reason)
            await halt(self._run, self._me.name, ShutdownRequest(reason, cause="no_service"))
        return False


def _describe(error: RpcError) -> str:
    return one_line(f"{error} {error.data or ''}", 500)


def _is_logged_out(error: Exception) -> bool:
    return isinstance(error, RpcError) and (error.code == AUTH_REQUIRED or bool(_LOGGED_OUT.search(_describe(error))))
