"""A chat with no terminal, driven through its controls."""

import os
from contextlib import asynccontextmanager

import trio

from orchestrate import events
from orchestrate.concurrency import task_group
from orchestrate.control import rewind
from orchestrate.control.chat import ChatControls
from orchestrate.runtime.lifecycle.launch import Launcher
from tests.support.scripts import PATIENCE


class Chat:
    def __init__(self, store):
        self.store, self.controls, self._cursor = store, ChatControls(store), store.earlier_events

    async def _next(self, kind):
        with trio.fail_after(PATIENCE):
            while True:
                news, self._cursor = await self.store.events.wait(self._cursor)
                if found := [event for event in news if isinstance(event, kind)]:
                    return found[0]

    async def say(self, text):
        await self.controls.say(text)
        assert (await self._next(events.TurnEnded)).ending == "completed"

    async def order(self, control, *arguments, succeeds=True, **options):
        await getattr(self.controls, control)(*arguments, **options)
        done = await self._next(events.ControlDone)
        assert done.succeeded == succeeds, done.text
        return done

    async def prompts(self):
        return [each.prompt for each in await rewind.checkpoints(self.store)]


@asynccontextmanager
async def chatting(user, resume=None, **options):
    launcher = Launcher(user.repo, dict(os.environ))
    chosen = {"permission_mode": "bypassPermissions", **options}
    async with launcher.chat(chosen, resume=resume) as launch, task_group() as nursery:
        nursery.start_soon(launch.go)
        yield (chat := Chat(launch.store))
        await chat.controls.leave()
