"""Picks the hooks for an event, runs them side by side, and sums up what they say."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Protocol

import trio

from orchestrate.concurrency import task_group
from orchestrate.policy.hooks.events import EVENTS, HookEvent
from orchestrate.policy.hooks.handlers import Means, run_handler
from orchestrate.policy.hooks.hook import Handler, Hook
from orchestrate.policy.hooks.matcher import matches
from orchestrate.policy.hooks.verdict import SILENCE, HookError, Verdict, combine, refusing
from orchestrate.text import one_line

LINGER_SECONDS = 10
"""How long async hooks may go on after their agent has ended."""
_MAX_IN_BACKGROUND = 32


class Audience(Protocol):
    async def hook_started(self, hook: Hook) -> None: ...

    async def tell_user(self, text: str) -> None: ...

    async def tell_model_later(self, event: HookEvent, text: str) -> None:
        """With what an async hook had to say."""


class Engine:
    def __init__(self, means: Means, audience: Audience) -> None:
        self._means = means
        self._audience = audience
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
        self, event: HookEvent, given: Mapping[str, Any], meets_condition: Callable[[Hook], bool] = lambda _: True
    ) -> Verdict:
        """`given` is the hooks' input, with at least `cwd`. What is meant for the user has been passed on."""
        given = {**given, "hook_event_name": event}
        chosen, failures = self._choose(event, str(given.get(EVENTS[event].subject or "", "")), meets_condition)
        verdicts = dict.fromkeys(chosen, SILENCE)

        async def wait_for(hook: Hook) -> None:
            verdicts[hook] = await self._run(hook, given)

        async with task_group() as nursery:
            for hook in chosen:
                if hook.in_background:
                    nursery.start_soon(self._start_in_background, hook, given)
                else:
                    nursery.start_soon(wait_for, hook)
        verdict = combine([*verdicts.values(), *failures])
        for message in verdict.messages:
            await self._audience.tell_user(f"{event} hook: {message}")
        return verdict

    def _choose(
        self, event: HookEvent, subject: str, meets_condition: Callable[[Hook], bool]
    ) -> tuple[list[Hook], list[Verdict]]:
        """A handler that is listed several times runs once, on the strictest of its terms."""
        alike: dict[Handler, list[Hook]] = {}
        failures = []
        for hook in self.hooks_for(event):
            try:
                if matches(event, hook.matcher, subject) and (not hook.condition or meets_condition(hook)):
                    alike.setdefault(hook.handler, []).append(hook)
            except TimeoutError:
                failures.append(_failed(hook, "has a matcher that takes too long. Simplify it."))
        return [max(hooks, key=_strictness) for hooks in alike.values()], failures

    async def _run(self, hook: Hook, given: Mapping[str, Any]) -> Verdict:
        await self._audience.hook_started(hook)
        try:
            with trio.move_on_after(hook.timeout):
                return await run_handler(hook, given, self._means)
        except HookError as error:
            return _failed(hook, str(error))
        return _failed(hook, f"was stopped after {hook.timeout:g} s. Raise its `timeout` if it needs longer.")

    async def _start_in_background(self, hook: Hook, given: Mapping[str, Any]) -> None:
        async def see_out() -> None:
            try:
                verdict = await self._run(hook, given)
                for message in verdict.messages:
                    await self._audience.tell_user(f"{hook.event} hook: {message}")
                for text in filter(None, (*verdict.context, verdict.refusal)):
                    await self._audience.tell_model_later(hook.event, text)
            finally:
                self._places.release()

        await self._places.acquire()
        if self._background:
            self._background.start_soon(see_out)
        else:
            await see_out()


def _strictness(hook: Hook) -> tuple[bool, bool, float]:
    return hook.fails_closed, not hook.in_background, hook.timeout


def _failed(hook: Hook, problem: str) -> Verdict:
    report = f"it {problem} (It is in {hook.source}, and {one_line(hook.handler.describe())})"
    verdict = Verdict(messages=(report,))
    if hook.fails_closed and EVENTS[hook.event].can_block:
        return refusing(hook.event, f"It has to pass, but it {problem}", verdict)
    return verdict
