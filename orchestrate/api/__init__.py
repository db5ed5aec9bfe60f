"""The Python API: start an agent or a swarm, watch it, steer it, and give it tools. See docs/guides/python.md."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from orchestrate.analysis.observer import Observer
from orchestrate.analysis.results import ExecResult, RunResult
from orchestrate.api.callbacks import Ask, Hook, Question, own_hook, own_tools, put_to_caller, tool
from orchestrate.api.handle import Handle, opened
from orchestrate.api.options import chosen_from, typed_like
from orchestrate.config.options import Options
from orchestrate.errors import UsageError
from orchestrate.runtime.lifecycle.launch import Launcher
from orchestrate.store.location import STORE_VARIABLE
from orchestrate.tasks.plan import Plan, plan_from
from orchestrate.text import well_formed
from orchestrate.tools.function import FunctionTool

__all__ = ["Handle", "Hook", "Question", "open_agent", "open_run", "tool"]


if TYPE_CHECKING:
    # Type checkers see every field of `Options` as a keyword, with no second list of them.
    class _Arguments(Options, frozen=True, kw_only=True):
        resume: str | None = None
        cwd: str | os.PathLike[str] = "."
        env: Mapping[str, str] | None = None
        store: str | None = None
        hooks: Iterable[Hook] = ()
        tools: Iterable[FunctionTool[..., Any]] = ()  # type: ignore[assignment]
        only_tools: Sequence[str] | None = None
        ask: Ask | None = None  # type: ignore[assignment]
        ask_rules: Sequence[str] = ()
        plugin_dir: Sequence[str | Path] = ()  # type: ignore[assignment]

    class _AgentArguments(_Arguments, frozen=True):
        prompt: str | None = None
        _: KW_ONLY
        fork: bool = False

    class _RunArguments(_Arguments, frozen=True):
        goal: str | None = None
        _: KW_ONLY
        plan: str | os.PathLike[str] | Sequence[Mapping[str, Any]] | None = None
        tag: str | None = None

else:
    _AgentArguments = _RunArguments = Options


@typed_like(_AgentArguments)
def open_agent(
    prompt: str | None = None,
    *,
    resume: str | None = None,
    fork: bool = False,
    cwd: str | os.PathLike[str] = ".",
    env: Mapping[str, str] | None = None,
    store: str | None = None,
    tools: Iterable[FunctionTool[..., Any]] = (),
    hooks: Iterable[Hook] = (),
    ask: Ask | None = None,
    **options: object,
) -> AbstractAsyncContextManager[Handle[ExecResult]]:
    """Run one agent in `cwd`, as `orchestrate exec` does, or go on with the job whose id is `resume`.

    With `fork`, a new job starts from that job's conversation.

    Leaving the block waits for the run. An exception or a cancellation stops it in good order first.
    """
    chosen = chosen_from("open_agent", options)
    launcher, prompt = _launcher(cwd, env, store, tools, list(hooks), ask), prompt and well_formed(prompt)
    if fork and resume is None:
        raise UsageError("fork=True needs a job to fork. Give its id as resume=.")
    start = launcher.job if resume is None else partial(launcher.forked_job if fork else launcher.resumed_job, resume)
    return opened(partial(start, prompt, chosen), Observer.exec_result)


@typed_like(_RunArguments)
def open_run(
    goal: str | None = None,
    *,
    plan: str | os.PathLike[str] | Sequence[Mapping[str, Any]] | None = None,
    tag: str | None = None,
    resume: str | None = None,
    cwd: str | os.PathLike[str] = ".",
    env: Mapping[str, str] | None = None,
    store: str | None = None,
    tools: Iterable[FunctionTool[..., Any]] = (),
    hooks: Iterable[Hook] = (),
    ask: Ask | None = None,
    **options: object,
) -> AbstractAsyncContextManager[Handle[RunResult]]:
    """Give a goal or a plan to a swarm, as `orchestrate run` does. `plan` is a file, or a list of tasks.

    `tag` picks a part of Task Master's file. With `resume`, an earlier run goes on instead.

    Leaving the block waits for the run. An exception or a cancellation stops it in good order first.
    """
    chosen = chosen_from("open_run", options)
    launcher, goal = _launcher(cwd, env, store, tools, list(hooks), ask), goal and well_formed(goal)
    if resume is None:
        return opened(partial(launcher.swarm, goal, _plan(plan), chosen, tag), Observer.run_result)
    if goal or plan is not None or tag is not None:
        raise UsageError("A run that is resumed has its goal and its tasks already. Leave them out.")
    return opened(partial(launcher.resumed, resume, chosen), Observer.run_result)


def _launcher(
    cwd: str | os.PathLike[str],
    env: Mapping[str, str] | None,
    store: str | None,
    tools: Iterable[FunctionTool[..., Any]],
    hooks: Sequence[Hook],
    ask: Ask | None,
) -> Launcher:
    if not (directory := Path(cwd).resolve()).is_dir():
        raise UsageError(f"cwd: {directory} is not a directory.")
    environment = dict(os.environ if env is None else env)
    if store is not None:
        if not isinstance(store, str):
            raise UsageError("store: give a URL as text, such as 'postgresql://USER@HOST/DATABASE'.")
        environment[STORE_VARIABLE] = store
    return Launcher(
        directory,
        environment,
        partial(put_to_caller, ask) if ask else None,
        own_tools(tools),
        own_hooks=[own_hook(hook, hooks) for hook in hooks],
        hook_functions=[hook.function for hook in hooks],
        ask_is_yes_or_no=ask is not None,
        announce=logging.getLogger("orchestrate").warning,
    )


def _plan(given: str | os.PathLike[str] | Sequence[Mapping[str, Any]] | None) -> Path | Plan | None:
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        return Path(given)
    try:
        data = msgspec.json.decode(msgspec.json.encode(given))
    except (TypeError, ValueError) as error:
        raise UsageError(f"plan: tasks hold only what JSON can. {error}.") from error
    return plan_from(data, "plan")
