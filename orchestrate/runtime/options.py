"""The choices that shape a run. They are stored with it, so every process that joins it sees the same."""

import msgspec

from orchestrate.models.catalogue import Effort
from orchestrate.policy.gate import Mode


class Options(msgspec.Struct, frozen=True, kw_only=True):
    model: str = "sonnet"
    lead_model: str | None = None
    fallback_model: str | None = None
    effort: Effort | None = None
    base_url: str | None = None
    idle_timeout: float = 90.0
    max_turns: int = 200

    system_prompt: str | None = None
    append_system_prompt: str | None = None
    tools: tuple[str, ...] | None = None
    permission_mode: Mode | None = None
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()

    agents: int = 4
    verify: str | None = None
    setup: str | None = None
    verify_timeout: float = 1800.0
    branch: str | None = None
    attempts: int = 3
    include_dirty: bool = False
    allow_failing_base: bool = False
    dry_run: bool = False
