"""The resident memory of one `exec` over 1,000 turns in a 32,000-token window, with a scripted model."""

import os
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

from orchestrate.testing import Reply, Request, ScriptedServer, ToolCall

TURNS = 1000
WINDOW = 32_000
FILES = 20
TASK = "Count the spoons."


def main() -> None:
    turns, summaries = count(1), count()

    def script(request: Request) -> Reply:
        server.requests.clear()
        assert TASK in request.prompt
        if request.wants_summary:
            next(summaries)
            return Reply("Scripted notes. " * 130)
        turn = next(turns)
        if turn in (1, 100, 500, TURNS, TURNS + 1):
            kilobytes = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)]))
            print(f"turn {turn}{', after --resume' if turn > TURNS else ''}: {kilobytes / 1024:.1f} MB")
        read = ToolCall("Read", {"file_path": f"{turn % FILES}.txt"})
        return Reply("blah " * 200, read) if turn < TURNS else Reply("Done.")

    with tempfile.TemporaryDirectory() as scratch, ScriptedServer(script, context_window=WINDOW) as server:
        project = Path(scratch, "project")
        project.mkdir()
        for number in range(FILES):
            (project / f"{number}.txt").write_text(f"A line of file {number}, and so on.\n" * 100)
        environment = {"PATH": os.environ["PATH"], "HOME": scratch, "ORCHESTRATE_BUDGET": "none", **server.environment}
        for arguments in (f"--context-window={WINDOW}", f"--max-turns={TURNS}"), ("--resume",):
            command = [sys.executable, "-m", "orchestrate", "exec", TASK, *arguments]
            with subprocess.Popen(
                command, cwd=project, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            ) as process:
                _, progress = process.communicate()
            assert process.returncode == 0, progress[-2000:]
        size = sum(file.stat().st_size for file in Path(scratch).glob(".orchestrate/runs/*/transcripts/*.jsonl"))
    print(
        f"{next(summaries)} summaries, {len(server.rejections)} refused requests, {size / 2**20:.1f} MB of transcript"
    )


if __name__ == "__main__":
    main()
