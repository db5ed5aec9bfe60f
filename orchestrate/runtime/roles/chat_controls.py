"""What each of the user's controls does. Each returns what to tell the user, or raises why it cannot be done."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from msgspec.structs import replace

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
    SetMode,
    SetModel,
    ToBackground,
)
from orchestrate.policy.modes import read_mode
from orchestrate.processes.shell import excerpt, run_shell
from orchestrate.runtime.landing import base
from orchestrate.text import listing, safe_name, well_formed
from orchestrate.tools.bash import MAX_OUTPUT_BYTES

if TYPE_CHECKING:
    from orchestrate.runtime.roles.chat import ChatLeader

SLOW = (RunShell, Compact, SetModel, SetCoordinator)
"""An interrupt calls these off."""
END_TURN = (Interrupt, Clear, Rewind)
_WORKERS = "workers"


async def carry_out(chat: "ChatLeader", mail: Mail) -> str:
    match mail.body:
        case ToBackground():
            doing = _to_background(chat)
        case RunShell(command):
            doing = _run_shell(chat, mail.id, command)
        case Clear():
            doing = _clear(chat)
        case Compact(instructions):
            doing = _compact(chat, instructions)
        case SetModel(model):
            doing = _set_model(chat, model)
        case SetMode(mode):
            doing = _set_mode(chat, mode)
        case SetCoordinator(is_on):
            doing = _become_coordinator(chat) if is_on else _stop_coordinating(chat)
        case Rewind():
            doing = _rewind(chat, mail.body)
        case _:
            raise UsageError("There is nothing to interrupt.")
    return await doing


async def _to_background(chat: "ChatLeader") -> str:
    if not chat.commands.send_to_background():
        raise UsageError("No agent or command runs in the foreground.")
    return "It goes on in the background."


async def _run_shell(chat: "ChatLeader", mail_id: str, command: str) -> str:
    """It is the user's own, so there is no question and no sandbox. It is noted first, so that it never runs twice."""
    if mail_id in chat.agent.conversation.mail_seen:
        raise OrchestrateError("The command was cut off, and is not run again.")
    workspace, run = chat.agent.toolbox.workspace, chat.run
    await chat.agent.tell("", heard=[mail_id])
    await run.amend(prompt=run.record.prompt or f"!{command}")
    output = workspace.outputs / f"{safe_name(mail_id)}.txt"
    output.parent.mkdir(parents=True, exist_ok=True)
    output.touch()
    await run.store.emit(ShellStarted(mail_id, command, str(output)))
    cwd = run.directory if chat.site.is_view or not workspace.cwd.is_dir() else workspace.cwd
    code, ending = None, "It was interrupted."
    try:
        environment = run.environment_without_keys
        code = (await run_shell(command, cwd=cwd, environment=environment, output=output, seconds=math.inf)).exit_code
        ending = f"Exit code {code}"
    finally:
        with trio.move_on_after(5, shield=True):
            await _tell_of_command(chat, command, output, ending)
    if code:
        raise OrchestrateError(ending)
    return ending


async def _tell_of_command(chat: "ChatLeader", command: str, output: Path, ending: str) -> None:
    shown = excerpt(output, MAX_OUTPUT_BYTES).rstrip() if output.exists() else ""
    text = f"The user ran a command. It needs no answer.\n$ {command}\n{shown or '(no output)'}\n{ending}"
    await chat.agent.tell(notice(well_formed(text)))


async def _clear(chat: "ChatLeader") -> str:
    await chat.hooks.fire("SessionEnd", reason="clear")
    verdict = await chat.hooks.fire("SessionStart", source="clear", model=chat.run.options.model)
    await chat.run.amend(requests=(), session_context=tuple(verdict.context) or chat.run.record.session_context)
    await chat.begin_afresh()
    return "The conversation is cleared."


