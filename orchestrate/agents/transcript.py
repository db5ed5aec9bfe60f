"""The records of an agent's transcript. Replaying them in order rebuilds its conversation byte for byte."""

import time
from typing import Literal

import msgspec

from orchestrate.models.messages import Block, Media, ToolResult, ToolSchema, Usage
from orchestrate.tools.workspace import WorkspaceChanges

Source = Literal["brief", "user", "agent"]
"""A brief is a conversation's first message, or a fork's directive."""


class Quote(msgspec.Struct, frozen=True):
    """Words that are repeated after a summary, and not left to it."""

    text: str
    source: Source


class _Record(msgspec.Struct, frozen=True, kw_only=True, tag_field="type"):
    at: float = msgspec.field(default_factory=time.time)


class Began(_Record, frozen=True, tag="began"):
    """A fresh conversation. Its system prompt and tools are fixed from here on."""

    model: str
    system: tuple[str, ...]
    tools: tuple[ToolSchema, ...]
    task: str | None = None


class Told(_Record, frozen=True, tag="told"):
    text: str
    mail_ids: tuple[str, ...] = ()
    """Of the mail and other news in the text, so that none is shown twice."""
    mark: str | None = None
    """The runtime's note to itself of how far it has got, written in one step with the text."""
    source: Source | None = None
    """None for the runtime's own words."""
    prompt: str | None = None
    """The user's message in the text, as it was typed."""
    checkpoint: int | None = None
    """The number by which the user can go back to the moment before this record."""
    key: str | None = None
    """Of an aside, which is not shown again while the conversation holds it."""
    attachments: tuple[Media, ...] = ()


class Inherited(_Record, frozen=True, tag="inherited"):
    """A fork's start: its parent's messages, a result for each call that is open in the last, and its directive."""

    messages: tuple[msgspec.Raw, ...]
    results: tuple[ToolResult, ...]
    text: str
    quotes: tuple[Quote, ...] = ()
    tokens: int = 0
    """What the service counted in the messages."""
    asides: dict[str, str] = {}
    loaded: tuple[ToolSchema, ...] = ()


class Reconfigured(_Record, frozen=True, tag="reconfigured"):
    """The model, the system prompt or the tools changed, which voids the thinking so far."""

    model: str
    system: tuple[str, ...]
    tools: tuple[ToolSchema, ...]


class Loaded(_Record, frozen=True, tag="loaded"):
    """More tools are declared. Unless they have `defer_loading`, that voids the thinking so far."""

    tools: tuple[ToolSchema, ...]


class Replied(_Record, frozen=True, tag="replied"):
    model: str
    content: tuple[Block, ...]
    stop_reason: str
    usage: Usage
    unusable_calls: dict[str, str] = {}
    """Ids of calls that must not run, each with the reason."""
    stop_detail: str = ""


class Resulted(_Record, frozen=True, tag="resulted"):
    result: ToolResult
    denied: bool = False
    traces: WorkspaceChanges = WorkspaceChanges()
    is_excerpt: bool = False
    """The whole was too long, and is in a file."""
    ends_turn: bool = False
    """The turn was wrapped up, so the model is not asked about this result until it is told something."""


class ThinkingDropped(_Record, frozen=True, tag="thinking_dropped"):
    """The service rejected the thinking so far, so none of it is sent again."""


class Cleared(_Record, frozen=True, tag="cleared"):
    """The results of these calls now read `text`, which voids the thinking after the first of them."""

    call_ids: tuple[str, ...]
    text: str
    note: str = ""
    """What the model is told of it."""


class MediaDropped(_Record, frozen=True, tag="media_dropped"):
    """So many of the oldest images and PDFs now read as a placeholder and `text`, which voids all thinking."""

    count: int
    text: str


class Condensed(_Record, frozen=True, tag="condensed"):
    """One message takes the place of the oldest ones, which voids all thinking."""

    texts: tuple[str, ...]
    kept: int = 0
    """How many messages stay, counted back from the last reply. Unless it is 0, so does what came after that reply."""
    summary: str | None = None
    """As the model wrote it. None if there were no replies yet, and long texts were only cut."""
    model: str | None = None
    usage: Usage = Usage()


class UsedSkill(_Record, frozen=True, tag="used_skill"):
    """The model is shown the text by a result or a `Told`. It is kept here to be shown again after a summary."""

    name: str
    text: str
    call_id: str = ""
    """Of the call that asked for it, if one did."""
    is_preloaded: bool = False
    """By the agent's definition, which takes the text alone."""


class Stopped(_Record, frozen=True, tag="stopped"):
    """A hook has ended the turn. That holds until the model is told something."""

    reason: str


class Printed(_Record, frozen=True, tag="printed"):
    """Output of an agent that is a program. It is for people, and no part of the conversation."""

    text: str


class Settled(_Record, frozen=True, tag="settled"):
    """The agent has answered, and waits for the user's next message."""


class Rewound(_Record, frozen=True, tag="rewound"):
    """The user has gone back. The model, the system prompt and the tools stay the present ones."""

    checkpoint: int | None
    """The conversation now ends before the message that has this number. None if only files went back."""
    note: str = ""
    """For the model to read with the next message."""


Record = (
    Began
    | Told
    | Inherited
    | Reconfigured
    | Loaded
    | Replied
    | Resulted
    | ThinkingDropped
    | Cleared
    | MediaDropped
    | Condensed
    | Stopped
    | UsedSkill
    | Rewound
    | Settled
    | Printed
)
