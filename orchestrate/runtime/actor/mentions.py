"""The files that a user's message names with `@`."""

import re
import secrets

from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import reminder
from orchestrate.agents.transcript import Told
from orchestrate.events import Warned
from orchestrate.models.messages import Media, ToolUse, media_in
from orchestrate.policy.access import Attempt
from orchestrate.policy.judgement import decide
from orchestrate.text import listing
from orchestrate.tools.files.paths import reading
from orchestrate.tools.workspace import Workspace

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]+)"|(\S+))')
_MOST_FILES = 10


async def attachments(text: str, agent: Agent) -> Told | None:
    """Each file as `Read` shows it, under the same rules and hooks. One that needs consent is left to the model."""
    toolbox, characters = agent.toolbox, agent.compactor.window.message_characters // 2
    workspace, parts, media = toolbox.workspace, [], list[Media]()
    found = (_file_named(quoted or bare, workspace) for quoted, bare in _MENTION.findall(text))
    mentioned = list(dict.fromkeys(filter(None, found))) if toolbox.offers("Read") else []
    names = mentioned[:_MOST_FILES]
    if rest := mentioned[_MOST_FILES:]:
        await agent.emit(Warned(f"A message can have {_MOST_FILES} files attached, so these are not: {listing(rest)}"))
    for name in names:
        decision = decide(toolbox.gate.permissions, Attempt("Read", reading(name, workspace)))
        if decision.behaviour != "allow":
            await agent.emit(Warned(f"{name} is not attached: {decision.reason}"))
            parts.append(reminder(f"The user mentioned {name}, which is not attached. Use Read if you need it."))
            continue
        call_id = f"mention_{secrets.token_hex(8)}"
        outcome = await toolbox.run(ToolUse(call_id, "Read", {"file_path": name}), call_id, lambda _: False)
        result = agent.compactor.admit(outcome.result, media)
        media += media_in([result])
        shown = await workspace.shorten(result.shown, characters // len(names))
        parts.append(reminder(f"The user mentioned {name}. Read gives:\n{shown}"))
    return Told("\n".join(parts), attachments=tuple(media)) if parts else None


def _file_named(word: str, workspace: Workspace) -> str | None:
    """A sentence may put its punctuation right after the name."""
    for name in (word, word.rstrip(".,;:!?)'\"")):
        try:
            if name and workspace.resolve(name).is_file():
                return name
        except (OSError, RuntimeError, ValueError):  # It is no path at all.
            continue
    return None
