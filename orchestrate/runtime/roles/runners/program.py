"""Another program as a teammate's runner. Each turn is one run of it, which gets all that it has been told so far."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import trio

from orchestrate.agents.transcript import Printed, Record
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.analysis.live_output import last_lines_of
from orchestrate.checks.commands import MAX_FEEDBACK_BYTES
from orchestrate.checks.sandboxing import confine_program, new_sandbox
from orchestrate.concurrency import in_background
from orchestrate.config.policy import lacks_sandbox
from orchestrate.events import AgentSaid, ToolFinished, ToolStarted
from orchestrate.extensions.definitions import Definition
from orchestrate.forges.tokens import TOKEN_VARIABLES
from orchestrate.models.messages import Message, text_of
from orchestrate.policy.access import Attempt, HasEffects, StartsAgent
from orchestrate.policy.sandbox import SandboxAccess
from orchestrate.processes.shell import excerpt
from orchestrate.runtime.execution.programs import refusal_of, script_for, why_unusable
from orchestrate.runtime.landing.gates.gate import TaskFailedError
from orchestrate.runtime.roles.runners.runner import ExternalRunner, Handover
from orchestrate.store.location import DATABASE_VARIABLES, NOTIFY_VARIABLE
from orchestrate.store.log import Log
from orchestrate.text import printable, well_formed, without_colours
from orchestrate.tools.confinement import Confinement, run_command

_LOOK_SECONDS = 1.0
_TRANSCRIBED_BYTES = 256_000
_LAST_LINES = 20
_COULD_NOT_START = (126, 127)


@dataclass
class ProgramRunner(ExternalRunner):
    role: Definition
    _is_permitted: bool = False

    closing = (
        "Do the task in your working directory, which is a git worktree of its own. What it holds when you exit is "
        "checked and merged. End with a short account of what you did."
    )

    @property
    def label(self) -> str:
        return f"the program {self.role.name}"

    async def work(self) -> Handover:
        agent = self.actor.agent
        while agent.conversation.awaits_reply or await agent.has_mail():
            if not agent.calls_left:
                return Handover(TurnEnd(Ending.MAX_TURNS))
            await self.actor.me.resume()
            await agent.read_mail()
            await self._check_permission()
            agent.calls_left -= 1
            await self._run()
            await self.actor.close_turn(cut_short=False)
        return Handover(fault=agent.conversation.stop_detail or None)

    async def _check_permission(self) -> None:
        if self._is_permitted:
            return
        actor, name = self.actor, self.role.name
        if problem := why_unusable(self.role, actor.run.policy):
            raise TaskFailedError(problem)
        is_users_choice = self.task is not None and not (self.task.creator or actor.me.member.role)
        decision = refusal_of(
            self.role,
            actor.permissions.gate.permissions,
            is_users_choice=is_users_choice,
            lacks_sandbox=lacks_sandbox(actor.run.options, actor.run.policy),
        )
        call_id = f"{actor.name}/{actor.agent.conversation.mark}"
        attempt = Attempt("Agent", [StartsAgent(name), HasEffects()], {"subagent_type": name}, call_id)
        if refusal := await actor.permissions.gate.check(attempt, decision):
            raise TaskFailedError(f"The program {name} may not run: {refusal.reason}")
        self._is_permitted = True

    async def _run(self) -> None:
        actor, run, name = self.actor, self.actor.run, self.role.name
        call = f"{actor.name}/{actor.agent.conversation.replies}/program"
        output = actor.agent.toolbox.workspace.output_of(call)
        prompt = trio.Path(output.with_suffix(".prompt"))
        script, seconds = script_for(self.role, Path(prompt)), run.options.work_timeout
        await prompt.parent.mkdir(parents=True, exist_ok=True)
        await prompt.write_text(self._prompt(), "utf-8")
        await trio.Path(output).write_bytes(b"")
        await run.store.emit(ToolStarted(actor.name, name, self.role.command or "", call))
        copier = _OutputCopier(actor.agent.transcript, output)
        try:
            async with in_background(copier.follow), self._confined() as confinement:
                finished = await run_command(
                    confinement,
                    script,
                    cwd=Path(actor.me.site.directory),
                    environment=self._environment(),
                    output=output,
                    seconds=seconds,
                )
        finally:
            with trio.CancelScope(shield=True):
                await copier.catch_up(is_last=True)
        code, fault = finished.exit_code, ""
        if code != 0:
            how = f"was killed after {seconds:g} s (--work-timeout)" if code is None else f"exited with {code}"
            fault = f"The program {name} {how}:\n{_plain(excerpt(output, MAX_FEEDBACK_BYTES)) or '(no output)'}"
        await run.store.emit(
            ToolFinished(actor.name, call, name, is_error=bool(fault), excerpt=fault.partition("\n")[0])
        )
        if code in _COULD_NOT_START:  # Another attempt would fare no better.
            raise TaskFailedError(f"{fault}\nCheck the command in {self.role.source}")
        words = _plain("\n".join(last_lines_of(output, _LAST_LINES)))
        await self.record_answer(words, fault)
        if words:
            await run.store.emit(AgentSaid(actor.name, words))

    @asynccontextmanager
    async def _confined(self) -> AsyncIterator[Confinement | None]:
        actor, run = self.actor, self.actor.run
        if not run.policy.is_sandboxed:
            yield None
            return
        worktree = actor.repository.worktree(actor.me.site.worktree or actor.name)
        sandbox = new_sandbox(run, SandboxAccess.HOME)
        async with sandbox.running():
            yield confine_program(run, sandbox, lambda: actor.permissions.gate.permissions, worktree)

    def _prompt(self) -> str:
        messages = (msgspec.json.decode(each, type=Message) for each in self.actor.agent.conversation.messages())
        told = [text_of((block,)) for message in messages if message.role == "user" for block in message.content]
        return well_formed("\n\n".join(filter(None, [self.role.prompt, *told]))).replace("\0", "") + "\n"

    def _environment(self) -> dict[str, str]:
        """Of the keys that our own commands never see, it gets those that its command names."""
        actor, run = self.actor, self.actor.run
        withheld = run.environment.keys() - run.environment_without_keys.keys() - DATABASE_VARIABLES - {NOTIFY_VARIABLE}
        named = (withheld | (run.environment.keys() & TOKEN_VARIABLES)).intersection(
            re.findall(r"\w+", self.role.command or "")
        )
        return {
            **actor.agent.toolbox.workspace.environment,
            **{name: run.environment[name] for name in named},
            "CLAUDE_PROJECT_DIR": run.policy.project,
            "ORCHESTRATE_TASK_ID": self.task.id if self.task else "",
        }


@dataclass
class _OutputCopier:
    """Copies a running program's output to the transcript, in whole lines, for `logs` and `watch`."""

    transcript: Log[Record]
    output: Path
    copied: int = 0

    async def follow(self) -> None:
        while True:
            await trio.sleep(_LOOK_SECONDS)
            with trio.CancelScope(shield=True):
                await self.catch_up(is_last=False)

    async def catch_up(self, *, is_last: bool) -> None:
        data = b""
        with suppress(OSError), self.output.open("rb") as file:
            file.seek(self.copied)
            data = file.read(_TRANSCRIBED_BYTES - self.copied)
        is_full = bool(data) and self.copied + len(data) == _TRANSCRIBED_BYTES
        if not (is_last or is_full):
            data = data[: data.rfind(b"\n") + 1]
        self.copied += len(data)
        text = _plain(data.decode(errors="replace")) + (f"\n[… The rest is in {self.output}]" if is_full else "")
        if text:
            await self.transcript.append(Printed(text))


def _plain(output: str) -> str:
    return printable(without_colours(output).replace("\r\n", "\n")).strip()
