"""What an editor's prompt means: a message with attachments, or a command."""

import base64
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from orchestrate.acp import schema
from orchestrate.control.chat import ChatControls
from orchestrate.errors import UsageError
from orchestrate.extensions.skills.skill import COMMAND
from orchestrate.mailbox.mail import Attachment
from orchestrate.text import did_you_mean, one_line


class _Control(NamedTuple):
    summary: str
    send: Callable[[ChatControls, str], Awaitable[str]]
    needs: str = ""


_CONTROLS = {
    "clear": _Control("Start a fresh conversation", lambda controls, _: controls.clear()),
    "compact": _Control("Summarise the conversation, to free context", ChatControls.compact),
    "model": _Control("Change the model, such as: /model opus", ChatControls.set_model, "a model"),
    "effort": _Control("Change how hard the model thinks, such as: /effort high", ChatControls.set_effort, "a level"),
}


async def commands(controls: ChatControls) -> list[schema.Command]:
    offered = {name: one_line(f"{each.hint} {each.summary}", 200) for name, each in (await controls.commands()).items()}
    own = {name: control.summary for name, control in _CONTROLS.items()}
    return [schema.Command(name, summary) for name, summary in (own | offered).items()]


async def send(controls: ChatControls, text: str, attachments: Sequence[Attachment]) -> str:
    """Returns the id of the mail. A skill comes before a command of the same name, and "/tmp is full" is a message."""
    call = COMMAND.fullmatch(text)
    if not call or await controls.is_command(name := call["name"]):
        return await controls.say(text, attachments)
    if control := _CONTROLS.get(name.lower()):
        if control.needs and not call["arguments"]:
            raise UsageError(f"/{name} needs {control.needs} after it.")
        return await control.send(controls, call["arguments"] or "")
    if os.path.lexists(f"/{name}"):
        return await controls.say(text, attachments)
    known = (f"/{each.name}" for each in await commands(controls))
    raise UsageError(f"There is no command /{name} in an editor.{did_you_mean(f'/{name}', known)}")


def message_of(blocks: Sequence[schema.Content]) -> tuple[str, list[Attachment]]:
    """Each attachment is named in the text, at its place. A link to a file becomes a mention."""
    text, attachments, follows_text = "", list[Attachment](), False
    for block in blocks:
        if block.type == "text":
            part = block.text or ""
        elif block.type == "resource_link" and block.uri:
            part = f'@"{path}"' if (path := _path_of(block.uri)) else block.uri
            part += f" ({place})" if path and (place := _place_in(block.uri)) else ""
        else:
            attachments.append(_attachment(block, len(attachments) + 1))
            part = f"[{attachments[-1].name}]"
        gap = "\n" if follows_text and block.type == "text" else " "
        text += part if not text or text[-1].isspace() or part[:1].isspace() else gap + part
        follows_text = block.type == "text"
    return text.strip(), attachments


def _attachment(block: schema.Content, number: int) -> Attachment:
    if block.type == "image" and block.data:
        name = f"image {number}"
        return Attachment(name, _decoded(block.data, name), _path_of(block.uri or ""))
    if block.type == "resource" and (resource := block.resource):
        path = _path_of(resource.uri)
        name = f"{path} {_place_in(resource.uri)}".strip() if path else one_line(resource.uri, 300)
        content = (resource.text or "").encode() if resource.blob is None else _decoded(resource.blob, name)
        return Attachment(name, content, path)
    raise UsageError(f"This {one_line(block.type)} block cannot be used. Send text, images, files or links.")


def _decoded(data: str, name: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError as error:
        raise UsageError(f"The data of {name} is not Base64.") from error


def _path_of(uri: str) -> str:
    """Some editors give a bare path."""
    try:
        path = unquote(urlsplit(uri).path) if uri.lower().startswith("file:") else uri if uri.startswith("/") else ""
    except ValueError as error:
        raise UsageError(f"{one_line(uri)} is not a valid address: {error}") from error
    if "\0" in path:
        raise UsageError(f"{one_line(uri)!r} is not a valid path.")
    return path


def _place_in(uri: str) -> str:
    """Such as `L10:20`, for a selection."""
    return uri.partition("#")[2] if uri.lower().startswith("file:") else ""
