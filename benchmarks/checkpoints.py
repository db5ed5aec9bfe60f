"""What copying the working directory adds to a command, in a folder of 100,000 files of 2 KB."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trio

from orchestrate.tools.checkpoints.journal import Journal
from orchestrate.tools.checkpoints.recorder import Recorder

FOLDERS, FILES_IN_EACH, FILE_BYTES = 5_000, 20, 2048


async def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root, home = Path(scratch).resolve() / "project", Path(scratch).resolve() / "home"
        await trio.to_thread.run_sync(fill, root)
        await trio.sleep(2)  # Newer files are read again at each look.
        first, second = (Recorder(Journal(home / "runs" / run), run, root, home) for run in ("first", "second"))
        await measure("the first command", first, root / "0/0/0.py")
        await measure("a later command", first, root / "0/0/1.py")
        await measure("the first command of a second job", second, root / "0/0/2.py")
        print(f"the copy: {sum(file.stat().st_size for file in home.glob('mirrors/*/*')) / 2**20:.0f} MB")
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores, Python {sys.version.split()[0]}")


def fill(root: Path) -> None:
    for number in range(FOLDERS):
        folder = root / str(number // 100) / str(number % 100)
        folder.mkdir(parents=True)
        for name in range(FILES_IN_EACH):
            (folder / f"{name}.py").write_bytes(os.urandom(FILE_BYTES))
    (root / ".gitignore").write_text("build/\ndist/\n*.pyc\n.env\n")
    subprocess.run(["git", "init", "-q", root], check=True)


async def measure(name: str, recorder: Recorder, doomed: Path) -> None:
    began, cpu = time.monotonic(), time.process_time()
    await recorder.prepare([doomed])
    watch = await recorder.watch()
    ready = time.monotonic()
    await trio.Path(doomed).unlink()
    await recorder.finish(watch)
    after, cpu = time.monotonic() - ready, time.process_time() - cpu
    print(f"{name}: {ready - began:.2f} s before it and {after:.2f} s after it, with {cpu:.2f} s of CPU")


if __name__ == "__main__":
    trio.run(main)
