"""The points at which hooks run, and what a hook can do at each."""

from dataclasses import dataclass
from typing import Literal

HookEvent = Literal[
    "SessionStart",
    "SessionEnd",
    "Setup",
    "UserPromptSubmit",
    "Stop",
    "StopFailure",
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "PermissionRequest",
    "PermissionDenied",
    "SubagentStart",
    "SubagentStop",
    "PreCompact",
    "PostCompact",
    "TeammateIdle",
    "TaskCreated",
    "TaskCompleted",
    "Notification",
    "InstructionsLoaded",
    "CwdChanged",
    "FileChanged",
    "ConfigChange",
    "WorktreeCreate",
    "WorktreeRemove",
    "Elicitation",
    "ElicitationResult",
]


@dataclass(frozen=True)
class Traits:
    subject: str | None = None
    """The field of the input that a matcher is compared with."""
    can_block: bool = False
    """Whether anything comes of `decision: "block"`. Where nothing does, the user is shown the reason."""
    prints_context: bool = False
    """Whether output that is not JSON goes to the model."""
    is_about_the_run: bool = False
    """And not about one agent."""
    seconds: float = 600
    """The longest default timeout."""
    caveat: str = ""
    """How it differs from Claude Code's event, where a hook that was written for that one might go wrong."""

    @property
    def is_about_a_call(self) -> bool:
        return self.subject == "tool_name"


EVENTS: dict[HookEvent, Traits] = {
    "SessionStart": Traits("source", prints_context=True, is_about_the_run=True),
    "SessionEnd": Traits("reason", is_about_the_run=True, seconds=10),
    "Setup": Traits("trigger", is_about_the_run=True, caveat="run only at the start of a run that was given --setup"),
    "UserPromptSubmit": Traits(can_block=True, prints_context=True, seconds=30),
    "Stop": Traits(can_block=True),
    "StopFailure": Traits("error"),
    "PreToolUse": Traits("tool_name", can_block=True),
    "PostToolUse": Traits("tool_name", can_block=True),
    "PostToolUseFailure": Traits("tool_name", can_block=True),
    "PermissionRequest": Traits("tool_name", can_block=True),
    "PermissionDenied": Traits("tool_name"),
    "SubagentStart": Traits("agent_type"),
    "SubagentStop": Traits("agent_type", can_block=True),
    "PreCompact": Traits("trigger", can_block=True),
    "PostCompact": Traits("trigger"),
    "TeammateIdle": Traits(can_block=True),
    "TaskCreated": Traits(can_block=True),
    "TaskCompleted": Traits(can_block=True),
    "Notification": Traits("notification_type"),
    "InstructionsLoaded": Traits("load_reason"),
    "CwdChanged": Traits(),
    "FileChanged": Traits("file_path"),
    "ConfigChange": Traits(
        "source", is_about_the_run=True, caveat="are only told of a change: a run keeps the settings it started with"
    ),
    "WorktreeCreate": Traits(caveat="do not make the worktree: they run once it exists, and are given its path"),
    "WorktreeRemove": Traits(
        is_about_the_run=True, seconds=60, caveat="do not remove the worktree: they run just before it is removed"
    ),
    "Elicitation": Traits("mcp_server_name", can_block=True),
    "ElicitationResult": Traits("mcp_server_name", can_block=True),
}
