"""The user's proxies and certificates. Every name ends in .example, and only a proxy on loopback is asked for it."""

import json
from pathlib import Path

import pytest
import trio

from orchestrate.network.proxies import parse_proxy, proxy_for
from orchestrate.network.transport import tls_context
from orchestrate.testing import in_order
from tests.support.scripts import call
from tests.support.socks import socks_proxy

NO_PROXY = "localhost,::1,fd00::/8, 10.0.0.0/8 .corp.example,*.wild.example,port.example:8443,[fe80::1]:81,oops/::,"


@pytest.mark.parametrize(
    ("host", "port", "is_direct"),
    [
        *[(host, 443, True) for host in ("fd00::5", "10.2.3.4", "corp.example", "A.Corp.Example.", "a.wild.example")],
        *[(host, 443, False) for host in ("fe00::5", "11.2.3.4", "xcorp.example", "port.example", "fe80::1")],
        ("port.example", 8443, True),
        ("fe80::1", 81, True),
        ("127.0.0.2", 80, True),
    ],
)
def test_no_proxy(host, port, is_direct):
    assert proxy_for("https", host, port, {"ALL_PROXY": "p", "NO_PROXY": NO_PROXY}) == (None if is_direct else "p")


def test_which_variable_counts_and_how_it_is_read():
    assert proxy_for("https", "a.example", None, {"ALL_PROXY": "a", "HTTPS_PROXY": "b", "https_proxy": "c"}) == "c"
    assert proxy_for("http", "a.example", None, {"ALL_PROXY": "a", "HTTPS_PROXY": "b", "http_proxy": ""}) == "a"
    assert proxy_for("http", "a.example", None, {"ALL_PROXY": "a", "no_proxy": "*"}) is None
    assert parse_proxy("socks://p.example/").geturl() == "socks5://p.example:1080/"
    assert parse_proxy("p.example:3128").geturl() == "http://p.example:3128"


@pytest.mark.parametrize("scheme", ["socks5", pytest.param("socks", marks=pytest.mark.slow)])
def test_the_model_a_fetch_a_hook_and_an_mcp_server_are_reached_through_socks(user, monkeypatch, scheme):
    hook = {"hooks": [{"type": "http", "url": "http://hook.example/"}]}
    settings = {"sandbox": {"enabled": False}, "hooks": {"Stop": [hook]}}
    (Path.home() / ".claude/settings.json").write_text(json.dumps(settings))
    servers = Path.home() / "mcp.json"
    servers.write_text(json.dumps({"mcpServers": {"far": {"type": "http", "url": "http://mcp.example/"}}}))
    monkeypatch.setattr("trio.socket.getaddrinfo", _only_loopback(trio.socket.getaddrinfo))
    with socks_proxy(int(user.server.url.rpartition(":")[2])) as socks:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://{socks.address}")
        monkeypatch.setenv("NO_PROXY", "localhost,::1,fd00::/8")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://model.example")
        fetch = call("WebFetch", url="http://page.example/", prompt="What is it?")
        ran = user.execute(in_order(fetch, "Done."), "--mcp-config", servers)

    assert ran.json["result"] == "Done."
    assert {host for host, _ in socks.asked} == {"model.example", "page.example", "hook.example", "mcp.example"}


def _only_loopback(look_up):
    async def getaddrinfo(host, *arguments, **more):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            raise OSError("no such name")
        return await look_up(host, *arguments, **more)

    return getaddrinfo


def test_a_proxy_or_certificate_file_that_cannot_be_used_is_named(user, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://model.example")
    monkeypatch.setenv("ALL_PROXY", "socks4://me:secret@127.0.0.1:9")
    ran = user("exec", "Go")
    assert (ran.code != 0, "ALL_PROXY" in ran.err, "secret" in ran.err) == (True, True, False)

    monkeypatch.setenv("SSL_CERT_FILE", "/no/such.pem")
    tls_context.cache_clear()
    assert "SSL_CERT_FILE names /no/such.pem" in user("exec", "Go").err
