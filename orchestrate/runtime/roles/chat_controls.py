"""What each of the user's controls does. Each returns what to tell the user, or raises why it cannot be done."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import trio
from msgspec.structs import replace

from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import notice
from orchestrate.config.configuration import Configurator
from orchestrate.config.validation import settle_options
from orchestrate.control.rewind import rewind
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.events import ShellStarted
from orchestrate.mailbox.mail import (
    Clear,
    Compact,
    Interrupt,
    Mail,
    Rewind,
    RunShell,
    SetCoordinator,
    SetEffort,
    SetMode,
    SetModel,
    ToBackground,
)
from orchestrate.models.catalogue import Effort
from orchestrate.policy.modes import read_mode
from orchestrate.processes.shell import excerpt, run_shell
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runtime import prompts
from orchestrate.runtime.actor.background import BackgroundWork
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.permissions import AgentPermissions
from orchestrate.runtime.execution.models import Models
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.runtime.landing import base
from orchestrate.text import listing, safe_name, well_formed
from orchestrate.tools.bash import MAX_OUTPUT_BYTES

SLOW = (RunShell, Compact, SetModel, SetCoordinator)
"""An interrupt calls these off."""
END_TURN = (Interrupt, Clear, Rewind)
_WORKERS = "workers"
_PLANNING_IS_OVER = notice("The user has ended plan mode. You may make changes again.")


@dataclass
class ChatControls:
    run: Run
    repository: RunRepository
    models: Models
    own_tools: Sequence[str]
    me: Membership
    permissions: AgentPermissions
    background: BackgroundWork
    agent: Agent
    hooks: AgentHooks
    begin_afresh: Callable[[], Awaitable[None]]
    reconfigure: Callable[[], Awaitable[None]]
    _mode_has_changed: bool = False
    """Into plan mode or out of it, and the model has not been told."""

    async def carry_out(self, mail: Mail) -> str:
        match mail.body:
            case ToBackground():
                doing = self._to_background()
            case RunShell(command):
                doing = self._run_shell(mail.id, command)
            case Clear():
                doing = self._clear()
            case Compact(instructions):
                doing = self._compact(instructions)
            case SetModel(model):
                doing = self._set_model(model)
            case SetEffort(effort):
                doing = self._set_effort(effort)
            case SetMode(mode):
                doing = self._set_mode(mode)
            case SetCoordinator(is_on):
                doing = self._become_coordinator() if is_on else self._stop_coordinating()
            case Rewind():
                doing = self._rewind(mail.body)
            case _:
                raise UsageError("There is nothing to interrupt.")
        return await doing

    def repeat_plan_mode(self) -> None:
        """For when the conversation may no longer say that the agent is in plan mode."""
        self._mode_has_changed |= self.permissions.mode == "plan"

    async def tell_of_mode(self) -> None:
        if self._mode_has_changed:
            self._mode_has_changed = False
            await self.agent.tell(prompts.PLAN_MODE if self.permissions.mode == "plan" else _PLANNING_IS_OVER)

    async def _to_background(self) -> str:
        if not self.background.commands.send_to_background():
            raise UsageError("No agent or command runs in the foreground.")
        return "It goes on in the background."

    async def _run_shell(self, mail_id: str, command: str) -> str:
        """It is the user's own, so there is no question and no sandbox. It is noted first, never to run twice."""
        if mail_id in self.agent.conversation.mail_seen:
            raise OrchestrateError("The command was cut off, and is not run again.")
        workspace, run = self.agent.toolbox.workspace, self.run
        await self.agent.tell("", heard=[mail_id])
        await run.amend(prompt=run.record.prompt or f"!{command}")
        output = workspace.outputs / f"{safe_name(mail_id)}.txt"
        output.parent.mkdir(parents=True, exist_ok=True)
        output.touch()
        await run.store.emit(ShellStarted(mail_id, command, str(output)))
        cwd = run.directory if self.me.site.is_view or not workspace.cwd.is_dir() else workspace.cwd
        code, ending = None, "It was interrupted."
        try:
            environment = run.environment_without_keys
            finished = await run_shell(command, cwd=cwd, environment=environment, output=output, seconds=math.inf)
            code = finished.exit_code
            ending = f"Exit code {code}"
        finally:
            with trio.move_on_after(5, shield=True):
                await self._tell_of_command(command, output, ending)
        if code:
            raise OrchestrateError(ending)
        return ending

    async def _tell_of_command(self, command: str, output: Path, ending: str) -> None:
        shown = excerpt(output, MAX_OUTPUT_BYTES).rstrip() if output.exists() else ""
        text = f"The user ran a command. It needs no answer.\n$ {command}\n{shown or '(no output)'}\n{ending}"
        await self.agent.tell(notice(well_formed(text)))

    async def _clear(self) -> str:
        await self.hooks.fire("SessionEnd", reason="clear")
        verdict = await self.hooks.fire("SessionStart", source="clear", model=self.run.options.model)
        await self.run.amend(requests=(), session_context=tuple(verdict.context) or self.run.record.session_context)
        await self.begin_afresh()
        return "The conversation is cleared."

    async def _compact(self, instructions: str) -> str:
        before = self.agent.conversation.tokens
        await self.agent.compactor.summarise(instructions)
        return f"Compacted from about {before:,} tokens to {self.agent.conversation.tokens:,}."

    async def _set_model(self, name: str) -> str:
        run = self.run
        model = settle_options(replace(run.options, model=name), run.catalogue, self.own_tools).model
        await self._configurator().check_change("model", model)
        await self.models.check_is_there(model)
        await run.amend(options=replace(run.options, model=model))
        await self.reconfigure()
        return f"The model is {model}."

    async def _set_effort(self, name: str) -> str:
        run, role, model = self.run, self.permissions.role, self.run.options.model
        levels: dict[str, Effort | None] = {
            each: each for each in get_args(Effort) if run.catalogue.supports(model, each)
        }
        levels["default"] = None
        if (name := name.lower()) not in levels:
            raise UsageError(f"{model} has no effort {name!r}. Choose from: {listing(levels)}.")
        if role and role.effort:
            raise UsageError(f"The definition of {role.name} sets the effort to {role.effort}. Change it there.")
        await self._configurator().check_change("effort", name)
        await run.amend(options=replace(run.options, effort=levels[name]))
        await self.reconfigure()
        if (capped := run.catalogue.capped_effort(model, levels[name])) != levels[name]:
            return f"The effort is {capped}, the most that maxEffortLevel allows."
        return f"The effort is {levels[name] or 'left to the model'}."

    async def _set_mode(self, name: str) -> str:
        """The writes are in the order in which a kill between them leaves the narrower mode."""
        if not (mode := read_mode(name)):
            raise UsageError(f"There is no mode {name!r}.")
        await self._configurator().check_change("permission_mode", mode)
        was_planning = self.permissions.mode == "plan"
        if mode == "plan":
            await self.run.store.amend_assignment(self.me.name, plan_approved_for=None)
        await self.run.amend(options=replace(self.run.options, permission_mode=mode))
        await self.me.amend_assignment(must_plan=False)
        self.permissions.review()
        self._mode_has_changed |= was_planning != (self.permissions.mode == "plan")
        return f"The mode is {self.permissions.mode}."

    async def _become_coordinator(self) -> str:
        run = self.run
        if not run.options.coordinator:
            settle_options(replace(run.options, coordinator=True), run.catalogue, self.own_tools)
            if self.me.site.worktree or (await self.run.store.record.read()).team:
                raise UsageError("The agent is in a worktree or leads a team. Ask it to finish with that first.")
            await self._check_nothing_runs()
            await base.open_branch(run, self.repository, include_dirty=True)
            await base.check_base(run, self.repository)
            await run.amend(options=replace(run.options, coordinator=True))
        return f"The agent now only delegates. Its workers' changes land on {run.record.branch}."

    async def _stop_coordinating(self) -> str:
        run, text = self.run, "The agent works in your files."
        if run.options.coordinator:
            await self._check_nothing_runs()
            record = await self.run.store.record.read()
            if record.tip != (record.merged_tip or record.base):
                await run.amend(teams=tuple(dict.fromkeys((*record.teams, _WORKERS))))
                landed = f"What landed is on {record.branch}, not in your files."
                await self.agent.tell(
                    notice(f"{landed} Merge(agent={_WORKERS!r}) brings it there, if the user wants it.")
                )
                text += f" {landed} Ask the agent to merge it."
            await run.amend(options=replace(run.options, coordinator=False))
        return text

    async def _rewind(self, order: Rewind) -> str:
        later = [each.prompt for each in self.agent.conversation.checkpoints if each.number >= order.checkpoint]
        report = await rewind(
            self.run.store, self.agent, order.checkpoint, conversation=order.conversation, files=order.files
        )
        if order.conversation:  # What was taken back no longer counts as the user's wish in the mode `auto`.
            requests = (await self.run.store.record.read()).requests
            await self.run.amend(requests=tuple(each for each in requests if not any(each in text for text in later)))
            self.repeat_plan_mode()
        return report

    async def _check_nothing_runs(self) -> None:
        children = await self.background.children()
        if running := [*(child.name for child in children), *self.background.commands.still_running()]:
            raise UsageError(f"Still running: {listing(running)}. Wait for that, or have it stopped, and try again.")

    def _configurator(self) -> Configurator:
        return Configurator(self.run.directory, self.run.environment, self.own_tools)
