"""The keyword options of `open_agent` and `open_run`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

import msgspec

from orchestrate.config.options import Backend, Options, SandboxChoice
from orchestrate.errors import UsageError
from orchestrate.models.catalogue import Effort
from orchestrate.policy.modes import Mode
from orchestrate.runtime.lifecycle.launch import Chosen
from orchestrate.text import did_you_mean


class _SharedOptions(TypedDict, total=False):
    model: str
    fallback_model: str | None
    effort: Effort | None
    provider: str
    base_url: str | None
    idle_timeout: float
    cache_wait: float
    context_window: int | None
    budget: float | Literal["none"] | None
    max_new_tasks: int
    max_turns: int
    timeout: float | None
    system_prompt: str | None
    append_system_prompt: str | None
    output_style: str | None
    mcp_config: Sequence[str]
    plugin_dir: Sequence[str | Path]
    only_tools: Sequence[str] | None
    permission_mode: Mode | None
    allow: Sequence[str]
    ask_rules: Sequence[str]
    deny: Sequence[str]
    sandbox: SandboxChoice | None
    pass_env: Sequence[str]
    wait_for_approval: bool
    trust: bool
    agents: int
    backend: Backend
    remote: str | None
    lease: float
    worker_wait: float
    max_subagents: int
    max_depth: int
    verify: str | None
    setup: str | None
    verify_timeout: float
    work_timeout: float
    branch: str | None
    attempts: int
    include_dirty: bool
    allow_failing_base: bool


class AgentOptions(_SharedOptions, total=False):
    coordinator: bool
    agent: str | None
    json_schema: dict[str, Any] | None


class RunOptions(_SharedOptions, total=False):
    lead_model: str | None
    guest_wait: float
    dry_run: bool


def chosen_from(function: str, given: Mapping[str, object], known: frozenset[str]) -> Chosen:
    """Each value is read back as the run's record will be, so what passes can be stored. None means not given."""
    chosen = {}
    for name, value in given.items():
        if name not in known:
            hint = did_you_mean(name, known) or f" The options are: {', '.join(sorted(known))}."
            raise UsageError(f"{function} has no option {name!r}.{hint}")
        if value is None:
            continue
        field = {"only_tools": "tools", "ask_rules": "ask"}.get(name, name)
        try:
            chosen[field] = getattr(
                msgspec.json.decode(msgspec.json.encode({field: value}, enc_hook=os.fspath), type=Options), field
            )
        except (msgspec.ValidationError, TypeError, ValueError) as error:
            raise UsageError(f"{name}={value!r} is not valid: {str(error).partition(' - at ')[0]}.") from error
    return chosen
