"""What a line of input means, and the one table of slash commands, from which help and completion are made too."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from rich.text import Text

from orchestrate.cli.chat import memory, overviews, past
from orchestrate.cli.chat.execution import Sitting
from orchestrate.cli.chat.frame import Left, Menu, Option
from orchestrate.cli.chat.view import users_words
from orchestrate.cli.terminal import plain
from orchestrate.errors import UsageError
from orchestrate.extensions.skills.skill import COMMAND
from orchestrate.runs.store import SlashCommand
from orchestrate.text import did_you_mean, one_line, printable

_MOST_IN_HELP = 40
_ALIASES = {"quit": "exit", "new": "clear", "todos": "tasks"}
_MODES = {
    "default": "Asks before edits, and before commands that no rule or sandbox covers",
    "acceptEdits": "Edits files in this project without asking",
    "plan": "Changes nothing until you approve a plan",
    "auto": "A model answers for you",
    "dontAsk": "Denies whatever would be asked",
    "bypassPermissions": "Asks nothing; only deny rules hold",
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
    run: Callable[[Sitting, str], Awaitable[object]]
    arguments: str = ""
    """As help shows them. If empty, it takes none."""


async def carry_out(sitting: Sitting, text: str) -> None:
    """Raises `OrchestrateError` for input that cannot be used."""
    if text.startswith("!"):
        await sitting.controls.run_shell(text[1:].strip())
    elif call := COMMAND.fullmatch(text):
        await _call(sitting, text, call["name"], call["arguments"] or "")
    else:
        await sitting.controls.say(text)


async def summaries(sitting: Sitting | None) -> dict[str, str]:
    """For completion. A skill that has the name of a built-in command cannot be typed."""
    own = {name: command.summary for name, command in COMMANDS.items()}
    added = await _added(sitting) if sitting else {}
    return own | {name: printable(one_line(f"{each.hint} {each.summary}")) for name, each in added.items()}


async def _added(sitting: Sitting) -> dict[str, SlashCommand]:
    offered = await sitting.controls.commands()
    return {name: each for name, each in offered.items() if name.lower() not in (*COMMANDS, *_ALIASES)}


def is_exit(text: str) -> bool:
    return text.lower() in ("/exit", "/quit")


async def _call(sitting: Sitting, text: str, name: str, arguments: str) -> None:
    command = COMMANDS.get(_ALIASES.get(name.lower(), name.lower() or "help"))
    is_path = os.path.lexists(f"/{name}")  # As in "/tmp is full".
    if command is None and (is_path or await sitting.controls.is_command(name)):
        await sitting.controls.say(text)
        return
    sitting.view.add(Text(), users_words(text))
    if command is None:
        suggestion = did_you_mean(f"/{name}", (f"/{known}" for known in await summaries(sitting)))
        raise UsageError(f"There is no command /{name}.{suggestion or ' /help lists them.'}")
    if arguments and not command.arguments:
        raise UsageError(f"/{name} takes nothing after it.")
    await command.run(sitting, arguments)


async def _help(sitting: Sitting, _arguments: str) -> None:
    rows = [
        (Text.assemble((f"/{name} ", "cyan"), (each.arguments, "dim")), each.summary) for name, each in COMMANDS.items()
    ]
    if added := list((await _added(sitting)).items()):
        rows.append((Text(), ""))
    for name, offered in added[:_MOST_IN_HELP]:
        label = plain(f"/{name} ", "cyan") + plain(one_line(offered.hint, 24), "dim")
        rows.append((label, printable(one_line(offered.summary))))
    if len(added) > _MOST_IN_HELP:
        rows.append((Text("…"), f"and {len(added) - _MOST_IN_HELP:,} more, which Tab completes"))
    keys = [(plain(key, "cyan"), meaning) for key, meaning in _KEYS.items()]
    sitting.view.tell(overviews.table(*rows, ("", ""), *keys))


async def _pick(sitting: Sitting, title: str, hints: dict[str, str], current: str) -> str | None:
    names = list(hints)
    options = tuple(Option(name, hint) for name, hint in hints.items())
    choice = await sitting.view.choose(Menu(title, options, selected=names.index(current) if current in names else 0))
    return names[choice.options[0]] if choice.options else None


async def _model(sitting: Sitting, name: str) -> None:
    hints = {
        model: f"${facts.input:g} in, ${facts.output:g} out per million tokens"
        for model, facts in (await sitting.controls.models()).items()
    }
    if chosen := name or await _pick(sitting, "Which model?", hints, sitting.facts.settings.model):
        await sitting.controls.set_model(chosen)


async def _mode(sitting: Sitting, name: str) -> None:
    chosen = name or await _pick(sitting, "Which mode?", _MODES, sitting.facts.settings.mode)
    if chosen and await sitting.succeeds(await sitting.controls.set_mode(chosen)):
        mode = (await sitting.look()).settings.mode
        sitting.view.tell(f"The mode is {mode}. {_MODES[mode]}.")


async def _plan(sitting: Sitting, goal: str) -> None:
    await _mode(sitting, "plan")
    if goal and sitting.facts.settings.mode == "plan":
        await sitting.controls.say(goal)


async def _coordinator(sitting: Sitting, switch: str) -> None:
    wanted = {"on": True, "off": False, "": not (await sitting.look()).settings.is_coordinator}.get(switch.lower())
    if wanted is None:
        raise UsageError("Type /coordinator on, or /coordinator off.")
    await sitting.controls.set_coordinator(wanted)


async def _exit(sitting: Sitting, _arguments: str) -> None:
    sitting.view.bridge.actions.put(Left())


COMMANDS = {
    "help": Command("List the commands and keys", _help),
    "clear": Command("Start a fresh conversation", lambda sitting, _: sitting.controls.clear()),
    "compact": Command(
        "Summarise the conversation, to free context", lambda sitting, focus: sitting.controls.compact(focus), "[FOCUS]"
    ),
    "context": Command("Show what fills the context window", overviews.context),
    "cost": Command("Show what has been spent", overviews.cost),
    "memory": Command("Show the instruction files and the notes", memory.show),
    "mode": Command("Choose what is asked and what is allowed", _mode, "[MODE]"),
    "model": Command("Choose the model", _model, "[MODEL]"),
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
