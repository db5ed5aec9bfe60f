"""A server's prompts, as commands such as `/mcp__server__prompt`."""

import re
from functools import partial

from orchestrate.errors import UsageError
from orchestrate.runs.run import Run
from orchestrate.runs.store import SlashCommand
from orchestrate.runtime.execution import slash
from orchestrate.tools.mcp.connection import Connection
from orchestrate.tools.mcp.offers import RemotePrompt
from orchestrate.tools.mcp.tools import asked, only_text

_WORD = re.compile(r"""\s*(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""")


async def offer_prompts(run: Run, connection: Connection) -> None:
    commands = {
        name: (SlashCommand(prompt.description, _hint(prompt)), partial(_expand, connection, name, prompt))
        for name, prompt in connection.offer.prompts.items()
    }
    if commands:
        await slash.offer(run, commands)


async def _expand(connection: Connection, name: str, prompt: RemotePrompt, typed: str) -> str:
    arguments = dict(zip(prompt.arguments, _words(typed, len(prompt.arguments)), strict=False))
    if typed.strip() and not prompt.arguments:
        raise UsageError(f"/{name} takes nothing after it.")
    if any(is_required and each not in arguments for each, is_required in prompt.arguments.items()):
        raise UsageError(f"/{name} needs more. Type: /{name} {_hint(prompt)}")
    pieces = await asked(connection, lambda session: session.get_prompt(prompt.name, arguments))
    if not (text := only_text(pieces).strip()):
        raise UsageError(f"The MCP server {connection.server.name} gave an empty prompt for /{name}.")
    return text


def _hint(prompt: RemotePrompt) -> str:
    return " ".join(
        name.upper() if is_required else f"[{name.upper()}]" for name, is_required in prompt.arguments.items()
    )


def _words(typed: str, most: int) -> list[str]:
    """Quotes hold a value together, and the last value takes all that is left."""
    found = list(_WORD.finditer(typed))
    words = [match[match.lastindex or 0] for match in found]
    return [*words[: most - 1], typed[found[most - 1].start() :].strip()] if len(words) > most > 0 else words
