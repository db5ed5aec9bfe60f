"""What a line of input means, and the one table of slash commands, from which help and completion are made too."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from rich.text import Text

from orchestrate.cli.chat import changes, memory, overviews, past, requests
from orchestrate.cli.chat.execution import ChatExecution
from orchestrate.cli.chat.frame import Left, Menu, Option
from orchestrate.cli.chat.view import users_words
from orchestrate.cli.output.terminal import plain
from orchestrate.control.chat import MODE_SUMMARIES
from orchestrate.errors import UsageError
from orchestrate.extensions.skills.skill import COMMAND
from orchestrate.runs.store import SlashCommand
from orchestrate.text import did_you_mean, one_line, printable

_MOST_IN_HELP = 40
_ALIASES = {"quit": "exit", "new": "clear", "todos": "tasks"}
_EFFORTS = {
    "default": "Left to the model",
    "low": "The quickest and cheapest",
    **dict.fromkeys(("medium", "high", "xhigh"), ""),
    "max": "The slowest and most thorough",
}
_KEYS = {
    "Enter": "Send; in mid-turn, queue",
    "Ctrl-J, Alt-Enter, \\ Enter": "A new line",
    "Esc, Ctrl-C": "Interrupt",
    "Ctrl-B": "Send the running command or agent to the background",
    "Shift-Tab": "The next mode",
    "↑ ↓, Ctrl-R": "History, and a search of it",
    "Ctrl-O": "The whole of the latest result",
    "Ctrl-G": "Write in $EDITOR",
    "@file": "Point the model at a file",
    "!command": "Run it yourself; the model sees the output",
    "Ctrl-D, Ctrl-C twice": "Leave",
}


@dataclass(frozen=True)
class Command:
    summary: str
    run: Callable[[ChatExecution, str], Awaitable[object]]
    arguments: str = ""
    """As help shows them. If empty, it takes none."""
    gives_way: bool = False
    """Many users have a skill of this name, and that is started instead."""


async def carry_out(execution: ChatExecution, text: str) -> None:
    """Raises `OrchestrateError` for input that cannot be used."""
    if text.startswith("!"):
        await execution.controls.run_shell(text[1:].strip())
    elif call := COMMAND.fullmatch(text):
        await _call(execution, text, call["name"], call["arguments"] or "")
    else:
        await execution.controls.say(text)


async def summaries(execution: ChatExecution | None) -> dict[str, str]:
    """For completion. A skill that has the name of a built-in command cannot be typed, unless that gives way."""
    own = {name: command.summary for name, command in COMMANDS.items()}
    added = await _added(execution) if execution else {}
    return own | {name: printable(one_line(f"{each.hint} {each.summary}")) for name, each in added.items()}


async def _added(execution: ChatExecution) -> dict[str, SlashCommand]:
    offered = await execution.controls.commands()
    taken = {*_ALIASES, *(name for name, command in COMMANDS.items() if not command.gives_way)}
    return {name: each for name, each in offered.items() if name.lower() not in taken}


def is_exit(text: str) -> bool:
    return text.lower() in ("/exit", "/quit")


async def _call(execution: ChatExecution, text: str, name: str, arguments: str) -> None:
    command = COMMANDS.get(_ALIASES.get(name.lower(), name.lower() or "help"))
    is_path = os.path.lexists(f"/{name}")  # As in "/tmp is full".
    may_be_skill = command is None or command.gives_way
    if (command is None and is_path) or (may_be_skill and await execution.controls.is_command(name)):
        await execution.controls.say(text)
        return
    execution.view.add(Text(), users_words(text))
    if command is None:
        suggestion = did_you_mean(f"/{name}", (f"/{known}" for known in await summaries(execution)))
        raise UsageError(f"There is no command /{name}.{suggestion or ' /help lists them.'}")
    if arguments and not command.arguments:
        raise UsageError(f"/{name} takes nothing after it.")
    await command.run(execution, arguments)


async def _help(execution: ChatExecution, _arguments: str) -> None:
    added = list((await _added(execution)).items())
    own = {name: each for name, each in COMMANDS.items() if name not in dict(added)}
    rows = [(Text.assemble((f"/{name} ", "cyan"), (each.arguments, "dim")), each.summary) for name, each in own.items()]
    if added:
        rows.append((Text(), ""))
    for name, offered in added[:_MOST_IN_HELP]:
        label = plain(f"/{name} ", "cyan") + plain(one_line(offered.hint, 24), "dim")
        rows.append((label, printable(one_line(offered.summary))))
    if len(added) > _MOST_IN_HELP:
        rows.append((Text("…"), f"and {len(added) - _MOST_IN_HELP:,} more, which Tab completes"))
    keys = [(plain(key, "cyan"), meaning) for key, meaning in _KEYS.items()]
    execution.view.tell(overviews.table(*rows, ("", ""), *keys))


async def _pick(execution: ChatExecution, title: str, hints: dict[str, str], current: str) -> str | None:
    names = list(hints)
    options = tuple(Option(name, hint) for name, hint in hints.items())
    choice = await execution.view.choose(Menu(title, options, selected=names.index(current) if current in names else 0))
    return names[choice.options[0]] if choice.options else None


async def _model(execution: ChatExecution, name: str) -> None:
    hints = {
        model: f"${facts.input:g} in, ${facts.output:g} out per million tokens"
        for model, facts in (await execution.controls.models()).items()
    }
    if chosen := name or await _pick(execution, "Which model?", hints, execution.facts.settings.model):
        await execution.controls.set_model(chosen)


async def _effort(execution: ChatExecution, name: str) -> None:
    current = (await execution.store.record.read()).options.effort or "default"
    if chosen := name or await _pick(execution, "How hard should the model think?", _EFFORTS, current):
        await execution.controls.set_effort(chosen)


async def _mode(execution: ChatExecution, name: str) -> None:
    chosen = name or await _pick(execution, "Which mode?", MODE_SUMMARIES, execution.facts.settings.mode)
    if chosen and await execution.succeeds(await execution.controls.set_mode(chosen)):
        mode = (await execution.look()).settings.mode
        execution.view.tell(f"The mode is {mode}. {MODE_SUMMARIES[mode]}.")


async def _plan(execution: ChatExecution, goal: str) -> None:
    await _mode(execution, "plan")
    if goal and execution.facts.settings.mode == "plan":
        await execution.controls.say(goal)


async def _coordinator(execution: ChatExecution, switch: str) -> None:
    wanted = {"on": True, "off": False, "": not (await execution.look()).settings.is_coordinator}.get(switch.lower())
    if wanted is None:
        raise UsageError("Type /coordinator on, or /coordinator off.")
    await execution.controls.set_coordinator(wanted)


async def _exit(execution: ChatExecution, _arguments: str) -> None:
    execution.view.bridge.actions.put(Left())


COMMANDS = {
    "help": Command("List the commands and keys", _help),
    "clear": Command("Start a fresh conversation", lambda execution, _: execution.controls.clear()),
    "compact": Command(
        "Summarise the conversation, to free context",
        lambda execution, focus: execution.controls.compact(focus),
        "[FOCUS]",
    ),
    "context": Command("Show what fills the context window", overviews.context),
    "cost": Command("Show what has been spent", overviews.cost),
    "memory": Command("Show the instruction files and the notes", memory.show),
    "mode": Command("Choose what is asked and what is allowed", _mode, "[MODE]"),
    "model": Command("Choose the model", _model, "[MODEL]"),
    "effort": Command("Choose how hard the model thinks", _effort, "[LEVEL]", gives_way=True),
    "diff": Command("Show what this chat has changed", changes.show, gives_way=True),
    "review": Command(
        "Have the agent review the changes here",
        lambda execution, subject: execution.controls.say(requests.review(subject)),
        "[WHAT]",
        gives_way=True,
    ),
    "init": Command(
        "Have the agent write the project's instruction file",
        lambda execution, wishes: execution.controls.say(requests.init(wishes)),
        "[WISHES]",
        gives_way=True,
    ),
    "plan": Command("Plan first, and change nothing until you approve", _plan, "[GOAL]"),
    "agents": Command("List the agents, and the kinds there are", overviews.agents),
    "tasks": Command("Show the todo list and the task board", overviews.tasks),
    "team": Command("Show the team and its progress", overviews.team),
    "coordinator": Command("Have the agent only delegate, or stop that", _coordinator, "[on|off]"),
    "permissions": Command("Show the mode, the sandbox and the rules", overviews.permissions),
    "mcp": Command("Show the MCP servers, and how they fare", overviews.mcp),
    "rewind": Command("Take back the conversation, the files or both", past.rewind),
    "resume": Command("Switch to another conversation", past.resume, "[RUN]"),
    "exit": Command("Leave", _exit),
}
