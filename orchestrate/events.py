"""What happens in a run, as it happens. The runtime emits these; views and `stream-json` are made from them."""

import time
from collections.abc import Awaitable, Callable

import msgspec


class _Event(msgspec.Struct, frozen=True, kw_only=True, tag_field="type"):
    at: float = msgspec.field(default_factory=time.time)


class RunStarted(_Event, frozen=True, tag="run_started"):
    run_id: str
    base: str | None
    branch: str | None


class LimitsSet(_Event, frozen=True, tag="limits_set"):
    """What will stop the run if its work does not end, in words."""

    text: str


class Warned(_Event, frozen=True, tag="warning"):
    text: str


class McpServerChanged(_Event, frozen=True, tag="mcp_server_changed"):
    server: str
    status: str
    """`connected` or `failed`."""
    tools: int = 0
    prompts: int = 0
    problem: str = ""


class AgentSpawned(_Event, frozen=True, tag="agent_spawned"):
    agent: str
    kind: str
    parent: str
    description: str


class AgentEnded(_Event, frozen=True, tag="agent_ended"):
    agent: str
    status: str
    """`completed`, `failed` or `killed`."""


class AgentSaid(_Event, frozen=True, tag="agent_said"):
    agent: str
    text: str


class AgentSaying(_Event, frozen=True, tag="agent_saying"):
    """The next piece of a reply that is still streaming. Only the main agent of a chat emits it."""

    agent: str
    text: str


class AgentThinking(_Event, frozen=True, tag="agent_thinking"):
    """What a model that has yet to reply is thinking about. Only the main agent of a chat emits it."""

    agent: str
    text: str


class TurnStarted(_Event, frozen=True, tag="turn_started"):
    """Of a chat's main agent. One `TurnEnded` follows, unless the run ends first."""


class TurnEnded(_Event, frozen=True, tag="turn_ended"):
    ending: str
    """`completed`, `interrupted`, or what went wrong."""
    explanation: str


class PromptTaken(_Event, frozen=True, tag="prompt_taken"):
    """A message of the user's has left a chat's queue: for the conversation, unless a hook refused it."""

    id: str
    text: str


class ShellStarted(_Event, frozen=True, tag="shell_started"):
    """The user's own command in a chat. A `ControlDone` with the same id says how it ended."""

    id: str
    command: str
    output: str
    """The file that it writes to."""


class BackgroundStarted(_Event, frozen=True, tag="background_started"):
    """A command of a chat's main agent goes on after its call has returned."""

    call: str
    command: str


class BackgroundEnded(_Event, frozen=True, tag="background_ended"):
    call: str
    outcome: str
    """Such as `completed`, `failed with exit code 2` or `was killed`."""


class ControlDone(_Event, frozen=True, tag="control_done"):
    id: str
    control: str
    """The type of its mail, such as `set_model`."""
    succeeded: bool
    text: str


class MailSent(_Event, frozen=True, tag="mail_sent"):
    """Words from an agent or the user. Notices and control mail are left out."""

    sender: str
    recipient: str
    summary: str


class ModelCalled(_Event, frozen=True, tag="model_called"):
    agent: str
    tokens: int = 0
    """About how large its conversation is."""
    window: int = 0
    """How large it can get. Zero if that was not recorded."""


class ModelAnswered(_Event, frozen=True, tag="model_answered"):
    """The end of one attempt, only in a run that is traced. With no `stop_reason` and no `fault`, it was cancelled."""

    agent: str
    model: str
    started_at: float
    max_tokens: int
    usage: dict[str, int]
    stop_reason: str | None
    fault: str | None
    searches: int = 0


class ModelRetried(_Event, frozen=True, tag="model_retried"):
    agent: str
    error: str
    seconds: float


class Summarising(_Event, frozen=True, tag="summarising"):
    agent: str


class Compacted(_Event, frozen=True, tag="compacted"):
    agent: str
    how: str
    """Old results were `cleared`, images were `thinned`, old turns were `summarised`, or a first message was `cut`."""
    tokens_before: int
    tokens_after: int


class ToolStarted(_Event, frozen=True, tag="tool_started"):
    agent: str
    tool: str
    summary: str
    call: str = ""
    """The call's id."""


