"""Every option, declared once. A command names the ones it takes."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrate.cli.store_flag import using_store
from orchestrate.cli.terminal import Format
from orchestrate.config.options import (
    DEFAULT_LIMIT_USD,
    MAX_SECONDS,
    MIN_CONTEXT_WINDOW,
    Backend,
    Options,
    SandboxChoice,
)
from orchestrate.errors import UsageError
from orchestrate.models.catalogue import Effort
from orchestrate.policy.modes import Mode
from orchestrate.text import well_formed

Command = Callable[..., None]

_COMMON = ("verify", "setup", "agents", "model", "budget", "permission_mode", "allow", "yes", "dry_run")
"""Help shows these first."""
_MACHINES = "Many machines"

RunArgument = Annotated[
    str | None,
    typer.Argument(metavar="RUN", help="A run's id or a prefix of it. By default, this repository's latest."),
]
RunOption = Annotated[
    str | None,
    typer.Option("--run", metavar="RUN", help="A run's id or a prefix of it. By default, this repository's latest."),
]


def _flag(
    panel: str, kind: Any, help_text: str, *spellings: str, **settings: Any
) -> Callable[[str, Any, bool], tuple[Any, Any]]:
    def declare(name: str, usual: Any, saved: bool) -> tuple[Any, Any]:
        """The flag's own default is nothing, so that a command can tell what was given. Help shows the real one."""
        option = typer.Option(
            *spellings,
            f"--{name.replace('_', '-')}",
            help=help_text,
            envvar=f"ORCHESTRATE_{name.upper()}",
            show_envvar=False,
            rich_help_panel="Options" if name in _COMMON else panel,
            **{
                "show_default": str(usual).removesuffix(".0") if usual else False,
                **settings,
                **({"show_default": False} if saved else {}),
            },
        )
        return (Annotated[bool, option], False) if kind is bool else (Annotated[kind | None, option], None)

    return declare


def _read_budget(typed: str) -> float | str:
    try:
        return "none" if typed.strip().lower() == "none" else float(typed)
    except ValueError:
        raise typer.BadParameter(f"{typed!r} is no amount. Give US dollars, or none for no limit.") from None


_model = functools.partial(_flag, "Model")
_agent = functools.partial(_flag, "Agents and permissions")
_limit = functools.partial(_flag, "Limits")
_swarm = functools.partial(_flag, "Teamwork")
_machines = functools.partial(_flag, _MACHINES)

