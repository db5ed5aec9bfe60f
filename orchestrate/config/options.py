"""Every option of a run, declared once. They are stored with the run, so every process that joins it sees the same.

An option is a field of `Options`. Its type gives its limits, and its `Option` gives the rest: the flag, the variable,
the settings key, the Python keyword and the help all follow from the two.
"""

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import msgspec

from orchestrate.models.allowlist import ModelLimits
from orchestrate.models.catalogue import Effort
from orchestrate.models.endpoints import Endpoint
from orchestrate.models.retry import SERVICE_WAIT_SECONDS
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
if TYPE_CHECKING:  # The Python API takes its keywords' types from `Options`, and accepts lists.
    _Texts = Sequence[str]
else:
    _Texts = tuple[str, ...]

Chosen = Mapping[str, Any]
"""The fields of `Options` that the user gave. The rest are defaults or, on resuming, what was stored."""

JOB_DEFAULTS: dict[str, Any] = {"agents": 16}
"""Where a job differs from a swarm."""

SWARMS = frozenset({"run", "resume", "mcp serve", "open_run"})
JOBS = frozenset({"exec", "chat", "batch", "open_agent"})
ALL = SWARMS | JOBS
GROUPS = ("Teamwork", "Many machines", "Agents and permissions", "Model", "Limits")


class Trust(Enum):
    """When a repository's own settings need the user's trust to set an option."""

    NEVER = auto()
    ALWAYS = auto()
    TO_RAISE = auto()
    FOR_OTHER_PROVIDER = auto()
    FOR_REMOTE = auto()


class Option(NamedTuple):
    group: str
    """Its heading in help."""
    decided_by: Literal["run", "worker"]
    """Whose value holds on `orchestrate worker`. What gives agents access to a machine must be the worker's."""
    help: str
    value: str | None = None
    """The placeholder in help. Flags read DOLLARS, FILE and FOLDER in their own way. A switch has none."""
    commands: frozenset[str] = ALL
    """The commands and Python functions that take it."""
    setting: Trust | None = None
    """None if no settings file can set it."""
    key: str | None = None
    """Its place in a settings file, if that is not its name at the top level."""
    keyword: str | None = None
    """Its keyword in Python, if that is not its name."""
    short: str | None = None
    default_text: str | None = None
    """What help shows in place of the default value."""
    is_common: bool = False
    """Help shows it first."""
    on_resume: Literal["replace", "add", "reset", "fixed"] = "replace"
    """Whether a new value replaces the stored one or adds to it, the stored one is dropped, or it cannot change."""
    follows_chat: bool = False
    """It still holds when a chat moves to another conversation."""


_teamwork = partial(Option, "Teamwork", "run")
_machines = partial(Option, "Many machines", "run")
_agent = partial(Option, "Agents and permissions", "run")
_access = partial(Option, "Agents and permissions", "worker", commands=ALL | {"worker"})
_model = partial(Option, "Model", "run")
_service = partial(Option, "Model", "worker", commands=ALL | {"worker", "doctor"})
_limit = partial(Option, "Limits", "run")
_EXPLAINED = ALL | {"worker", "permissions explain"}
_NO_COMMAND: frozenset[str] = frozenset()
_MCP = frozenset({"mcp list", "mcp login", "mcp logout"})


