"""What agents and the runtime send each other."""

import time
from typing import Literal

import msgspec

from orchestrate.mailbox.blocks import Block
from orchestrate.mailbox.questions import Question

Priority = Literal["now", "next", "later"]
StopCause = Literal["budget", "timeout", "max_turns", "max_new_tasks", "no_service"]
"""Why a run stopped by itself. With `no_service`, the model service is closed to every run, whatever its model."""


class _Body(msgspec.Struct, frozen=True, tag_field="type"):
    pass


class Attachment(msgspec.Struct, frozen=True):
    """Text, an image or a PDF that the user of a chat sends along."""

    name: str
    content: bytes
    path: str = ""
    """Of the file that it comes from, if any."""


class Message(_Body, frozen=True, tag="message"):
    """Words from an agent or the user, for a model."""

    text: str
    summary: str = ""
    awaits_reply: bool = False
    attachments: tuple[Attachment, ...] = ()


class Notice(_Body, frozen=True, tag="notice"):
    """Words from the runtime, for a model."""

    text: str


class Idle(_Body, frozen=True, tag="idle"):
    """A teammate's last words before it went idle. They wake nobody, and are shown at the next model call."""

    text: str


class ShutdownRequest(_Body, frozen=True, tag="shutdown_request"):
    reason: str
    agent: str | None = None
    """Sent to the runtime, this names whom to stop. None stops the run."""
    misconfigured: bool = False
    """The key, the model or the address is wrong. If nothing has been spent yet, the run counts as never started."""
    cause: StopCause | None = None
    is_finished: bool = False
    """The user has left a chat, which is how one ends well."""
    can_be_waived: bool = False
    """Its sender waits at a limit that the user may extend, and then the run goes on."""


class PermissionRequest(_Body, frozen=True, tag="permission_request"):
    tool: str
    detail: str
    reason: str = ""
    suggestions: tuple[str, ...] = ()
    """The allow rules that would spare the question from now on."""
    preview: str = ""
    questions: tuple[Question, ...] = ()
    """If there are any, it asks for their answers and not for a permission."""
    block: Block | None = None
    """If set, it asks to open the sandbox for this, and `detail` is the command."""
    may_last: bool = False
    """Whether the `block` can be allowed for more than that command."""


class PermissionAnswer(_Body, frozen=True, tag="permission_answer"):
    request_id: str
    allowed: bool
    reason: str = ""
    answers: tuple[str, ...] = ()


class Interrupt(_Body, frozen=True, tag="interrupt"):
    pass


class ToBackground(_Body, frozen=True, tag="to_background"):
    pass


class RunShell(_Body, frozen=True, tag="run_shell"):
    command: str


class Clear(_Body, frozen=True, tag="clear"):
    pass


class Compact(_Body, frozen=True, tag="compact"):
    instructions: str = ""


class SetModel(_Body, frozen=True, tag="set_model"):
    model: str


class SetEffort(_Body, frozen=True, tag="set_effort"):
    effort: str
    """A level, or `default`."""


class SetMode(_Body, frozen=True, tag="set_mode"):
    mode: str


class SetCoordinator(_Body, frozen=True, tag="set_coordinator"):
    is_on: bool


class Rewind(_Body, frozen=True, tag="rewind"):
    checkpoint: int
    conversation: bool = True
    files: bool = True


ChatControl = (
    Interrupt | ToBackground | RunShell | Clear | Compact | SetModel | SetEffort | SetMode | SetCoordinator | Rewind
)
"""From the user to the main agent of a chat."""

Body = Message | Notice | Idle | ShutdownRequest | PermissionRequest | PermissionAnswer | ChatControl


def as_typed(body: Body) -> str | None:
    """What the user of a chat types to send this. None for a key, and for what no user sends."""
    match body:
        case Message(text):
            return text
        case RunShell(command):
            return f"!{command}"
        case Compact(instructions):
            return f"/compact {instructions}".rstrip()
        case SetModel(model):
            return f"/model {model}"
        case SetEffort(effort):
            return f"/effort {effort}"
        case SetCoordinator(is_on):
            return f"/coordinator {'on' if is_on else 'off'}"
    return "/clear" if isinstance(body, Clear) else "/rewind" if isinstance(body, Rewind) else None


class Mail(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    """Derived from whatever caused the mail, so that sending it again is harmless."""
    sender: str
    """Set by the runtime, never taken from text."""
    body: Body
    priority: Priority = "next"
    sent_at: float = msgspec.field(default_factory=time.time)

    @property
    def is_control(self) -> bool:
        """Control mail is for the runtime, whatever state the model is in. No model sees it or can write it."""
        return not isinstance(self.body, Message | Notice | Idle)

    @property
    def acts_at_once(self) -> bool:
        return isinstance(self.body, ToBackground | SetMode)

    @property
    def keeps_its_place(self) -> bool:
        """Whatever the user says after such a control waits until it is done."""
        return isinstance(self.body, ChatControl) and not self.acts_at_once

    @property
    def wakes_model(self) -> bool:
        return isinstance(self.body, Message | Notice)