async def _compact(chat: "ChatLeader", instructions: str) -> str:
    before = chat.agent.conversation.tokens
    await chat.agent.compactor.summarise(instructions)
    return f"Compacted from about {before:,} tokens to {chat.agent.conversation.tokens:,}."


async def _set_model(chat: "ChatLeader", name: str) -> str:
    run = chat.run
    model = settle_options(replace(run.options, model=name), run.catalogue, _own_tools(chat)).model
    await _configurator(chat).check_change("model", model)
    await chat.execution.models.check_is_there(model)
    await run.amend(options=replace(run.options, model=model))
    await chat.refit()
    return f"The model is {model}."


async def _set_mode(chat: "ChatLeader", name: str) -> str:
    """The writes are in the order in which a kill between them leaves the narrower mode."""
    if not (mode := read_mode(name)):
        raise UsageError(f"There is no mode {name!r}.")
    await _configurator(chat).check_change("permission_mode", mode)
    was_planning = chat.gate.permissions.mode == "plan"
    if mode == "plan":
        await chat.store.amend_assignment(chat.name, plan_approved_for=None)
    await chat.run.amend(options=replace(chat.run.options, permission_mode=mode))
    chat.assignment = await chat.store.amend_assignment(chat.name, must_plan=False)
    chat.review_permissions()
    chat.mode_has_changed |= was_planning != (chat.gate.permissions.mode == "plan")
    return f"The mode is {chat.gate.permissions.mode}."


async def _become_coordinator(chat: "ChatLeader") -> str:
    run = chat.run
    if not run.options.coordinator:
        settle_options(replace(run.options, coordinator=True), run.catalogue, _own_tools(chat))
        if chat.site.worktree or (await chat.store.record.read()).team:
            raise UsageError("The agent is in a worktree or leads a team. Ask it to finish with that first.")
        await _check_nothing_runs(chat)
        await base.open_branch(run, chat.repository, include_dirty=True)
        await base.check_base(run, chat.repository)
        await run.amend(options=replace(run.options, coordinator=True))
    return f"The agent now only delegates. Its workers' changes land on {run.record.branch}."


async def _stop_coordinating(chat: "ChatLeader") -> str:
    run, text = chat.run, "The agent works in your files."
    if run.options.coordinator:
        await _check_nothing_runs(chat)
        record = await chat.store.record.read()
        if record.tip != (record.merged_tip or record.base):
            await run.amend(teams=tuple(dict.fromkeys((*record.teams, _WORKERS))))
            landed = f"What landed is on {record.branch}, not in your files."
            await chat.agent.tell(notice(f"{landed} Merge(agent={_WORKERS!r}) brings it there, if the user wants it."))
            text += f" {landed} Ask the agent to merge it."
        await run.amend(options=replace(run.options, coordinator=False))
    return text


async def _rewind(chat: "ChatLeader", order: Rewind) -> str:
    later = [each.prompt for each in chat.agent.conversation.checkpoints if each.number >= order.checkpoint]
    report = await rewind(chat.store, chat.agent, order.checkpoint, conversation=order.conversation, files=order.files)
    if order.conversation:  # What was taken back no longer counts as the user's wish in the mode `auto`.
        requests = (await chat.store.record.read()).requests
        await chat.run.amend(requests=tuple(each for each in requests if not any(each in text for text in later)))
        chat.mode_has_changed |= chat.gate.permissions.mode == "plan"
    return report


async def _check_nothing_runs(chat: "ChatLeader") -> None:
    children = (await chat.store.roster.read()).running_children(chat.name)
    if running := [*(child.name for child in children), *chat.commands.still_running()]:
        raise UsageError(f"Still running: {listing(running)}. Wait for that, or have it stopped, and try again.")


def _own_tools(chat: "ChatLeader") -> list[str]:
    return [tool.name for tool in chat.execution.caller.tools]


def _configurator(chat: "ChatLeader") -> Configurator:
    return Configurator(chat.run.directory, chat.run.environment, _own_tools(chat))