# fmt: off
class Options(msgspec.Struct, frozen=True, kw_only=True):
    model: Annotated[str, _model(
        "An id, PROVIDER:ID, or sonnet, opus, haiku or fable.", "MODEL", ALL | {"doctor"},
        setting=Trust.FOR_OTHER_PROVIDER, is_common=True,
    )] = "sonnet"
    lead_model: Annotated[str | None, _model(
        "The lead's model.", "MODEL", SWARMS, setting=Trust.FOR_OTHER_PROVIDER, default_text="--model",
    )] = None
    review_model: Annotated[str | None, _model(
        "The reviewer's model.", "MODEL", setting=Trust.FOR_OTHER_PROVIDER, default_text="--model",
    )] = None
    fallback_model: Annotated[str | None, _model(
        "Used while the model is overloaded.", "MODEL", setting=Trust.FOR_OTHER_PROVIDER,
    )] = None
    effort: Annotated[Effort | None, _model(
        "How hard the model thinks: low, medium, high, xhigh or max.", "LEVEL", setting=Trust.NEVER,
    )] = None
    provider: Annotated[str, _service(
        "anthropic, bedrock, vertex, foundry, openai, or one from your settings.", "NAME",
        setting=Trust.ALWAYS, follows_chat=True,
    )] = "anthropic"
    providers: Annotated[dict[str, Endpoint], _service(
        "The providers that settings name.", commands=_NO_COMMAND, setting=Trust.ALWAYS,
    )] = {}
    model_limits: Annotated[ModelLimits, _service(
        "The limits that settings now put on models.", commands=_NO_COMMAND,
    )] = msgspec.field(default_factory=ModelLimits)
    model_aliases: Annotated[dict[str, str], _model(
        "What variables make aliases mean on the run's provider.", commands=_NO_COMMAND,
    )] = {}
    base_url: Annotated[str | None, _service(
        "The provider's address.", "URL", setting=Trust.ALWAYS, default_text="its SDK's variable", follows_chat=True,
    )] = None
    idle_timeout: Annotated[_Seconds, _model(
        "Silence after which a reply is asked for again.", "SECONDS", setting=Trust.NEVER,
    )] = 300.0
    service_wait: Annotated[_Seconds, _model(
        "How long a run waits for a failing model service before it stops.", "SECONDS", setting=Trust.TO_RAISE,
    )] = SERVICE_WAIT_SECONDS
    cache_wait: Annotated[float, msgspec.Meta(ge=0, le=MAX_SECONDS), _model(
        "The longest wait for another agent to fill the prompt cache.", "SECONDS", setting=Trust.NEVER,
    )] = 10.0
    context_window: Annotated[Annotated[int, msgspec.Meta(ge=MIN_CONTEXT_WINDOW)] | None, _model(
        "Keep conversations within this size.", "TOKENS", setting=Trust.NEVER, default_text="the model's",
    )] = None

    budget: Annotated[Annotated[float, msgspec.Meta(gt=0)] | Literal["none"] | None, _limit(
        "The most to spend, in US dollars, or none.", "DOLLARS", ALL | {"pr"},
        setting=Trust.TO_RAISE, default_text=f"about {DEFAULT_LIMIT_USD}", is_common=True, follows_chat=True,
    )] = None
    max_new_tasks: Annotated[_Count, _limit(
        "Tasks that agents may add to the first plan.", "N", setting=Trust.TO_RAISE, follows_chat=True,
    )] = 100
    max_turns: Annotated[_Positive, _limit("Model calls per task or subagent.", "N", setting=Trust.TO_RAISE)] = 200
    timeout: Annotated[_Seconds | None, _limit("Stop after this long.", "SECONDS", setting=Trust.TO_RAISE)] = None

    system_prompt: Annotated[str | None, _agent("Replaces the system prompt (not the lead's).", "TEXT")] = None
    append_system_prompt: Annotated[str | None, _agent("Is added to every system prompt.", "TEXT")] = None
    output_style: Annotated[str | None, _agent(
        "How the first agent talks to you, such as Explanatory.", "NAME", setting=Trust.NEVER,
    )] = None
    plugin_dir: Annotated[_Texts, _access(
        "Use the plugin in this folder. Repeatable.", "FOLDER",
        commands=ALL | {"worker", "agents", "skills"} | _MCP, on_resume="fixed",
    )] = ()
    mcp_config: Annotated[_Texts, _access(
        "More MCP servers: a file like .mcp.json, or JSON.", "FILE", commands=ALL | {"worker"} | _MCP,
    )] = ()
    tools: Annotated[_Texts | None, _access(
        "Offer only these tools, such as Read,Write.", "TOOLS", keyword="only_tools", follows_chat=True,
    )] = None
    permission_mode: Annotated[Mode | None, _access(
        "default, acceptEdits, plan, dontAsk, auto or bypassPermissions.", "MODE",
        commands=_EXPLAINED, setting=Trust.ALWAYS, key="permissions.defaultMode", is_common=True,
    )] = None
    allow: Annotated[_Texts, _access(
        "A rule such as 'Bash(npm test *)' that passes. Repeatable.", "RULE", commands=_EXPLAINED, is_common=True,
    )] = ()
    ask: Annotated[_Texts, _access(
        "A rule that always asks. Repeatable.", "RULE",
        commands=_EXPLAINED, keyword="ask_rules", on_resume="add", follows_chat=True,
    )] = ()
    deny: Annotated[_Texts, _access(
        "A rule that never passes. Repeatable.", "RULE", commands=_EXPLAINED, on_resume="add", follows_chat=True,
    )] = ()
    sandbox: Annotated[SandboxChoice | None, _access(
        "auto, on or off.", "WHEN", commands=_EXPLAINED, default_text="auto", follows_chat=True,
    )] = None
    pass_env: Annotated[_Texts, _access(
        "A variable that sandboxed commands get. Repeatable.", "NAME", follows_chat=True,
    )] = ()
    wait_for_approval: Annotated[bool, _agent(
        "With no terminal, let questions wait for `orchestrate approve`.", commands=ALL - {"chat"},
    )] = False
    question_wait: Annotated[_Seconds, _agent(
        "How long a detached run waits for an answer before it takes a no.", "SECONDS", frozenset({"run", "resume"}),
        setting=Trust.TO_RAISE,
    )] = 1800.0
    # It is about the repository as it then was. An MCP client could change the settings between two runs.
    trust: Annotated[bool, _access(
        "Let this repository's own settings count, for this run.",
        commands=_EXPLAINED - {"mcp serve"} | _MCP, on_resume="reset",
    )] = False

    # In a batch, -j counts jobs, no two runs can land on one branch, and the budget is kept on this machine.
    agents: Annotated[_Positive, msgspec.Meta(le=10_000), _teamwork(
        "Agents working at once.", "N", ALL - {"batch"} | {"worker"},
        setting=Trust.TO_RAISE, short="-j", is_common=True,
    )] = 4
    backend: Annotated[Backend, _teamwork(
        "Where teammates and background agents run: task, process, tmux or remote.", "HOST", setting=Trust.FOR_REMOTE,
    )] = "task"
    remote: Annotated[str | None, _machines(
        "The git remote that code passes through: a URL, or a name.", "GIT_URL", ALL - {"batch"} | {"doctor"},
        setting=Trust.ALWAYS,
    )] = None
    lease: Annotated[float, msgspec.Meta(ge=1, le=MAX_SECONDS), _machines(
        "Silence after which a process counts as lost.", "SECONDS", ALL | {"worker"},
    )] = LEASE_SECONDS
    max_subagents: Annotated[_Count, _teamwork("Agents that a run may spawn.", "N", setting=Trust.TO_RAISE)] = 256
    max_depth: Annotated[_Count, _teamwork("How deep subagents may nest.", "N", setting=Trust.TO_RAISE)] = 2

    coordinator: Annotated[bool, _agent(
        "Leave the agent only the tools that delegate. Work lands on a branch.", commands=JOBS, on_resume="fixed",
    )] = False
    agent: Annotated[str | None, _agent(
        "The agent definition of a job, or of a run's teammates: claude, codex, opencode, gemini or your own.", "NAME",
        ALL - {"resume"}, on_resume="fixed",
    )] = None
    lead_agent: Annotated[str | None, _agent(
        "Another coding agent as the lead.", "NAME", SWARMS - {"resume"},
        default_text="--agent, if there is no API key", on_resume="fixed",
    )] = None
    review_agent: Annotated[str | None, _agent(
        "The reviewer's agent definition.", "NAME", SWARMS - {"resume"},
        default_text="--agent, if there is no API key", on_resume="fixed",
    )] = None
    isolated: Annotated[bool, _agent(
        "A job of a batch works in a worktree of its own.", commands=_NO_COMMAND, on_resume="fixed",
    )] = False
    # `exec` and `batch` have a flag of their own for it, which reads a file.
    json_schema: Annotated[dict[str, Any] | None, _agent(
        "The result will fit it.", commands=frozenset({"open_agent"}),
    )] = None

    verify: Annotated[str | None, _teamwork(
        "The check that every landing must pass.", "COMMAND", ALL | {"permissions explain"},
        setting=Trust.ALWAYS, is_common=True,
    )] = None
    setup: Annotated[str | None, _teamwork(
        "Installs a worktree's dependencies.", "COMMAND", ALL - {"resume"} | {"permissions explain"},
        setting=Trust.ALWAYS, is_common=True, on_resume="fixed",
    )] = None
    review: Annotated[Literal["tasks", "goal", "off"], _teamwork(
        "What a reviewer judges: tasks (each one, and the goal), goal or off.", "WHAT", setting=Trust.ALWAYS,
    )] = "tasks"
    review_rounds: Annotated[_Count, _teamwork(
        "How often the lead is sent what the goal still lacks.", "N", SWARMS, setting=Trust.TO_RAISE,
    )] = 2
    verify_timeout: Annotated[_Seconds, _teamwork(
        "Time for one run of a check or of the set-up.", "SECONDS", setting=Trust.TO_RAISE,
    )] = 1800.0
    work_timeout: Annotated[_Seconds, _teamwork(
        "Time for one attempt by another agent, a program or a guest.", "SECONDS", setting=Trust.TO_RAISE,
    )] = 3600.0
    guest_wait: Annotated[_Seconds, _teamwork(
        "How long a task that is kept for guests waits for one.", "SECONDS", SWARMS, setting=Trust.TO_RAISE,
    )] = 600.0
    worker_wait: Annotated[_Seconds, _machines(
        "How long a run waits with no worker before it stops.", "SECONDS", ALL - {"batch"},
    )] = 3600.0
    branch: Annotated[str | None, _teamwork(
        "Where work lands.", "NAME", ALL - {"resume", "batch", "mcp serve"},
        default_text="orchestrate/<run>", on_resume="fixed",
    )] = None
    attempts: Annotated[_Positive, _teamwork(
        "Submissions per task. One that loses a race to land is free.", "N", setting=Trust.TO_RAISE,
    )] = 3
    include_dirty: Annotated[bool, _teamwork(
        "Start from a snapshot of your uncommitted changes.", commands=ALL - {"resume"}, on_resume="fixed",
    )] = False
    allow_failing_base: Annotated[bool, _teamwork("Start although --verify fails. It must pass by the end.")] = False
    find_checks: Annotated[bool, _teamwork(
        "With no --verify, try the suggested set-ups and checks without asking, and use the first pair that passes.",
        commands=frozenset({"run"}), on_resume="fixed",
    )] = False
    follow: Annotated[bool, _teamwork(
        "Merge in the branch that the run started from, whenever it moves.", commands=SWARMS,
    )] = False
    pr: Annotated[bool, _teamwork(
        "At the end, push the branch and open a pull request.", commands=frozenset({"run", "resume"}),
    )] = False
    push_dirty: Annotated[bool, _teamwork(
        "Let a pull request publish the uncommitted changes that the run started from.",
        commands=frozenset({"run", "resume", "pr"}),
    )] = False
    no_tick: Annotated[bool, _teamwork(
        "Do not tick a checklist's boxes as its tasks land.", commands=SWARMS,
    )] = False
    dry_run: Annotated[bool, _teamwork(
        "Stop after planning, and show the tasks.", commands=frozenset({"run", "open_run"}), is_common=True,
    )] = False
    yes: Annotated[bool, _teamwork(
        "Start work without asking whether the lead's plan will do.",
        commands=frozenset({"run", "resume"}), short="-y", is_common=True,
    )] = False

    @property
    def hard_budget(self) -> float | None:
        return None if self.budget == "none" else self.budget

    @property
    def spending_limit(self) -> float:
        """In dollars, whichever kind of limit applies."""
        return math.inf if self.budget == "none" else self.budget or DEFAULT_LIMIT_USD