_FLAGS = {
    "verify": _swarm(str | None, "The check that every landing must pass.", metavar="COMMAND"),
    "setup": _swarm(str | None, "Installs a worktree's dependencies.", metavar="COMMAND"),
    "agents": _swarm(int, "Agents working at once.", "-j", min=1, max=10_000, metavar="N"),
    "backend": _swarm(
        Backend, "Where teammates and background agents run: task, process, tmux or remote.", metavar="HOST"
    ),
    "remote": _machines(str | None, "The git remote that code passes through: a URL, or a name.", metavar="GIT_URL"),
    "lease": _machines(
        float, "Silence after which a process counts as lost.", min=1, max=MAX_SECONDS, metavar="SECONDS"
    ),
    "worker_wait": _machines(
        float, "How long a run waits with no worker before it stops.", min=0.1, max=MAX_SECONDS, metavar="SECONDS"
    ),
    "max_subagents": _swarm(int, "Agents that a run may spawn.", min=0, metavar="N"),
    "max_depth": _swarm(int, "How deep subagents may nest.", min=0, metavar="N"),
    "coordinator": _agent(bool, "Leave the agent only the tools that delegate. Work lands on a branch."),
    "agent": _agent(str | None, "Run as this agent definition.", metavar="NAME"),
    "branch": _swarm(str | None, "Where work lands.", metavar="NAME", show_default="orchestrate/<run>"),
    "attempts": _swarm(int, "Submissions per task.", min=1, metavar="N"),
    "verify_timeout": _swarm(
        float, "Time for one run of a check or of the set-up.", min=0.1, max=MAX_SECONDS, metavar="SECONDS"
    ),
    "work_timeout": _swarm(
        float, "Time for one attempt by a program or a guest.", min=0.1, max=MAX_SECONDS, metavar="SECONDS"
    ),
    "guest_wait": _swarm(
        float, "How long a task that is kept for guests waits for one.", min=0.1, max=MAX_SECONDS, metavar="SECONDS"
    ),
    "include_dirty": _swarm(bool, "Start from a snapshot of your uncommitted changes."),
    "allow_failing_base": _swarm(bool, "Start although --verify fails. It must pass by the end."),
    "yes": _swarm(bool, "Start work without asking whether the lead's plan will do.", "-y"),
    "dry_run": _swarm(bool, "Stop after planning, and show the tasks."),
    "model": _model(str, "An id, PROVIDER:ID, or sonnet, opus, haiku or fable.", metavar="MODEL"),
    "lead_model": _model(str | None, "The lead's model.", metavar="MODEL", show_default="--model"),
    "fallback_model": _model(str | None, "Used while the model is overloaded.", metavar="MODEL"),
    "effort": _model(Effort | None, "How hard the model thinks: low, medium, high, xhigh or max.", metavar="LEVEL"),
    "provider": _model(str, "anthropic, bedrock, vertex, foundry, openai, or one from your settings.", metavar="NAME"),
    "base_url": _model(str | None, "The provider's address.", metavar="URL", show_default="its SDK's variable"),
    "idle_timeout": _model(
        float, "Silence after which a reply is asked for again.", min=0.1, max=MAX_SECONDS, metavar="SECONDS"
    ),
    "cache_wait": _model(
        float, "The longest wait for another agent to fill the prompt cache.", min=0, max=MAX_SECONDS, metavar="SECONDS"
    ),
    "context_window": _model(
        int,
        "Keep conversations within this size.",
        min=MIN_CONTEXT_WINDOW,
        metavar="TOKENS",
        show_default="the model's",
    ),
    "budget": _limit(
        object,  # A `str` would not be parsed.
        "The most to spend, in US dollars, or none.",
        metavar="DOLLARS",
        parser=_read_budget,
        show_default=f"about {DEFAULT_LIMIT_USD}",
    ),
    "max_new_tasks": _limit(int, "Tasks that agents may add to the first plan.", min=0, metavar="N"),
    "max_turns": _limit(int, "Model calls per task or subagent.", min=1, metavar="N"),
    "timeout": _limit(float, "Stop after this long.", min=0.1, max=MAX_SECONDS, metavar="SECONDS"),
    "permission_mode": _agent(
        Mode | None, "default, acceptEdits, plan, dontAsk, auto or bypassPermissions.", metavar="MODE"
    ),
    "allow": _agent(list[str] | None, "A rule such as 'Bash(npm test *)' that passes. Repeatable.", metavar="RULE"),
    "ask": _agent(list[str] | None, "A rule that always asks. Repeatable.", metavar="RULE"),
    "deny": _agent(list[str] | None, "A rule that never passes. Repeatable.", metavar="RULE"),
    "sandbox": _agent(SandboxChoice | None, "auto, on or off.", metavar="WHEN", show_default="auto"),
    "pass_env": _agent(list[str] | None, "A variable that sandboxed commands get. Repeatable.", metavar="NAME"),
    "wait_for_approval": _agent(bool, "With no terminal, let questions wait for `orchestrate approve`."),
    "trust": _agent(bool, "Let this repository's own settings count, for this run."),
    "tools": _agent(list[str] | None, "Offer only these tools, such as Read,Write.", metavar="TOOLS"),
    "mcp_config": _agent(list[str] | None, "More MCP servers: a file like .mcp.json, or JSON.", metavar="FILE"),
    "system_prompt": _agent(str | None, "Replaces the system prompt (not the lead's).", metavar="TEXT"),
    "append_system_prompt": _agent(str | None, "Is added to every system prompt.", metavar="TEXT"),
    "output_style": _agent(str | None, "How the first agent talks to you, such as Explanatory.", metavar="NAME"),
    "plugin_dir": _agent(list[Path] | None, "Use the plugin in this folder. Repeatable.", metavar="FOLDER"),
}
SWARM_FLAGS = tuple(name for name in _FLAGS if name not in ("coordinator", "agent"))
RESUME_FLAGS = tuple(name for name in SWARM_FLAGS if name not in ("branch", "setup", "include_dirty", "dry_run"))
JOB_FLAGS = tuple(name for name in _FLAGS if name not in ("lead_model", "yes", "dry_run", "guest_wait"))


