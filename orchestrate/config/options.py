"""The choices that shape a run. They are stored with it, so every process that joins it sees the same."""

import math
from typing import Annotated, Any, Literal

import msgspec

from orchestrate.models.allowlist import ModelLimits
from orchestrate.models.catalogue import Effort
from orchestrate.models.endpoints import Endpoint
from orchestrate.policy.modes import Mode
from orchestrate.store.lease import LEASE_SECONDS

MAX_SECONDS = 10_000_000
MIN_CONTEXT_WINDOW = 4_000
DEFAULT_LIMIT_USD = 50

Backend = Literal["task", "process", "tmux", "remote"]
SandboxChoice = Literal["auto", "on", "off"]
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Positive = Annotated[int, msgspec.Meta(ge=1)]
_Seconds = Annotated[float, msgspec.Meta(ge=0.1, le=MAX_SECONDS)]

JOB_DEFAULTS: dict[str, Any] = {"agents": 16}
"""Where a job differs from a swarm."""


class Options(msgspec.Struct, frozen=True, kw_only=True):
    model: str = "sonnet"
    lead_model: str | None = None
    fallback_model: str | None = None
    effort: Effort | None = None
    provider: str = "anthropic"
    """That of every model whose name has no prefix."""
    providers: dict[str, Endpoint] = {}
    """Those that settings name."""
    model_limits: ModelLimits = msgspec.field(default_factory=ModelLimits)
    """From settings, as they are now."""
    base_url: str | None = None
    idle_timeout: _Seconds = 90.0
    cache_wait: Annotated[float, msgspec.Meta(ge=0, le=MAX_SECONDS)] = 10.0
    context_window: Annotated[int, msgspec.Meta(ge=MIN_CONTEXT_WINDOW)] | None = None

    budget: Annotated[float, msgspec.Meta(gt=0)] | Literal["none"] | None = None
    """Left out, the default limit applies. See `limits`."""
    max_new_tasks: _Count = 100
    max_turns: _Positive = 200
    timeout: _Seconds | None = None

    system_prompt: str | None = None
    append_system_prompt: str | None = None
    output_style: str | None = None
    plugin_dir: tuple[str, ...] = ()
    mcp_config: tuple[str, ...] = ()
    tools: tuple[str, ...] | None = None
    permission_mode: Mode | None = None
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    sandbox: SandboxChoice | None = None
    """If not as the settings say."""
    pass_env: tuple[str, ...] = ()
    wait_for_approval: bool = False
    trust: bool = False
    """For this run only."""

    agents: Annotated[_Positive, msgspec.Meta(le=10_000)] = 4
    backend: Backend = "task"
    remote: str | None = None
    """The git repository through which code passes between machines."""
    lease: Annotated[float, msgspec.Meta(ge=1, le=MAX_SECONDS)] = LEASE_SECONDS
    max_subagents: _Count = 256
    max_depth: _Count = 2

    coordinator: bool = False
    agent: str | None = None
    isolated: bool = False
    json_schema: dict[str, Any] | None = None

    verify: str | None = None
    setup: str | None = None
    verify_timeout: _Seconds = 1800.0
    work_timeout: _Seconds = 3600.0
    guest_wait: _Seconds = 600.0
    worker_wait: _Seconds = 3600.0
    branch: str | None = None
    attempts: _Positive = 3
    include_dirty: bool = False
    allow_failing_base: bool = False
    dry_run: bool = False
    yes: bool = False
    """The lead's plan needs no approval."""

    @property
    def hard_budget(self) -> float | None:
        return None if self.budget == "none" else self.budget

    @property
    def spending_limit(self) -> float:
        """In dollars, whichever kind of limit applies."""
        return math.inf if self.budget == "none" else self.budget or DEFAULT_LIMIT_USD
