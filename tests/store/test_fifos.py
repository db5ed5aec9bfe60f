"""Named pipes under an event loop that never reports them readable, as macOS's sometimes does not."""

import math
import os

import pytest
import trio

from orchestrate.control.doctor import Doctor
from orchestrate.store import fifos


@pytest.fixture
def deaf(monkeypatch):
    real = trio.lowlevel.wait_readable

    async def wait_readable(file):
        descriptor = file if isinstance(file, int) else file.fileno()
        if os.readlink(f"/proc/self/fd/{descriptor}").startswith("/"):  # noqa: PTH115 (a pipe with a name)
            await trio.sleep_forever()
        await real(file)

    monkeypatch.setattr(trio.lowlevel, "wait_readable", wait_readable)
    monkeypatch.setattr(fifos, "RETRY_SECONDS", 0.01)


async def test_a_long_write_and_the_end_of_a_pipe_arrive(deaf, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    received = b""
    async with trio.lowlevel.FdStream(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as stream:
        with path.open("wb") as writer:
            process = await trio.lowlevel.open_process(["head", "-c", "200000", "/dev/zero"], stdout=writer)
        while chunk := await fifos.receive(stream):
            received += chunk
    assert (len(received), await process.wait()) == (200_000, 0)


async def test_doctor_tries_the_doorbell(deaf, repo, monkeypatch):
    async def status():
        findings = await Doctor(repo, os.environ, {}).examine()
        return next(finding.status for finding in findings if finding.name == "doorbell")

    assert await status() == "ok"
    monkeypatch.setattr(fifos, "RETRY_SECONDS", math.inf)
    monkeypatch.setattr("orchestrate.control.doctor.FALLBACK_SECONDS", 0.1)
    assert await status() == "warning"
