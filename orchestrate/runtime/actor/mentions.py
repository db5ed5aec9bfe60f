"""The files that a user's message names with `@`, and those that it brings along."""

import re
import secrets
from collections.abc import Sequence

import trio

from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import reminder
from orchestrate.agents.transcript import Told
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.events import Warned
from orchestrate.mailbox.mail import Attachment
from orchestrate.models.messages import Content, Media, Text, ToolResult, ToolUse, media_in
from orchestrate.policy.access import Attempt
from orchestrate.policy.judgement import decide
from orchestrate.text import decode_user_text, listing
from orchestrate.tools.files.paths import reading
from orchestrate.tools.pdf import excerpt_of, is_pdf
from orchestrate.tools.pictures import is_picture, picture_of
from orchestrate.tools.workspace import Workspace

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]+)"|(\S+))')
_MOST_FILES = 10


async def attachments(text: str, agent: Agent, brought: Sequence[Attachment] = ()) -> Told | None:
    """Each file as `Read` shows it, under the same rules and hooks. One that needs consent is left to the model."""
    toolbox, characters = agent.toolbox, agent.compactor.window.message_characters // 2
    workspace, parts, media = toolbox.workspace, [], list[Media]()
    found = (_file_named(quoted or bare, workspace) for quoted, bare in _MENTION.findall(text))
    mentioned = list(dict.fromkeys(filter(None, found))) if toolbox.offers("Read") else []
    names = mentioned[:_MOST_FILES]
    if rest := mentioned[_MOST_FILES:]:
        await agent.emit(Warned(f"A message can have {_MOST_FILES} files attached, so these are not: {listing(rest)}"))
    share = characters // max(len(names) + len(brought), 1)
    for each in brought:
        try:
            result = agent.compactor.admit(ToolResult("", await _open(each, agent)), media)
        except OrchestrateError as error:
            await agent.emit(Warned(f"{each.name} is not attached: {error}"))
            parts.append(reminder(f"The user sent {each.name}, which is not attached: {error}"))
        else:
            media += media_in([result])
            parts.append(reminder(f"The user attached {each.name}:\n{await workspace.shorten(result.shown, share)}"))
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
        shown = await workspace.shorten(result.shown, share)
        parts.append(reminder(f"The user mentioned {name}. Read gives:\n{shown}"))
    return Told("\n".join(parts), attachments=tuple(media)) if parts else None


async def _open(attachment: Attachment, agent: Agent) -> Content:
    """Sending a file is consent enough, but deny rules hold: some editors attach whatever is open."""
    if attachment.path:
        attempt = Attempt("Read", reading(attachment.path, agent.toolbox.workspace))
        if (decision := decide(agent.toolbox.gate.permissions, attempt)).behaviour == "deny":
            raise UsageError(decision.reason)
    return await trio.to_thread.run_sync(_content_of, attachment.content, attachment.name)


def _content_of(data: bytes, name: str) -> Content:
    if is_pdf(data):
        return excerpt_of(data, name, None)
    if is_picture(data):
        image, description = picture_of(data, name)
        return Text(f"{description}."), image
    if "\0" in (text := decode_user_text(data, name)):
        raise UsageError("It is not text, an image or a PDF.")
    return text


def _file_named(word: str, workspace: Workspace) -> str | None:
    """A sentence may put its punctuation right after the name."""
    for name in (word, word.rstrip(".,;:!?)'\"")):
        try:
            if name and workspace.resolve(name).is_file():
                return name
        except (OSError, RuntimeError, ValueError):  # It is no path at all.
            continue
    return None
