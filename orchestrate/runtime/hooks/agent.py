"""The hook events of one agent.

What a hook has been asked, and what the model has been shown, is noted in the transcript as news that was heard. So an
agent that is resumed does neither again.
"""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import trio
from msgspec.structs import replace

from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import notice
from orchestrate.agents.interfaces import Feature
from orchestrate.agents.transcript import Told
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.config.names import RUNTIME
from orchestrate.errors import OrchestrateError
from orchestrate.extensions.definitions import Definition
from orchestrate.mailbox.mail import Notice
from orchestrate.models.provider import Fault, ModelError
from orchestrate.policy.hooks import Hook
from orchestrate.policy.hooks.events import HookEvent
from orchestrate.policy.hooks.verdict import Verdict
from orchestrate.runs.roster import Member
from orchestrate.runtime.execution.execution import Execution
from orchestrate.runtime.execution.models import halt_if_need_be
from orchestrate.runtime.hooks.calls import CallHooks
from orchestrate.runtime.hooks.firing import RunHooks, from_hook
from orchestrate.runtime.hooks.judge import judge
from orchestrate.tasks.task import Task

MAX_REFUSALS = 8
"""In a row, of an agent's wish to stop or to rest."""

_FAULT_NAMES = {
    Fault.RATE_LIMITED: "rate_limit",
    Fault.CREDENTIALS: "authentication_failed",
    Fault.OVERLOADED: "overloaded",
    Fault.UNKNOWN_MODEL: "model_not_found",
    **dict.fromkeys((Fault.SPEND_LIMIT, Fault.BUDGET), "billing_error"),
    **dict.fromkeys((Fault.TRANSIENT, Fault.UNREACHABLE), "server_error"),
    **dict.fromkeys((Fault.INVALID, Fault.PROMPT_TOO_LONG, Fault.THINKING_REJECTED), "invalid_request"),
}
_ENDING_NAMES = {Ending.OUTPUT_LIMIT: "max_output_tokens", Ending.CONTEXT_EXHAUSTED: "invalid_request"}


class PromptRefusedError(OrchestrateError):
    pass


