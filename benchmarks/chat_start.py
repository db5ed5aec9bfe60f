"""How soon `orchestrate chat` shows a typed key in its input box, and how soon a scripted model's answer follows."""

import os
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

from orchestrate.testing import ScriptedServer

ROUNDS = 7


def main() -> None:
    with ScriptedServer(lambda _: "Scripted.") as server, tempfile.TemporaryDirectory() as home:
        scratch = {"HOME": home, "ORCHESTRATE_MANAGED_DIR": home, "PATH": os.environ["PATH"], "TERM": "xterm"}
        rounds = [start_once(home, {**scratch, **server.environment}) for _ in range(ROUNDS)]
    for name in rounds[0]:
        times = [each[name] for each in rounds]
        print(f"{name}: median {statistics.median(times):.2f} s, from {min(times):.2f} to {max(times):.2f} s")
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def start_once(directory: str, environment: dict[str, str]) -> dict[str, float]:
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    began = time.monotonic()
    command = [sys.executable, "-m", "orchestrate", "chat"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, cwd=directory, env=environment, start_new_session=True, **streams) as process:
        try:
            wait_for(ours, b"Ask anything")
            os.write(ours, b"Z")
            wait_for(ours, b"Z")
            times = {"takes input": time.monotonic() - began}
            if Path("/proc/self/schedstat").exists():
                times["CPU time until then"] = cpu_seconds(process.pid)
            os.write(ours, b"\r")
            wait_for(ours, b"Scripted.")
            times["first answer"] = time.monotonic() - began
        finally:
            process.terminate()
    os.close(ours)
    os.close(theirs)
    return times


def wait_for(terminal: int, wanted: bytes) -> None:
    seen = b""
    while wanted not in seen:
        if not select.select([terminal], [], [], 60)[0]:
            raise SystemExit(f"{wanted!r} never showed. The chat wrote: {seen!r}")
        seen += os.read(terminal, 65536)


def cpu_seconds(pid: int) -> float:
    """Unlike the wall time, it hardly depends on what else the machine is doing."""
    return sum(int(each.read_text().split()[0]) for each in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


if __name__ == "__main__":
    main()
