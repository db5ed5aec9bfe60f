"""One process of an outside agent, with a client at the other end of its stdin and stdout."""

import os
import shlex
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import trio
from trio.lowlevel import FdStream

from orchestrate.acp.client import Client
from orchestrate.acp.rpc import ConnectionLostError
from orchestrate.concurrency import in_background
from orchestrate.errors import OrchestrateError
from orchestrate.processes.shell import Finished, excerpt
from orchestrate.store.files import StoreError
from orchestrate.text import one_line

_LEAVING_SECONDS = 2.0


class AgentProcess:
    """A watchdog has the command's stdin taken, so we talk through named pipes."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.exit_code: int | None = None
        self.how_it_ended = ""
        self._must_leave = trio.Event()
        self._has_ended = trio.Event()

    async def run(
        self,
        command: str,
        scratch: Path,
        run_script: Callable[[str], Awaitable[Finished]],
        task_status: trio.TaskStatus[None],
    ) -> None:
        """When this returns, every process that the agent started has ended."""
        with ExitStack() as stack:
            stack.callback(self._has_ended.set)
            folder = Path(stack.enter_context(TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)))
            stdin, stdout = folder / "stdin", folder / "stdout"
            for pipe in (stdin, stdout):
                os.mkfifo(pipe, 0o600)
            outgoing = FdStream(os.open(stdin, os.O_RDWR))
            incoming = FdStream(os.open(stdout, os.O_RDONLY | os.O_NONBLOCK))
            still_open = FdStream(os.open(stdout, os.O_WRONLY))  # Or the output would end before it had begun.
            for stream in (outgoing, incoming, still_open):
                stack.callback(stream.close)
            redirection = f"exec <{shlex.quote(str(stdin))} >{shlex.quote(str(stdout))}"
            script = f"{redirection}\n{command} {shlex.join(self.client.arguments(folder))}"
            life = trio.CancelScope()

            async def dismiss() -> None:
                await self._must_leave.wait()
                await trio.sleep(0.05)  # For a cancellation to be sent.
                outgoing.close()
                life.relative_deadline = _LEAVING_SECONDS

            async with in_background(dismiss) as nursery:
                await nursery.start(partial(self._serve, incoming, outgoing))
                task_status.started()
                with life:
                    await self._run_to_end(run_script, script)
                still_open.close()
                with trio.move_on_after(_LEAVING_SECONDS):  # For what it wrote last to be read.
                    await self._must_leave.wait()

    async def end(self) -> None:
        """It gets a moment to save its conversation."""
        self._must_leave.set()
        with trio.CancelScope(shield=True):
            await self._has_ended.wait()

    async def _serve(self, incoming: FdStream, outgoing: FdStream, task_status: trio.TaskStatus[None]) -> None:
        try:
            await self.client.serve(incoming, outgoing, task_status)
        except ConnectionLostError as error:
            self.how_it_ended = str(error)
        self._must_leave.set()

    async def _run_to_end(self, run_script: Callable[[str], Awaitable[Finished]], script: str) -> None:
        try:
            finished = await run_script(script)
        except StoreError:
            raise
        except OrchestrateError as error:
            self.how_it_ended = str(error)
        else:
            last_words = one_line(" ".join(excerpt(finished.output, 4000).strip().splitlines()[-5:]), 600)
            self.exit_code = finished.exit_code
            self.how_it_ended = self.how_it_ended or f"It exited with {finished.exit_code}. {last_words}".strip()
