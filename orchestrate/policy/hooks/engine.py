"""Picks the hooks for an event, runs them side by side, and combines their results."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Protocol

import trio

from orchestrate.concurrency import task_group
from orchestrate.policy.hooks.events import EVENTS, HookEvent
from orchestrate.policy.hooks.handlers import HookContext, run_handler
from orchestrate.policy.hooks.hook import Handler, Hook
from orchestrate.policy.hooks.matcher import Fit, matches
from orchestrate.policy.hooks.verdict import SILENCE, HookError, Verdict, combine, refusing
from orchestrate.text import one_line

LINGER_SECONDS = 3
"""How long async hooks may go on after their agent has ended."""
_MAX_IN_BACKGROUND = 32


class HookListener(Protocol):
    async def hook_started(self, hook: Hook) -> None: ...

    async def tell_user(self, text: str) -> None: ...

    async def tell_model_later(self, event: HookEvent, text: str) -> None:
        """With what an async hook had to say."""


class Engine:
    def __init__(self, means: HookContext, listener: HookListener) -> None:
        self._means = means
        self._listener = listener
        self._by_event: dict[HookEvent, list[Hook]] = {}
        self._background: trio.Nursery | None = None
        self._places = trio.Semaphore(_MAX_IN_BACKGROUND)

    def use(self, hooks: Iterable[Hook]) -> None:
        self._by_event = {}
        for hook in hooks:
            self._by_event.setdefault(hook.event, []).append(hook)

    def hooks_for(self, event: HookEvent) -> list[Hook]:
        return self._by_event.get(event, [])

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Async hooks belong to this block. Outside one, they are waited for."""
        async with task_group() as nursery:
            self._background = nursery
            try:
                yield
            finally:
                self._background = None
            nursery.cancel_scope.relative_deadline = LINGER_SECONDS

    async def fire(
        self,
        event: HookEvent,
        given: Mapping[str, Any],
        fit_of: Callable[[str], Fit] = lambda _: Fit.NONE,
        prepare: Callable[[], Awaitable[None]] | None = None,
    ) -> Verdict:
        """`given` is the hooks' input, with at least `cwd`. `fit_of` judges an `if`, and may block.

        `prepare` is called only if a hook is about to run. What the verdict holds for the user has been passed on.
        """
        given = {**given, "hook_event_name": event}
        matching, failures = self._matching(event, str(given.get(EVENTS[event].subject or "", "")))
        fits: dict[str | None, Fit] = {None: Fit.WHOLE}
        for condition in {hook.condition for hook in matching if hook.condition}:
            fits[condition] = await trio.to_thread.run_sync(fit_of, condition)
        chosen = _each_once(hook for hook in matching if fits[hook.condition])
        may_allow = {hook.handler for hook in matching if fits[hook.condition] is Fit.WHOLE}
        verdicts = dict.fromkeys(chosen, SILENCE)
        if chosen and prepare:
            await prepare()

        async def wait_for(hook: Hook, given: Mapping[str, Any]) -> None:
            verdict = await self._run(hook, given)
            oversteps = verdict.permission == "allow" and hook.handler not in may_allow
            verdicts[hook] = replace(verdict, permission=None) if oversteps else verdict

        async with task_group() as nursery:
            for hook in chosen:
                if hook.in_background:
                    nursery.start_soon(self._start_in_background, hook, given)
                else:
                    nursery.start_soon(wait_for, hook, given)
        # Two hooks may each remove another secret, so each later one is asked again about what is left.
        output = None
        for hook in (hook for hook in chosen if verdicts[hook].updated_output):
            if output:
                await wait_for(hook, _with_output(given, output))
            output = verdicts[hook].updated_output or output
        verdict = combine([*verdicts.values(), *failures])
        for message in verdict.messages:
            await self._listener.tell_user(f"{event} hook: {message}")
        return verdict

    def _matching(self, event: HookEvent, subject: str) -> tuple[list[Hook], list[Verdict]]:
        matching, failures = [], []
        for hook in self.hooks_for(event):
            try:
                if matches(event, hook.matcher, subject):
                    matching.append(hook)
            except TimeoutError:
                failures.append(_failed(hook, "has a matcher that takes too long. Simplify it."))
        return matching, failures

    async def _run(self, hook: Hook, given: Mapping[str, Any]) -> Verdict:
        await self._listener.hook_started(hook)
        try:
            with trio.move_on_after(hook.timeout) as timer:
                return await run_handler(hook, given, self._means, timer)
        except HookError as error:
            return _failed(hook, str(error))
        return _failed(hook, f"was stopped after {hook.timeout:g} s. Raise its `timeout` if it needs longer.")

    async def _start_in_background(self, hook: Hook, given: Mapping[str, Any]) -> None:
        async def see_out() -> None:
            try:
                verdict = await self._run(hook, given)
                for text in filter(None, (*verdict.context, verdict.refusal)):
                    await self._listener.tell_model_later(hook.event, text)
                too_late = ["it is async, so it cannot replace a result."] if verdict.updated_output else []
                for message in (*verdict.messages, *too_late):
                    await self._listener.tell_user(f"{hook.event} hook: {message}")
            finally:
                self._places.release()

        await self._places.acquire()
        if self._background:
            self._background.start_soon(see_out)
        else:
            await see_out()


def _each_once(hooks: Iterable[Hook]) -> list[Hook]:
    """A handler that is listed several times runs on the strictest of its terms."""
    alike: dict[Handler, list[Hook]] = {}
    for hook in hooks:
        alike.setdefault(hook.handler, []).append(hook)
    return [max(each, key=lambda h: (h.fails_closed, not h.in_background, h.timeout)) for each in alike.values()]


def _with_output(given: Mapping[str, Any], output: str) -> dict[str, Any]:
    if (response := given.get("tool_response")) is None:
        return {**given, "error": output}
    return {**given, "tool_response": response | {"stdout" if "stdout" in response else "text": output}}


def _failed(hook: Hook, problem: str) -> Verdict:
    report = f"it {problem} (It is in {hook.source}, and {one_line(hook.handler.describe())})"
    verdict = Verdict(messages=(report,))
    if hook.fails_closed and hook.event in ("PostToolUse", "PostToolUseFailure"):  # It may be there to redact.
        verdict = replace(verdict, updated_output="The call ran, but its result is withheld.")
    if hook.fails_closed and EVENTS[hook.event].can_block:
        return refusing(hook.event, f"It has to pass, but it {problem}", verdict)
    return verdict
