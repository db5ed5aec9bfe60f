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
class EventTraits:
    subject: str | None = None
    """The field of the input that a matcher is compared with."""
    can_block: bool = False
    """Whether anything comes of `decision: "block"`. Where nothing does, the user is shown the reason."""
    is_guard: bool = False
    """Whether a refusal keeps something from being done. No run starts without such a hook."""
    prints_context: bool = False
    """Whether output that is not JSON goes to the model."""
    is_about_the_run: bool = False
    """Whether it is about the whole run, and not about one agent."""
    seconds: float = 600
    """The longest default timeout."""
    caveat: str = ""
    """How it differs from Claude Code's event, where a hook that was written for that one might go wrong."""

    @property
    def is_about_a_call(self) -> bool:
        return self.subject == "tool_name"


EVENTS: dict[HookEvent, EventTraits] = {
    "SessionStart": EventTraits("source", prints_context=True, is_about_the_run=True),
    "SessionEnd": EventTraits("reason", is_about_the_run=True, seconds=10),
    "Setup": EventTraits(
        "trigger", is_about_the_run=True, caveat="run only at the start of a run that was given --setup"
    ),
    "UserPromptSubmit": EventTraits(can_block=True, is_guard=True, prints_context=True, seconds=30),
    "Stop": EventTraits(can_block=True),
    "StopFailure": EventTraits("error"),
    "PreToolUse": EventTraits("tool_name", can_block=True, is_guard=True),
    "PostToolUse": EventTraits("tool_name", can_block=True),
    "PostToolUseFailure": EventTraits("tool_name", can_block=True),
    "PermissionRequest": EventTraits("tool_name", can_block=True, is_guard=True),
    "PermissionDenied": EventTraits("tool_name"),
    "SubagentStart": EventTraits("agent_type"),
    "SubagentStop": EventTraits("agent_type", can_block=True),
    "PreCompact": EventTraits("trigger", can_block=True),
    "PostCompact": EventTraits("trigger"),
    "TeammateIdle": EventTraits(can_block=True),
    "TaskCreated": EventTraits(can_block=True, is_guard=True),
    "TaskCompleted": EventTraits(can_block=True, is_guard=True),
    "Notification": EventTraits("notification_type"),
    "InstructionsLoaded": EventTraits("load_reason"),
    "CwdChanged": EventTraits(),
    "FileChanged": EventTraits("file_path"),
    "ConfigChange": EventTraits(
        "source", is_about_the_run=True, caveat="are only told of a change: a run keeps the settings it started with"
    ),
    "WorktreeCreate": EventTraits(caveat="do not make the worktree: they run once it exists, and are given its path"),
    "WorktreeRemove": EventTraits(
        is_about_the_run=True, seconds=60, caveat="do not remove the worktree: they run just before it is removed"
    ),
    "Elicitation": EventTraits("mcp_server_name", can_block=True, is_guard=True),
    "ElicitationResult": EventTraits("mcp_server_name", can_block=True, is_guard=True),
}
