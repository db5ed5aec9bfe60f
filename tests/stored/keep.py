"""Stores a stopped swarm as this release writes it: python -m tests.stored.keep

Run it once for each new format version. The archives of earlier versions stay as they are, for good.
"""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

from orchestrate.runtime.run_record import FORMAT_VERSION
from orchestrate.testing import Reply, ScriptedServer
from tests.support.repos import make_repo
from tests.support.scripts import PATIENCE, Signal, create, send, spawn, team, write

ROOT = Path("/tmp/orchestrate-stored-run")  # The test puts its own folder in place of this one.


def main():
    shutil.rmtree(ROOT, ignore_errors=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(ROOT / "home"), "GIT_CONFIG_NOSYSTEM": "1"}
    os.environ.clear()
    os.environ.update(environment, GIT_TEMPLATE_DIR="", ORCHESTRATE_MANAGED_DIR=str(ROOT))
    repo, stalled = make_repo(ROOT / "project"), Signal()
    plan = [create("done"), create("half", blockedBy=["done"]), create("later", blockedBy=["half"])]
    script = team(
        lead=[spawn("scout", subagent_type="Explore"), plan, "Planned."],
        scout=["Nothing much."],
        half=[[write("half.txt", "half\n"), send("scout", "Hello")], stalled.fire(Reply("…", interruption="stall"))],
    )
    with ScriptedServer(script) as server:
        command, options = [sys.executable, "-m", "orchestrate"], {"cwd": repo, "env": os.environ | server.environment}
        flags = ["-j", "1", "--budget", "5", "--verify", "true", "--allow", "Bash", "--deny", "Grep"]
        with subprocess.Popen([*command, "run", "Goal", *flags], **options) as run:
            assert stalled.wait(PATIENCE)
            run.send_signal(signal.SIGTERM)
        subprocess.run([*command, "send", "lead", "Unread words"], check=True, **options)
        status = subprocess.run([*command, "status", "--json"], check=True, capture_output=True, **options).stdout
    (ROOT / "status.json").write_text(json.dumps(json.loads(status), indent=2))

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:xz") as tar:
        tar.add(ROOT, ".", filter=_anonymous)
    Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz").write_bytes(archive.getvalue())
    shutil.rmtree(ROOT)


def _anonymous(member):
    is_transient = member.isfifo() or member.name.endswith("/.sync/processes")
    return None if is_transient else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    main()
