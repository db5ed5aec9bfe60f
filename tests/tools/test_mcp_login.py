"""`mcp login` and `logout`, against a real authorisation server on loopback. Only the browser is played."""

import json
import socket
import subprocess
import sys
import webbrowser
from pathlib import Path

import httpx2
import pytest

from tests.support.repos import write_files
from tests.support.sandbox import needs_sandbox
from tests.support.scripts import bash, call, read, steps
from tests.support.user import finish

pytestmark = pytest.mark.slow
COUNT = call("mcp__tracker__count")


def visit(url):
    return httpx2.get(url, follow_redirects=True, trust_env=False, timeout=120)


@pytest.fixture(scope="module")
def origin():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        program, port = Path(__file__).parents[1] / "support/mcp_oauth_server.py", listener.getsockname()[1]
        process = subprocess.Popen(
            [sys.executable, "-P", program, str(listener.fileno())], pass_fds=[listener.fileno()]
        )
    yield f"http://127.0.0.1:{port}"
    process.kill()
    process.wait()


@pytest.fixture
def tracker(user, origin, monkeypatch):
    monkeypatch.setenv("MCP_TIMEOUT", "120000")
    monkeypatch.setattr(webbrowser, "open", visit)
    configure(f"{origin}/mcp")
    visit(f"{origin}/test/forget")
    return lambda action="look": visit(f"{origin}/test/{action}").json()


def configure(url, **more):
    servers = {"tracker": {"type": "http", "url": url, **more}}
    write_files(Path.home(), {".claude.json": json.dumps({"mcpServers": servers})})


def state(user):
    (server,) = user("mcp", "list", "--json").json
    return server["error"] or server["status"]


def test_a_login_is_asked_for_used_refreshed_and_ended(user, tracker):
    assert "orchestrate mcp login tracker" in user("exec", "Go", script=steps(), code=0).err
    assert "logged in" in user("mcp", "login", "tracker", code=0).out

    def script(request):
        if len(request.body["messages"]) == 3:
            tracker("expire")
        if len(request.body["messages"]) == 5:
            tracker("forget")
        return steps(COUNT, COUNT, COUNT)(request)

    ran = user.execute(script)

    first, refreshed, refused = (request.results[0].text for request in user.server.requests[-3:])
    assert (first, refreshed) == ("3 open issues", "3 open issues")
    assert "orchestrate mcp login tracker" in refused
    assert "orchestrate mcp login tracker" in " ".join(ran.err.split())

    user("mcp", "login", "tracker", code=0)
    assert state(user) == "connected"
    (store,) = (path for path in user.home.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes())
    assert (store.stat().st_mode & 0o777, store.parent.stat().st_mode & 0o777) == (0o600, 0o700)

    assert user("mcp", "logout", "tracker", code=0).out.strip() == "You are logged out of tracker."
    assert (tracker()["live"], b"s3cret" in store.read_bytes()) == (0, False)
    assert "orchestrate mcp login tracker" in state(user)
    assert "not logged in" in user("mcp", "logout", "tracker", code=0).out


def test_logging_in_and_refreshing_follow_the_proxy_variables_as_other_clients_do(user, tracker, monkeypatch):
    monkeypatch.setenv("all_proxy", "socks://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "localhost,::1,fd00::/8")
    user("mcp", "login", "tracker", code=0)
    tracker("expire")
    assert state(user) == "connected"


def test_processes_share_one_refresh_and_another_address_gets_no_token(user, tracker, origin):
    user("mcp", "login", "tracker", code=0)
    before = len(tracker("expire")["issued"])

    processes = [user.spawn("mcp", "list") for _ in range(2)]

    assert [finish(each).code for each in processes] == [0, 0]
    assert len(tracker()["issued"]) == before + 1
    configure(f"{origin}/mcp?other")
    assert "refused access (401)" in state(user)


def test_agents_cannot_read_the_tokens_in_any_mode(user, tracker):
    needs_sandbox()
    (Path.home() / ".claude/settings.json").unlink()
    user("mcp", "login", "tracker", code=0)
    store = user.home / "mcp-logins/oauth.sqlite3"
    search = call("Grep", pattern="s3cret-", path=str(store.parent))

    user.execute(steps([read(str(store)), bash(f"cat {store}"), bash(f"grep -ra s3cret- {user.home}"), search, COUNT]))

    *attempts, used = user.server.requests[-1].results
    assert ("may hold keys or tokens" in attempts[0].text, attempts[1].is_error) == (True, True)
    assert not any("access_token" in each.text for each in attempts)
    assert "oauth.sqlite3" not in attempts[-1].text
    assert used.text == "3 open issues"
    unconfined = user("permissions", "explain", f"Bash(cat {store})", "--sandbox", "off", "--allow", "Bash", "--json")
    assert unconfined.json["decision"] == "deny"


def test_a_client_that_was_registered_beforehand(user, tracker, origin):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    configure(f"{origin}/mcp", oauth={"clientId": f"port-{port}", "callbackPort": port, "scopes": "read write"})

    user("mcp", "login", "tracker", code=0)

    assert tracker("expire")["issued"][-1] == ["read", "write"]
    assert state(user) == "connected"


def test_a_login_that_cannot_be_made_says_why(user, tracker, origin):
    theirs = {"theirs": {"type": "http", "url": f"{origin}/mcp"}}
    write_files(user.repo, {".mcp.json": json.dumps({"mcpServers": theirs})})
    program = json.dumps({"mcpServers": {"local": {"command": "true"}}})

    assert "Did you mean 'tracker'" in user("mcp", "login", "traker", code=2).err
    assert "orchestrate trust" in user("mcp", "login", "theirs", code=2).err
    assert "is a program" in user("mcp", "login", "local", "--mcp-config", program, code=2).err
    tracker("decline")
    assert "did not log you in" in user("mcp", "login", "tracker", code=1).err
    write_files(user.home, {"mcp-logins/oauth.sqlite3": "damaged" * 100})
    assert "cannot be read" in user("mcp", "login", "tracker", code=1).err
    configure(f"{origin}/mcp", headers={"authorization": "Bearer x"})
    assert "Remove them" in user("mcp", "login", "tracker", code=1).err
