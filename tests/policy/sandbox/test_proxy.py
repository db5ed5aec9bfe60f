"""The allow-list as a pure function, and the proxy against servers of our own."""

import socket
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

from orchestrate.concurrency import in_background
from orchestrate.policy.domains import AllowList, Endpoint, as_address
from orchestrate.policy.sandbox.proxy import Proxy
from tests.support.sandbox import outside_server
from tests.support.socks import socks_proxy


@pytest.mark.parametrize(
    ("target", "passes"),
    [
        ("a.example:443", True),
        ("A.Example.:80", True),
        ("sub.a.example:443", False),
        ("xa.example:443", False),
        ("b.example:443", False),
        ("x.y.b.example:443", True),
        ("bad.b.example:443", False),
        ("BAD.b.example.:443", False),
        ("c.example:8443", True),
        ("c.example:443", False),
    ],
)
def test_names(target, passes):
    allow_list = AllowList(["a.example", "*.b.example", "c.example:8443"], ["bad.b.example"])
    assert (allow_list.refuse_name(Endpoint.parse(target)) is None) == passes


@pytest.mark.parametrize(
    ("address", "listed", "passes"),
    [
        ("93.184.216.34", "*", True),
        *[
            (address, "*", False)
            for address in (
                *("127.0.0.1", "0.0.0.0", "10.1.2.3", "192.168.0.1", "169.254.1.1", "100.64.0.1", "224.0.0.1"),
                *("::1", "::", "fe80::1", "fd00::1", "::ffff:10.1.2.3", "64:ff9b::a01:203", "2002:a01:203::1"),
            )
        ],
        ("10.1.2.3", "10.1.2.3", True),
        ("10.1.2.3", "10.1.2.3:22", False),
        ("10.1.2.3", "localhost", False),
        ("::1", "localhost", True),
    ],
)
def test_addresses_behind_a_listed_name(address, listed, passes):
    refusal = AllowList(["a.example", listed], []).refuse_address(Endpoint("a.example", 443), as_address(address))
    assert (refusal is None) == passes


class Names(trio.abc.HostnameResolver):
    """Only local.example has an address, and no look-up leaves the process."""

    def __init__(self):
        self.asked = []

    async def getaddrinfo(self, host, port, *_, **__):
        self.asked.append(host.decode())
        if host != b"local.example":
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    async def getnameinfo(self, *_):
        raise NotImplementedError


@asynccontextmanager
async def proxy(allowed, environment=None):
    names = Names()
    trio.socket.set_custom_hostname_resolver(names)
    served, listener = Proxy(AllowList(allowed, []), environment or {}), socket.create_server(("127.0.0.1", 0))

    async def ask(request):
        async with await trio.open_tcp_stream(*listener.getsockname()) as stream:
            await stream.send_all(request.replace("\n", "\r\n").encode())
            await stream.send_eof()
            return b"".join([data async for data in stream]).decode()

    async with in_background(lambda: served.serve(listener)):
        yield ask, names.asked


async def test_a_request_goes_to_the_host_that_was_judged():
    with outside_server() as (port, seen):
        async with proxy(["local.example", "127.0.0.1"]) as (ask, _):
            head = f"POST http://local.example:{port}/a?b HTTP/1.1\nHost: other\nProxy-Authorization: x\n"
            assert (await ask(f"{head}Content-Length: 2\n\nhi")).endswith("outside")
            assert (await ask(f"CONNECT local.example:{port} HTTP/1.1\n\nGET /in HTTP/1.0\n\n")).endswith("outside")
    headers = {"Host": f"local.example:{port}", "Connection": "close", "Content-Length": "2"}
    assert seen == [("POST /a?b HTTP/1.1", headers, b"hi"), ("GET /in HTTP/1.0", {}, b"")]


async def test_refusals_say_why_and_an_unlisted_name_is_not_even_looked_up():
    with outside_server() as (port, seen):
        async with proxy(["local.example", "gone.example"]) as (ask, asked):
            for line, answer in {
                "CONNECT other.example:443": 'add "other.example" to sandbox.network.allowedDomains',
                f"GET http://local.example:{port}/": "127.0.0.1, which is not a public address",
                "GET http://gone.example/": "has no address",
                "GET http://local.example@other.example/": "400",
                "GET /relative": "400",
                "CONNECT [:99999": "400",
                "GET http://local.example/ x": "400",
            }.items():
                assert answer in await ask(f"{line} HTTP/1.1\n\n")
    assert (seen, asked) == ([], ["local.example", "gone.example"])


async def test_the_users_socks_proxy_is_asked_for_the_host_that_was_judged():
    with outside_server() as (port, seen), socks_proxy(port, login=b"me:p@ss") as socks:
        async with proxy(["a.example"], {"ALL_PROXY": f"socks://me:p%40ss@{socks.address}"}) as (ask, _):
            assert (await ask("GET http://a.example/x HTTP/1.1\n\n")).endswith("outside")
            assert (await ask("CONNECT a.example:443 HTTP/1.1\n\nGET /in HTTP/1.0\n\n")).endswith("outside")
            assert "403" in await ask("CONNECT other.example:443 HTTP/1.1\n\n")
        async with proxy(["a.example"], {"ALL_PROXY": f"socks5://me:wrong@{socks.address}"}) as (ask, _):
            assert "name and password" in await ask("CONNECT a.example:443 HTTP/1.1\n\n")
    assert socks.asked == [("a.example", 80), ("a.example", 443)]
    assert [line for line, _, _ in seen] == ["GET /x HTTP/1.1", "GET /in HTTP/1.0"]


async def test_the_users_own_proxy_gets_one_request_at_a_time():
    received = []

    async def upstream(stream):
        data = b""
        async for more in stream:
            data += more
            if data.startswith(b"CONNECT") and data.endswith(b"\r\n\r\n"):
                await stream.send_all(b"HTTP/1.1 200 Fine\r\n\r\n")
        received.append(data.decode().replace("\r\n", "\n"))
        await stream.send_all(b"answer")

    async with in_background() as nursery:
        (listener,) = await nursery.start(partial(trio.serve_tcp, upstream, 0, host="127.0.0.1"))
        url = f"http://me:p%40ss@127.0.0.1:{listener.socket.getsockname()[1]}"
        environment = {"HTTPS_PROXY": url, "http_proxy": url, "no_proxy": "direct.example"}
        async with proxy(["a.example", "direct.example"], environment) as (ask, _):
            second = "GET http://other.example/ HTTP/1.1\n\n"
            assert await ask(f"POST http://a.example/ HTTP/1.1\nContent-Length: 2\n\nhi{second}") == "answer"
            assert await ask("CONNECT a.example:443 HTTP/1.1\n\nhello") == "HTTP/1.1 200 OK\r\n\r\nanswer"
            assert "403" in await ask(second)
            assert "411" in await ask("POST http://a.example/ HTTP/1.1\nTransfer-Encoding: chunked\n\n")
            assert "has no address" in await ask("CONNECT direct.example:443 HTTP/1.1\n\n")
    login = "Proxy-Authorization: Basic bWU6cEBzcw==\n\n"
    assert received == [
        f"POST http://a.example/ HTTP/1.1\nHost: a.example\nConnection: close\nContent-Length: 2\n{login}hi",
        f"CONNECT a.example:443 HTTP/1.1\nHost: a.example:443\n{login}hello",
    ]