class ToolFinished(_Event, frozen=True, tag="tool_finished"):
    """None follows a denial or an interruption. A call with invalid input finishes without having started."""

    agent: str
    call: str
    tool: str
    is_error: bool
    excerpt: str = ""
    """How the result begins, or for a command how it ends. In a swarm, and for teammates, only of an error."""
    lines: int = 0
    """In the whole result."""
    diff: str = ""
    """Of `Edit` and `Write`: unified hunks, cut short if long. Empty, like the counts, in a swarm and for teammates."""
    added: int = 0
    removed: int = 0


class ToolDenied(_Event, frozen=True, tag="tool_denied"):
    agent: str
    tool: str
    summary: str
    reason: str
    call: str = ""


class PermissionAsked(_Event, frozen=True, tag="permission_asked"):
    id: str
    agent: str
    tool: str
    detail: str
    is_attended: bool
    """Whether the run puts it to someone itself. If not, it waits for `approve` or `deny`."""
    wants_answers: bool = False
    call: str = ""
    """The id of the call that waits for the answer, if one does."""


class HookStarted(_Event, frozen=True, tag="hook_started"):
    """Only for a hook that has a `statusMessage`."""

    agent: str
    event: str
    message: str


class CommandStarted(_Event, frozen=True, tag="command_started"):
    """A `setup` or `verify` command, in the worktree of an agent or of the merge queue."""

    worktree: str
    kind: str
    command: str
    tasks: tuple[str, ...] = ()
    """In the merge queue: the submissions that the tree holds."""
    is_old_check: bool = False
    """The tree has the check's files as they were before those submissions."""


class CommandRunning(_Event, frozen=True, tag="command_running"):
    """Now and then, while the set-up or the check runs on the commit that a run starts from."""

    kind: str
    seconds: float
    last_line: str


class CommandFinished(_Event, frozen=True, tag="command_finished"):
    worktree: str
    kind: str
    passed: bool
    seconds: float
    output: str


class CommandCancelled(_Event, frozen=True, tag="command_cancelled"):
    """The merge queue broke a command off, as when a reviewer refuses the work that it was judging."""

    worktree: str


class TaskAdded(_Event, frozen=True, tag="task_added"):
    task: str
    subject: str
    blocked_by: tuple[str, ...] = msgspec.field(name="blockedBy")


class TaskStarted(_Event, frozen=True, tag="task_started"):
    task: str
    subject: str
    agent: str


class TaskSubmitted(_Event, frozen=True, tag="task_submitted"):
    task: str
    attempt: int


class ReviewStarted(_Event, frozen=True, tag="review_started"):
    task: str | None
    """None for the goal."""
    agent: str


class Reviewed(_Event, frozen=True, tag="reviewed"):
    task: str | None
    agent: str
    approved: bool | None
    """None if there was no verdict."""
    findings: tuple[str, ...]
    cost_usd: float | None


class TaskReturned(_Event, frozen=True, tag="task_returned"):
    task: str
    reason: str


class TaskLanded(_Event, frozen=True, tag="task_landed"):
    task: str
    commit: str | None
    verified: bool


class TaskFailed(_Event, frozen=True, tag="task_failed"):
    task: str
    error: str


Event = (
    RunStarted
    | LimitsSet
    | Warned
    | McpServerChanged
    | AgentSpawned
    | AgentEnded
    | AgentSaid
    | AgentSaying
    | AgentThinking
    | TurnStarted
    | TurnEnded
    | PromptTaken
    | ShellStarted
    | BackgroundStarted
    | BackgroundEnded
    | ControlDone
    | MailSent
    | ModelCalled
    | ModelAnswered
    | ModelRetried
    | Summarising
    | Compacted
    | ToolStarted
    | ToolFinished
    | ToolDenied
    | PermissionAsked
    | HookStarted
    | CommandStarted
    | CommandRunning
    | CommandFinished
    | CommandCancelled
    | TaskAdded
    | TaskStarted
    | TaskSubmitted
    | ReviewStarted
    | Reviewed
    | TaskReturned
    | TaskLanded
    | TaskFailed
)

Emit = Callable[[Event], Awaitable[None]]