# fmt: on


OPTIONS: dict[str, Option] = {name: kind.__metadata__[-1] for name, kind in Options.__annotations__.items()}
MODEL_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.value == "MODEL")


def taken_by(command: str) -> dict[str, Option]:
    """In the order of help."""
    taken = [(name, option) for name, option in OPTIONS.items() if command in option.commands]
    return dict(sorted(taken, key=lambda each: GROUPS.index(each[1].group)))


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def layered(*layers: Chosen) -> dict[str, Any]:
    """Options, from the lowest layer to the highest.

    A base URL belongs to the provider that it was given for. Left in force for another, it would get that one's key.
    """
    options: dict[str, Any] = {}
    for layer in layers:
        if "provider" in layer and layer["provider"].strip().lower() != options.get("provider", "anthropic").lower():
            options.pop("base_url", None)
        options |= layer
    return options


def resumed_with(stored: Options, chosen: Chosen) -> Chosen:
    """The options of a run that goes on, by each one's `on_resume`."""
    saved, usual = msgspec.structs.asdict(stored), Options()
    reset = {name: getattr(usual, name) for name, option in OPTIONS.items() if option.on_resume == "reset"}
    added = {
        name: tuple(dict.fromkeys((*saved[name], *chosen.get(name, ()))))
        for name, option in OPTIONS.items()
        if option.on_resume == "add"
    }
    return {"base_url": None} | layered(saved, reset, chosen, added)
