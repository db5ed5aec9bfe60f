"""`make pictures`: runs the demo, and photographs its live view in mid-run and its report."""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import trio
from rich.console import Console
from rich.terminal_theme import MONOKAI

from orchestrate.cli.watch.layout import Frame
from orchestrate.cli.watch.scene import Viewer
from orchestrate.runs.home import Home
from tests.support.browser import chromium

DOCS = Path(__file__).parent.resolve()
ORCHESTRATE = (sys.executable, "-m", "orchestrate")
TERMINAL = (
    '<meta charset="utf-8"><body style="margin:16px;background:{background};color:{foreground}">'
    "<pre style=\"font:14px/18px 'DejaVu Sans Mono',Menlo,monospace\">{code}</pre>"
)


async def frame_in_mid_run(home: Home) -> str:
    """Taken while one task is in the merge queue and an agent works on another."""
    with trio.fail_after(120):
        while not (records := await home.records()):  # noqa: ASYNC110 (another process makes it)
            await trio.sleep(0.1)
        viewer = Viewer(await home.open(records[0].id))
        while (scene := await viewer.look()).is_running:
            counts = scene.board.counts
            if counts["completed"] >= 2 and counts["landing"] and counts["in_progress"]:
                console = Console(file=io.StringIO(), record=True, width=120, height=24, force_terminal=True)
                console.print(Frame(scene, label="scripted model"))
                return console.export_html(theme=MONOKAI, code_format=TERMINAL, inline_styles=True)
            await trio.sleep(0.02)
    sys.exit("The demo ended before the moment came. Try again.")


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch).resolve()
    environment = {"PATH": os.environ["PATH"], "HOME": scratch, "TMPDIR": scratch, "ORCHESTRATE_MANAGED_DIR": scratch}
    home = Home.locate(environment)
    with subprocess.Popen([*ORCHESTRATE, "demo"], env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL):
        (folder / "watch.html").write_text(trio.run(frame_in_mid_run, home), "utf-8")
    report = [*ORCHESTRATE, "report", trio.run(home.records)[0].id, "--out", folder / "report.html"]
    subprocess.run(report, env=environment, check=True)
    for name, size in {"watch": "1050,470", "report": "1200,1060"}.items():
        chromium(folder / f"{name}.html", f"--window-size={size}", f"--screenshot={DOCS / name}.png")
