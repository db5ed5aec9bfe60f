"""What a watchdog costs, and what 2 GB of output does to memory and disk. For Linux. The model is scripted."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import trio

from orchestrate.processes.guard import guarding
from orchestrate.processes.shell import run_shell
from orchestrate.testing import ScriptedServer, ToolCall

CALLS = 100
# The shell's parent is its watchdog, whose parent is the run.
PEAK = "grep -h VmHWM /proc/$(ps -o ppid= -p $PPID | xargs)/status /proc/$PPID/status"
FLOOD = "yes | head -c 2000000000"


def processor_seconds() -> float:
    return sum(os.times()[:4])


async def cost_per_command(folder: Path) -> None:
    began = processor_seconds()
    for _ in range(CALLS):
        await trio.run_process(["bash", "-c", "true"], stdin=subprocess.DEVNULL)
    bare = processor_seconds() - began
    async with guarding(folder / "records"):
        began = processor_seconds()
        for _ in range(CALLS):
            await run_shell("true", cwd=folder, environment=os.environ, output=folder / "output", seconds=60)
        guarded = processor_seconds() - began
    print(f"Processor time per command: {bare / CALLS * 1000:.0f} ms bare, {guarded / CALLS * 1000:.0f} ms guarded")


def flood(folder: Path, kind: str) -> None:
    """The peak is read before the flood, and again once the model has been told of it."""
    peaks, project = folder / "peaks", folder / "project"
    measured = f"{PEAK} >> {peaks}; {FLOOD}; {PEAK} >> {peaks}"
    calls = [
        ToolCall("Bash", {"command": measured, "timeout": 600_000, "run_in_background": kind == "background"}),
        *(["Waiting."] if kind == "background" else []),
        ToolCall("Bash", {"command": f"{PEAK} >> {peaks}"}),
        ToolCall("Write", {"file_path": "done.txt", "content": "x"}),
    ]
    flags = ["--allow", "Bash"]
    if kind == "verify":  # It floods on the base, before the first model call.
        flags += ["--verify", f"test -e done.txt || {{ {measured}; }}"]
        calls.pop(0)
    (folder / "plan.json").write_text('[{"subject": "Flood"}]')
    with ScriptedServer(lambda request: calls[request.turn] if request.turn < len(calls) else "Done.") as server:
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **server.environment}
        git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.com"]
        subprocess.run([*git, "init", "-q", project], env=environment, check=True)
        subprocess.run([*git, "commit", "-qm", "Start", "--allow-empty"], cwd=project, env=environment, check=True)
        command = [sys.executable, "-m", "orchestrate", "run", "--plan", folder / "plan.json", *flags]
        subprocess.run(command, cwd=project, env=environment, check=True, capture_output=True)
    before, _, _, watchdog, after, _ = (int(each) / 1000 for each in re.findall(r"\d+", peaks.read_text()))
    disk = max(file.stat().st_size for file in folder.glob(".orchestrate/runs/*/outputs/*/*")) / 1e6
    print(f"2 GB, {kind}: the run grew {after - before:.1f} MB, watchdog's peak {watchdog:.0f} MB, file {disk:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(cost_per_command, Path(scratch))
    for kind in ("foreground", "background", "verify"):
        with tempfile.TemporaryDirectory() as scratch:
            flood(Path(scratch), kind)
