"""What the live view costs on a made-up run of 100 agents and 1,000 tasks: python benchmarks/watch.py

No model is called. The run is written straight to a store, and kept "running" by holding its locks.
"""

import io
import os
import statistics
import sys
import tempfile
import termios
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from rich.console import Console

from orchestrate import events
from orchestrate.cli.watch.layout import Frame
from orchestrate.cli.watch.scene import Viewer
from orchestrate.config.options import Options
from orchestrate.runs.home import Home
from orchestrate.runs.roster import Member, Roster
from orchestrate.runs.store import RunStore
from orchestrate.tasks.state import Change
from orchestrate.tasks.task import Status, Task

AGENTS, TASKS, LANDED = 100, 1000, 300
IDLE_SECONDS = 10


def task(number: int) -> Task:
    held = number - LANDED
    status: Status = (
        "completed" if held < 0 else "landing" if held < 5 else "in_progress" if held < AGENTS else "pending"
    )
    return Task(
        id=f"port-{number}",
        subject=f"Port module {number} to the new storage interface",
        status=status,
        owner=f"worker-{held}" if 0 <= held < AGENTS else None,
        blocked_by=(f"port-{number - 120}",) if number >= 120 else (),
    )


@asynccontextmanager
async def large_run(folder: Path) -> AsyncIterator[RunStore]:
    members = [
        Member(name=f"worker-{n}", kind="teammate", state="working", task=f"port-{LANDED + n}") for n in range(AGENTS)
    ]

    async def fill(store: RunStore) -> None:
        await store.board.commit(lambda _: Change(tuple(map(task, range(TASKS)))))
        await store.roster.update(lambda _: Roster({member.name: member for member in members}))
        for n, member in enumerate(members):
            await store.events.append(events.TaskStarted(member.task or "", task(LANDED + n).subject, member.name))
            await store.events.append(events.ModelCalled(member.name, 9000 + 1700 * n, 200_000))
            await store.events.append(events.ToolStarted(member.name, "Edit", f"src/storage/module_{n}.py"))
            await store.events.append(events.MailSent(member.name, "lead", f"Module {n} needs the new cursor."))

    async with Home(folder).new_run("run", "Port every module", Options(), folder, fill, can_ask=False) as store:
        yield store


async def time_frames(store: RunStore) -> None:
    viewer = Viewer(store)
    for width, height in ((80, 24), (200, 50)):
        console, times = Console(file=io.StringIO(), width=width, height=height, force_terminal=True), []
        for _ in range(30):
            started = time.process_time()
            console.print(Frame(await viewer.look()))
            times.append(time.process_time() - started)
        print(f"A look and a whole frame at {width}x{height}: {statistics.median(times) * 1000:.0f} ms of CPU")


async def time_idling(store: RunStore, home: Path) -> None:
    """Linux only, for /proc."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (50, 200))
    environment = {"ORCHESTRATE_HOME": str(home), "HOME": str(home), "TERM": "xterm", "PATH": os.defpath}
    command = ["setsid", "--ctty", sys.executable, "-m", "orchestrate", "watch", store.id]
    process = await trio.lowlevel.open_process(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)

    def drain() -> None:
        with suppress(OSError):
            while os.read(ours, 65536):
                pass

    def cpu() -> float:
        return sum(map(int, Path(f"/proc/{process.pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    threading.Thread(target=drain, daemon=True).start()
    await trio.sleep(6)
    before = cpu()
    await trio.sleep(IDLE_SECONDS)
    print(f"`watch` at 200x50 while nothing happens: {(cpu() - before) / IDLE_SECONDS:.1%} of a core")
    process.terminate()
    assert await process.wait() == 143


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with large_run(Path(folder)) as store:
            await time_frames(store)
            await time_idling(store, Path(folder))


if __name__ == "__main__":
    trio.run(main)
