"""A real Gitea on loopback. Ann owns the repositories, Bob may write to them, and Eve is a stranger."""

import os
import re
import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx2

from tests.support.user import eventually

_SETTINGS = """
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[api]
MAX_RESPONSE_ITEMS = 2
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""


class Gitea:
    """Its pages hold two items, so that every list needs paging."""

    def __init__(self, url, tokens):
        self.url, self.tokens = url, tokens

    def __call__(self, who, method, path, **body):
        headers = {"Authorization": f"token {self.tokens[who]}"}
        response = httpx2.request(method, f"{self.url}/api/v1{path}", headers=headers, json=body or None, timeout=60)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def login_url(self, who, name):
        return f"{self.url.replace('://', f'://{who}:{self.tokens[who]}@')}/{name}.git"


@contextmanager
def running_gitea(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "app.ini").write_text(_SETTINGS.format(port=port))
    command = ["gitea", "-w", folder, "-c", folder / "app.ini"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}

    def run(*arguments):
        return subprocess.run(
            [*command, *arguments], env=environment, check=True, capture_output=True, text=True
        ).stdout

    def add_user(name):
        login = ("--username", name, "--password", "scratch-password", "--email", f"{name}@example.invalid")
        said = run("admin", "user", "create", *login, "--must-change-password=false", "--access-token")
        return re.search(r"\b[0-9a-f]{40}\b", said)[0]

    def is_up():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{gitea.url}/api/healthz").is_success

    run("migrate")
    gitea = Gitea(f"http://127.0.0.1:{port}", {name: add_user(name) for name in ("ann", "bob", "eve")})
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([*command, "web"], env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            eventually(is_up)
            yield gitea
        finally:
            server.kill()
