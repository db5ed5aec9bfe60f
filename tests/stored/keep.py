"""Stores a stopped swarm as this release writes it: python -m tests.stored.keep files|database

Run it once for each new version of the format or of the schema. What earlier versions stored stays as it is, for good.
"""

import hashlib
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

from orchestrate.runs.record import FORMAT_VERSION
from orchestrate.store.postgres.schema import migrations, statements_of
from orchestrate.testing import Reply, ScriptedServer
from tests.support.postgres import Postgres, binaries
from tests.support.repos import git, make_repo
from tests.support.scripts import PATIENCE, Signal, create, send, spawn, team, write

ROOT = Path("/tmp/orchestrate-stored-run")  # The test puts its own folder in place of this one.
REMOTE = ROOT / "remote.git"
HERE = Path(__file__).parent
COMMAND = [sys.executable, "-m", "orchestrate"]


def main(kind):
    keep = {"files": keep_files, "database": keep_database}[kind]
    shutil.rmtree(ROOT, ignore_errors=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(ROOT / "home"), "GIT_CONFIG_NOSYSTEM": "1"}
    os.environ.clear()
    os.environ.update(environment, GIT_TEMPLATE_DIR="", ORCHESTRATE_MANAGED_DIR=str(ROOT))
    keep(make_repo(ROOT / "project"))
    shutil.rmtree(ROOT)


def keep_files(repo):
    with ScriptedServer(team()) as server:
        (ROOT / "status.json").write_text(_stop_half_way(repo, server))
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:xz") as tar:
        tar.add(ROOT, ".", filter=_anonymous)
    (HERE / f"format-{FORMAT_VERSION}.tar.xz").write_bytes(archive.getvalue())


def keep_database(repo):
    """Only the database and the remote, since they are all that another machine has to go on."""
    git(repo, "clone", "-q", "--bare", repo, REMOTE)
    with Postgres() as postgres, ScriptedServer(team()) as server:
        os.environ["ORCHESTRATE_STORE"] = postgres.url
        lend = [*COMMAND, "worker", "--name", "earlier", "--sandbox", "off"]
        with subprocess.Popen(lend, cwd=ROOT, env=os.environ | server.environment) as worker:
            try:
                status = _stop_half_way(repo, server, "--backend", "remote", "--remote", REMOTE, "--sandbox", "off")
            finally:
                worker.send_signal(signal.SIGTERM)
        dump = [binaries() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", postgres.url]
        legibly = os.environ | {"PGOPTIONS": "-c bytea_output=escape"}
        lines = subprocess.run(dump, check=True, capture_output=True, text=True, env=legibly).stdout.splitlines(True)
    statements = "".join(line for line in lines if not line.startswith("\\"))  # Those are for psql.
    (folder := HERE / f"schema-{(version := max(migrations()))}").mkdir(exist_ok=True)
    (folder / "database.sql").write_text(statements.replace(f'"host":"{socket.gethostname()}"', '"host":"earlier"'))
    (folder / "status.json").write_text(status + "\n")
    (folder / "migration.sha256").write_text(digest_of_migration(version) + "\n")
    git(REMOTE, "bundle", "create", "-q", folder.resolve() / "remote.bundle", "--all")


def digest_of_migration(version):
    return hashlib.sha256(statements_of(version).encode()).hexdigest()


def _stop_half_way(repo, server, *more_flags):
    """Gives the status of a run with a landed task, one under way, a blocked one and unread mail."""
    stalled, plan = Signal(), [create("done"), create("half", blockedBy=["done"]), create("later", blockedBy=["half"])]
    server.script = team(
        lead=[spawn("scout", subagent_type="Explore"), plan, "Planned."],
        scout=["Nothing much."],
        half=[[write("half.txt", "half\n"), send("scout", "Hello")], stalled.fire(Reply("…", interruption="stall"))],
    )
    options = {"cwd": repo, "env": os.environ | server.environment}
    flags = ["-j", "1", "--budget", "5", "--verify", "true", "--allow", "Bash", "--deny", "Grep", *more_flags]
    with subprocess.Popen([*COMMAND, "run", "Goal", *flags], **options) as run:
        has_stalled = stalled.wait(PATIENCE)
        run.send_signal(signal.SIGTERM)
    assert has_stalled
    subprocess.run([*COMMAND, "send", "lead", "Unread words"], check=True, **options)
    status = subprocess.run([*COMMAND, "status", "--json"], check=True, capture_output=True, **options).stdout
    return json.dumps(json.loads(status), indent=2)


def _anonymous(member):
    is_transient = member.isfifo() or member.name.endswith("/.sync/processes")
    return None if is_transient else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