def takes_options(*names: str, saved: bool = False, **defaults: Any) -> Callable[[Command], Command]:
    """Replace a command's `options` parameter with these flags. It gets those that the user gave, by name.

    Help shows each one's default, unless the defaults are those that a run has `saved`.
    """
    usual = Options(**defaults)

    def build(**given: Any) -> dict[str, Any]:
        if sources := given.get("mcp_config"):
            given["mcp_config"] = [each if each.lstrip().startswith("{") else Path(each) for each in sources]
        return {name: _clean(value) for name, value in given.items() if value is not None and value is not False}

    return _expand("options", {name: _FLAGS[name](name, getattr(usual, name), saved) for name in names}, build)


def reports(command: Command) -> Command:
    """Replace a command's `output` parameter with `--output-format` and `--json`."""

    def build(output_format: Format | None, json: bool) -> Format:
        if json and output_format not in (None, Format.JSON):
            raise UsageError(f"--json and --output-format {output_format} contradict each other. Give one of them.")
        return Format.JSON if json else output_format or Format.TEXT

    format_option = typer.Option(
        "--output-format",
        metavar="FORMAT",
        help="text, json or stream-json.",
        show_default="text",
        rich_help_panel="Output",
    )
    flags: dict[str, tuple[Any, Any]] = {
        "output_format": (Annotated[Format | None, format_option], None),
        "json": (
            Annotated[bool, typer.Option("--json", help="Short for --output-format json.", rich_help_panel="Output")],
            False,
        ),
    }
    return _expand("output", flags, build)(command)


def uses_store(command: Command) -> Command:
    """Add `--store` to a command that starts, finds or lists runs."""

    @functools.wraps(command)
    def with_store(store: str | None, **arguments: Any) -> None:
        with using_store(store):
            command(**arguments)

    option = typer.Option(
        "--store",
        metavar="URL",
        help="The PostgreSQL database that holds the runs, in place of files.",
        show_default="ORCHESTRATE_STORE",
        rich_help_panel=_MACHINES,
    )
    return _declare(with_store, command, {"store": (Annotated[str | None, option], None)})


def _expand(target: str, flags: dict[str, tuple[Any, Any]], build: Callable[..., Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def expanded(**arguments: Any) -> None:
            arguments[target] = build(**{name: arguments.pop(name) for name in flags})
            command(**arguments)

        return _declare(expanded, command, flags, instead_of=target)

    return decorate


def _declare(wrapper: Command, command: Command, flags: dict[str, tuple[Any, Any]], instead_of: str = "") -> Command:
    """typer reads a command's signature, so a group of flags is shared by adding it to the signature."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [each for each in inspect.signature(command).parameters.values() if each.name != instead_of]
    parameters += [
        inspect.Parameter(name, keyword, annotation=kind, default=usual) for name, (kind, usual) in flags.items()
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _clean(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_clean, value))
    if isinstance(value, Path):  # A job of a batch, or a later execution, may start elsewhere.
        return well_formed(os.path.realpath(value))
    return well_formed(value) if isinstance(value, str) else value