class AgentHooks(RunHooks, Feature):
    def __init__(self, execution: Execution, member: Member, agent: Agent) -> None:
        super().__init__(execution.run, execution.caller.hook_functions, execution.servers.pool, member.name)
        self.agent = agent
        self._member = member
        self._stop_event: HookEvent = "SubagentStop" if member.is_child else "Stop"
        self._late: list[Told] = []
        self._of_skills: Sequence[Hook] = ()

    def attach(self) -> None:
        self.agent.attach(self)

    def running(self) -> AbstractAsyncContextManager[None]:
        return self.engine.running()

    def take_role(self, role: Definition | None) -> None:
        self.role = role.name if role else None
        self._choose_hooks()

    def take_skills(self, of_skills: Sequence[Hook]) -> None:
        """Only between calls, since it replaces their hooks."""
        self._of_skills = of_skills
        self._choose_hooks()

    async def opening(self) -> list[Told]:
        if self.agent.conversation.replies:  # What is left over is about an earlier task.
            self._late.clear()
        return self._session_context()

    def asides(self) -> list[Told]:
        seen, late, self._late = self.agent.conversation.mail_seen, self._late, []
        return [told for told in (*self._session_context(), *late) if seen.isdisjoint(told.mail_ids)]

    async def tell_model_later(self, event: HookEvent, text: str) -> None:
        self._late.append(Told(from_hook(event, text)))

    async def accept_prompt(self, prompt: str) -> str:
        """Returns what to put after it, or raises PromptRefusedError."""
        verdict = await self.fire("UserPromptSubmit", prompt=prompt)
        if reason := verdict.refusal or verdict.stop:
            raise PromptRefusedError(f"A UserPromptSubmit hook refused the prompt. {reason}")
        return "".join(f"\n\n{from_hook('UserPromptSubmit', text)}" for text in verdict.context)

    async def screen(self, prompt: str) -> str | None:
        try:
            return await self.accept_prompt(prompt)
        except PromptRefusedError as error:
            await self.tell_user(str(error))
            return None

    async def child_starts(self, number: int) -> None:
        """`number` counts its starts, since mail can revive it."""
        news = f"hook/SubagentStart/{number}"
        if self.has("SubagentStart") and news not in self.agent.conversation.mail_seen:
            await self._pass_on("SubagentStart", await self.fire("SubagentStart"), [news])

    async def refuse_stop(self) -> bool:
        """The turn has ended well. Returns whether a hook has sent the agent back to work, or stopped it."""
        event, conversation = self._stop_event, self.agent.conversation
        if (streak := self._refusals_in_a_row(event)) is None:
            return False
        verdict = await self.fire(
            event,
            stop_hook_active=streak > 0,
            last_assistant_message=conversation.last_words,
            **({"agent_transcript_path": self._circumstances()["transcript_path"]} if self._member.is_child else {}),
        )
        words = ""
        if stop := _reason_to_give_up(event, verdict, streak):
            await self.agent.stop_for_hook(stop)
        elif verdict.refusal:
            words = notice(_go_on(event, verdict))
        elif streak < MAX_REFUSALS:
            words = "\n".join(from_hook(event, text) for text in verdict.context)
        elif verdict.context:  # It has refused nothing, so the work stands.
            await self.tell_user(f"{event} hook: it added context {streak} times in a row, so the turn ends here.")
        await self.agent.tell(words, heard=self._asked(event, refused=bool(words)))
        return bool(stop or words)

    async def report_failure(self, end: TurnEnd) -> None:
        """If the turn ended for a fault or a limit of the model service."""
        if name := self._name_of(end.error) if end.error else _ENDING_NAMES.get(end.ending):
            details, words = str(end.error or end.explanation), self.agent.conversation.last_words
            await self.fire("StopFailure", error=name, error_details=details, last_assistant_message=words)

    async def going_idle(self) -> None:
        """A refusal reaches the teammate as mail, which wakes it."""
        event: HookEvent = "TeammateIdle"
        store, replies = self.run.store, self.agent.conversation.replies
        if (streak := self._refusals_in_a_row(event)) is None or await self.agent.has_mail():
            return
        if any(map(self._member.may_take, (await store.board.read()).ready())):
            return
        verdict = await self.fire(event, **await self._team())
        if stop := _reason_to_give_up(event, verdict, streak):
            await self.tell_user(stop)
            await store.request_stop(RUNTIME, stop, agent=self.name)
        elif verdict.refusal:
            await store.post(RUNTIME, self.name, f"idle-refused/{replies}", Notice(_go_on(event, verdict)))
        await self.agent.tell("", heard=self._asked(event, refused=bool(verdict.refusal and not stop)))

    async def refusal_of(self, event: HookEvent, task: Task) -> str | None:
        """For `TaskCreated` and `TaskCompleted`."""
        if not self.has(event):
            return None
        about = {"task_id": task.id, "task_subject": task.subject, "task_description": task.description}
        verdict = await self.fire(event, **about, **await self._team())
        if verdict.stop:
            await self.agent.stop_for_hook(verdict.stop)
        self._late += [Told(from_hook(event, text)) for text in verdict.context]
        return f"A {event} hook of the user's refused it. {why}" if (why := verdict.refusal or verdict.stop) else None

    async def refusal_of_summary(self, instructions: str | None) -> str | None:
        verdict = await self.fire("PreCompact", trigger=_trigger(instructions), custom_instructions=instructions or "")
        return verdict.refusal or verdict.stop

    async def summarised(self, summary: str, instructions: str | None) -> None:
        verdict = await self.fire("PostCompact", trigger=_trigger(instructions), compact_summary=summary)
        await self._pass_on("PostCompact", verdict)
        if not self._member.is_child:
            model = self.agent.conversation.opening.model
            await self._pass_on("SessionStart", await self.fire("SessionStart", source="compact", model=model))

    async def notify(self, kind: str, message: str) -> None:
        await self.fire("Notification", notification_type=kind, title="orchestrate", message=message)

    async def made_worktree(self, path: Path) -> None:
        await self.fire("WorktreeCreate", name=path.name, worktree_path=str(path))

    def _choose_hooks(self) -> None:
        """A definition's own `Stop` hooks are for the end of its work, whichever kind of agent does it."""
        self.engine.use(
            replace(hook, event=self._stop_event) if hook.agent and hook.event == "Stop" else hook
            for hook in self.run.policy.hooks
            if hook.agent is None or hook in self._of_skills or hook.agent.lower() == (self.role or "").lower()
        )
        calls, toolbox = CallHooks(self, self.agent), self.agent.toolbox
        toolbox.hooks, toolbox.gate.on_question = (calls, calls.on_question) if calls.are_needed else (None, None)
        if background := toolbox.workspace.background:
            background.after_output = calls.after_background if calls.are_needed else None

    def _circumstances(self) -> dict[str, Any]:
        toolbox, role = self.agent.toolbox, self.role
        own = {"cwd": str(toolbox.workspace.cwd), "permission_mode": toolbox.gate.permissions.mode}
        if not self._member.is_leader:
            own |= {"agent_id": self.name, "agent_type": self._member.kind}
        return super()._circumstances() | own | ({"agent_type": role} if role else {})

    async def _consult(
        self, system: str, question: str, /, *, model: str | None, with_tools: bool, timer: trio.CancelScope
    ) -> str:
        if model and (why := self.run.catalogue.why_barred(model)):
            await self.run.store.warn_once(f"A hook asks the run's model in place of its own. {why}")
            model = None
        model = self.run.catalogue.resolve(model or self.run.options.model)
        try:
            return await judge(self.agent, system, question, model=model, with_tools=with_tools, timer=timer)
        except ModelError as error:  # Running out of money must not be a way past a hook.
            await halt_if_need_be(error, self.run, self._member, model)
            raise

    def _name_of(self, error: ModelError) -> str:
        catalogue = self.run.catalogue
        if error.fault is Fault.CREDENTIALS and error.status is None:  # They were never sent.
            kind = catalogue.kind(catalogue.provider_of(self.agent.conversation.opening.model))
            if kind in ("bedrock", "vertex", "foundry"):
                return "cloud_credential_error"
        return _FAULT_NAMES.get(error.fault, "unknown")

    def _session_context(self) -> list[Told]:
        texts = () if self._member.is_child else self.run.record.session_context or ()
        return [
            Told(from_hook("SessionStart", text), (f"hook/{hashlib.sha256(text.encode()).hexdigest()[:16]}",))
            for text in texts
        ]

    async def _pass_on(self, event: HookEvent, verdict: Verdict, heard: Sequence[str] = ()) -> None:
        """For when the model is about to be asked anyway."""
        if verdict.context or heard:
            await self.agent.tell("\n".join(from_hook(event, text) for text in verdict.context), heard=heard)
        if verdict.stop:
            await self.agent.stop_for_hook(verdict.stop)

    def _refusals_in_a_row(self, event: HookEvent) -> int | None:
        """None if there is nothing to ask: no hook, or no reply since the hooks were last asked."""
        conversation, streak = self.agent.conversation, 0
        if (
            not (self.has(event) and conversation.replies)
            or _news(event, conversation.replies) in conversation.mail_seen
        ):
            return None
        for news in (_news(event, replies) for replies in reversed(range(conversation.replies))):
            if f"{news}/refused" in conversation.mail_seen:
                streak += 1
            elif news in conversation.mail_seen:
                break
        return streak

    def _asked(self, event: HookEvent, *, refused: bool) -> list[str]:
        news = _news(event, self.agent.conversation.replies)
        return [news, f"{news}/refused"] if refused else [news]

    async def _team(self) -> dict[str, str]:
        return {"teammate_name": self.name, "team_name": (await self.run.store.record.read()).team or self.run.store.id}


def _trigger(instructions: str | None) -> str:
    return "auto" if instructions is None else "manual"


def _news(event: HookEvent, replies: int) -> str:
    return f"hook/{event}/{replies}"


def _reason_to_give_up(event: HookEvent, verdict: Verdict, streak: int) -> str | None:
    if verdict.refusal and streak >= MAX_REFUSALS and not verdict.stop:
        return f"A {event} hook sent the agent back to work {streak} times, and still says: {verdict.refusal}"
    return verdict.stop


def _go_on(event: HookEvent, verdict: Verdict) -> str:
    return "\n".join([f"The user's {event} hook says that you are not done:", verdict.refusal or "", *verdict.context])
