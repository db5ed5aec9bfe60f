"""Another program as a teammate's runner. Each turn is one run of it, which gets all that it has been told so far."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import trio

from orchestrate.agents.transcript import Printed, Record
from orchestrate.agents.turn import Ending, TurnEnd
from orchestrate.analysis.live_output import last_lines_of
from orchestrate.checks.commands import MAX_FEEDBACK_BYTES
from orchestrate.concurrency import in_background
from orchestrate.events import AgentSaid, ToolFinished, ToolStarted
from orchestrate.extensions.definitions import Definition
from orchestrate.models.messages import Message, text_of
from orchestrate.processes.shell import excerpt
from orchestrate.runtime.actor.program import COULD_NOT_START, Program
from orchestrate.runtime.execution.programs import script_for
from orchestrate.runtime.landing.gates.gate import TaskFailedError
from orchestrate.runtime.roles.runners.runner import ExternalRunner, Handover
from orchestrate.store.log import Log
from orchestrate.text import printable, well_formed, without_colours

_LOOK_SECONDS = 1.0
_TRANSCRIBED_BYTES = 256_000
_LAST_LINES = 20


@dataclass
class ProgramRunner(ExternalRunner):
    role: Definition

    closing = (
        "Do the task in your working directory, which is a git worktree of its own. What it holds when you exit is "
        "checked and merged. End with a short account of what you did."
    )

    def __post_init__(self) -> None:
        actor = self.actor
        self._program = Program(actor.run, actor.repository, actor.me, actor.agent.toolbox, self.role)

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
            if problem := await self._program.refusal():
                raise TaskFailedError(problem)
            agent.calls_left -= 1
            await self._run()
            await self.actor.close_turn(cut_short=False)
        return Handover(fault=agent.conversation.stop_detail or None)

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
            async with in_background(copier.follow):
                finished = await self._program.run(script, output=output, seconds=seconds)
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
        if code in COULD_NOT_START:  # Another attempt would fare no better.
            raise TaskFailedError(f"{fault}\nCheck the command in {self.role.source}")
        words = _plain("\n".join(last_lines_of(output, _LAST_LINES)))
        await self.record_answer(words, fault)
        if words:
            await run.store.emit(AgentSaid(actor.name, words))

    def _prompt(self) -> str:
        messages = (msgspec.json.decode(each, type=Message) for each in self.actor.agent.conversation.messages())
        told = [text_of((block,)) for message in messages if message.role == "user" for block in message.content]
        return well_formed("\n\n".join(filter(None, [self.role.prompt, *told]))).replace("\0", "") + "\n"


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
