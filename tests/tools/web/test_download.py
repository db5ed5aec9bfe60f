"""Against servers of our own. No look-up leaves the process."""

import gzip
import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest
import trio
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from orchestrate.policy.domains import RuledList
from orchestrate.tools.contract import ToolError
from orchestrate.tools.web import download as downloading
from orchestrate.tools.web.markup import text_of
from orchestrate.tools.web.url import Url
from tests.support.media import pdf
from tests.support.website import page, redirect, website


class Names(trio.abc.HostnameResolver):
    def __init__(self):
        self.asked = []

    async def getaddrinfo(self, host, port, *_):
        self.asked.append(name := host.decode() if isinstance(host, bytes) else host)
        if name not in ("127.0.0.1", "local.example", "other.example"):
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    async def getnameinfo(self, *_):
        raise NotImplementedError


@pytest.fixture(autouse=True)
def tls(monkeypatch):
    """Trusts nobody, and so is quick to make."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    monkeypatch.setattr("orchestrate.network.transport.tls_context", lambda: context)
    return context


async def fetch(url, allowed="127.0.0.1", names=None, **environment):
    trio.socket.set_custom_hostname_resolver(names or Names())
    found = await downloading.download(Url.parse(url), RuledList([allowed], []), environment)
    return found if isinstance(found, Url) else await trio.to_thread.run_sync(text_of, found)


async def test_a_name_is_judged_by_the_address_that_is_then_used_and_its_certificate_by_the_name(tls, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day, pem = x509.Name.from_rfc4514_string("CN=ours"), timedelta(1), serialization.Encoding.PEM
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName("local.example")]), critical=False)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (file := tmp_path / "site.pem").write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    tls.load_verify_locations(file)
    (theirs := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(file)

    with website({"/": page("Hello")}, theirs) as site:
        host = f"local.example:{site.server_port}"
        with pytest.raises(ToolError, match=r"not a public address.*WebFetch\(domain:127.0.0.1\)"):
            await fetch(host, "local.example")
        with pytest.raises(ToolError, match="mismatch"):
            await fetch(f"other.example:{site.server_port}")
        assert await fetch(host, names=(names := Names())) == "Hello"

    assert names.asked.count("local.example") == 1
    assert [headers["Host"] for _, headers in site.asked] == [host]


async def test_the_users_proxy_is_asked_by_name_but_never_for_loopback():
    with website({"http://far.example/a": page("Far")}) as proxy, website({"/": page("Near")}) as site:
        variable = proxy.url.replace("//", "//me:secret@")
        assert await fetch("http://far.example/a", HTTP_PROXY=variable) == "Far"
        assert await fetch(site.url, all_proxy=variable) == "Near"
        for url, more, words in [
            ("http://local.example", {}, "not a public address"),
            ("http://far.example/a", {"no_proxy": ".example"}, "has no address"),
            ("https://far.example", {}, "could not be fetched: 501"),
            ("http://far.example/a", {"http_proxy": "ftp://me:secret@x"}, "fetched: The user's own proxy is not"),
        ]:
            with pytest.raises(ToolError, match=words):
                await fetch(url, "*", all_proxy=variable, **more)
    assert [headers["Proxy-Authorization"] for _, headers in proxy.asked] == ["Basic bWU6c2VjcmV0"]


async def test_redirects_and_sizes_have_limits():
    bomb = gzip.compress(b" " * 2**20) * 11
    pages = {f"/{number}": redirect(str(number - 1)) for number in range(1, 12)} | {
        "/0": page(gzip.compress(b"End"), Content_Encoding="gzip"),
        "/away": redirect("//other.example/x"),
        "/file": redirect("file:///etc/hosts"),
        "/large": page(b" " * (10 * 2**20 + 1)),
        "/bomb": page(bomb, Content_Encoding="gzip"),
        "/broken": page("x" * 20, Content_Encoding="gzip"),
        "/zip": page(b"PK\0\0", "application/zip"),
    }
    refusals = {"11": "10 redirects", "file": "cannot be followed", "large": "10 MB", "bomb": "10 MB"}
    with website(pages) as site:
        assert await fetch(f"{site.url}/10") == "End"
        assert str(await fetch(f"{site.url}/away")) == "http://other.example/x"
        for path, words in (refusals | {"broken": "not be fetched", "zip": "binary", "no": "404 Not Found$"}).items():
            with pytest.raises(ToolError, match=words):
                await fetch(f"{site.url}/{path}")


async def test_pages_become_text():
    html = (
        '<title>T</title><style>p{}</style><script>x()</script><h2>a_b</h2><a href="../c">C</a><img src="data:,AAAA">'
    )
    cases = [
        (page(html), "# T\n\n## a_b\n\n[C]({url}/c)![]()"),
        (page("<base href=/v2/><ul><li><a href=c>C</a><ul><li>x</ul><li>y</ul>"), "* [C]({url}/v2/c)\n  + x\n* y"),
        (page("<table><thead><tr><th>a<th>b<tbody><tr><td>1<td>2</table>"), "| a | b |\n| --- | --- |\n| 1 | 2 |"),
        (page("Привет".encode("koi8-r"), "text/plain; charset=KOI8-R"), "Привет"),
        (page('<meta charset="shift_jis">日本'.encode("shift_jis")), "日本"),
        (page("é€".encode("utf-16"), "text/html; charset=latin1"), "é€"),
        (page("é€".encode("cp1252"), "text/html; charset=zlib"), "é€"),
        (page('<?xml version="1.0"?><p>x\U000e0041\x1b</p>', "application/xhtml+xml"), "x"),
        (page('{"a": "<b>"}', "application/json"), '{"a": "<b>"}'),
        (page("<div>" * 2_000 + "Deep"), "Deep"),
        (page(pdf("Paper"), "application/octet-stream"), "[Page 1]\nPaper"),
    ]
    with website({}) as site:
        for site.pages["/a/b"], text in cases:
            assert await fetch(f"{site.url}/a/b") == text.replace("{url}", site.url)
