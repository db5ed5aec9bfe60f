"""A real PostgreSQL in a temporary folder, on loopback. It ends with its starter, even one that is killed."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

import pytest
import trio

from orchestrate.store.postgres.database import Database
from tests.support.sizes import SKIPS_FSYNC

USER, PASSWORD = "swarm", "pass-7Hq2-word"
"""No superuser: it only owns its databases."""
MISSING = "PostgreSQL is not installed (apt-get install postgresql), so its store cannot be tested"

# Our end of its input closes when we end, however that comes about.
_JANITOR = """
trap '' INT TERM HUP
read -r _
"$1" stop -D "$2/data" -m immediate
rm -rf "$2"
"""


@cache
def binaries():
    """Debian keeps them off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (debian and debian[-1])
    return Path(initdb).resolve().parent if initdb else None


def require_postgres():
    if not binaries():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(MISSING)


def _free_port():
    """Below those that the kernel hands out, so that no client gets it while the server restarts."""
    while True:
        port = 15000 + secrets.randbelow(15000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def _parent_folder():
    """Not pytest's, which another user cannot enter, and whose path is too long for a socket."""
    has_memory = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 2**30
    return "/dev/shm" if SKIPS_FSYNC and has_memory else "/tmp"


class Postgres:
    """Started by `with`. `url` is that of a first, empty database."""

    def __init__(self, host="127.0.0.1", *, settings=None, launcher=()):
        """`launcher` goes before the server's command, as `ip netns exec NAME` does."""
        require_postgres()
        self.host, self._launcher = host, launcher
        self.port = _free_port()
        self.url = self.url_of("first")
        self._settings = {"fsync": "off" if SKIPS_FSYNC else "on", "shared_buffers": "32MB", **(settings or {})}
        self._numbers = count()
        self._server = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-", dir=_parent_folder()))
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
        self._janitor = self._spawn(
            ["sh", "-c", _JANITOR, "janitor", binaries() / "pg_ctl", self.folder], stdin=subprocess.PIPE
        )
        try:
            initdb = [binaries() / "initdb", "-D", "data", "-U", "admin", "-E", "UTF8", "--no-locale", "--no-sync"]
            assert self._spawn([*initdb, "-A", "trust", "--wal-segsize=1"]).wait() == 0, self.log()
            (self.folder / "data/pg_hba.conf").write_text("local all all trust\nhost all all all md5\n")
            self.start()
            # With md5 a connection costs a fraction of what it does with SCRAM.
            self.sql("SET password_encryption = md5", f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'")
            self.sql(f"CREATE DATABASE first OWNER {USER}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        self._janitor.communicate(b"\n")

    def start(self):
        settings = {"listen_addresses": self.host, "port": self.port, "unix_socket_directories": self.folder}
        flags = [f"--{name}={value}" for name, value in {**settings, **self._settings}.items()]
        self._server = self._spawn([binaries() / "postgres", "-D", "data", *flags], self._launcher)
        while not self._is_ready():
            assert self._server.poll() is None, self.log()
            time.sleep(0.01)

    def stop(self, *, crash=False):
        if self._server:
            self._server.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._server.wait()
            self._server = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def url_of(self, database):
        return f"postgresql://{USER}:{PASSWORD}@{self.host}:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"test_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} OWNER {USER} {options}")
        return self.url_of(name)

    def sql(self, *statements, url="/postgres"):
        """As the superuser, in the database of that URL. Gives the rows of the last statement."""
        import psycopg

        database = url.rpartition("/")[2]
        with psycopg.connect(host=str(self.folder), port=self.port, user="admin", dbname=database) as connection:
            connection.autocommit = True
            cursor = [connection.execute(statement) for statement in statements][-1]
            return cursor.fetchall() if cursor.rownumber is not None else []

    def log(self):
        return (self.folder / "log").read_text()

    def _is_ready(self):
        try:
            lines = (self.folder / "data/postmaster.pid").read_text().split("\n")
        except FileNotFoundError:
            return False
        return lines[0] == str(self._server.pid) and lines[7:8] in (["ready   "], ["standby "])

    def _spawn(self, command, launcher=(), stdin=subprocess.DEVNULL):
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            command = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups", *command]
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                [*launcher, *command],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"]},
                stdin=stdin,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


@pytest.fixture(scope="session")
def postgres():
    """Shared by the tests of one process, so none may stop it."""

    async def migrate():
        await Database.at(server.url).open()

    with Postgres() as server:
        trio.run(migrate)
        yield server


@pytest.fixture
def store_url(postgres):
    """A database of this test's own, with the schema in place."""
    url = postgres.new_database("TEMPLATE first")
    yield url
    postgres.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture(scope="session")
def shared_url(postgres):
    """Cheaper, for tests that keep to namespaces of their own."""
    return postgres.new_database("TEMPLATE first")
