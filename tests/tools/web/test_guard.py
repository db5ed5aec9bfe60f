"""Which URLs may be fetched. These are pure functions: nothing is looked up or sent."""

from pathlib import Path

import pytest

from orchestrate.policy.access import Attempt
from orchestrate.policy.judgement import decide
from orchestrate.policy.path_patterns import Anchors
from orchestrate.policy.permissions import Permissions
from orchestrate.policy.rules import parse_rule
from orchestrate.tools.contract import ToolError
from orchestrate.tools.web.url import Url

LOOPBACK = (
    "127.0.0.1",
    "127.1",
    "2130706433",
    "0x7F000001",
    "0177.0.0.1",
    "[::ffff:7f00:1]",
    "\uff11\uff12\uff17.0.0.1.",
)
NOT_PUBLIC = (
    *LOOPBACK,
    "LocalHost.",
    "0",
    "10.1.2.3",
    "169.254.1.1",
    "[::1]",
    "[::127.0.0.1]",
    "[fe80::1%25a]",
    "[fec0::1]",
)


def decision(url, mode="default", **rules):
    anchors = Anchors(*[Path("/")] * 4)
    parsed = [
        parse_rule(f"WebFetch(domain:{host})", kind, "", anchors) for kind in rules for host in rules[kind].split()
    ]
    return decide(Permissions(mode, parsed, None), Attempt("WebFetch", [Url.parse(url).access])).behaviour


def test_only_a_rule_that_names_it_opens_an_address_that_is_not_public():
    assert {decision(f"http://{host}/", "bypassPermissions", allow="*") for host in NOT_PUBLIC} == {"deny"}
    assert {decision(f"http://{host}:81/", allow="127.0.0.1:81") for host in LOOPBACK} == {"allow"}
    assert {decision(f"http://{host}/", allow="localhost", deny="127.0.0.1") for host in LOOPBACK} == {"deny"}
    assert decision("http://localhost:82", allow="localhost:81") == "deny"


def test_a_name_asks_and_is_compared_in_one_spelling():
    assert [decision("a.example/x", mode) for mode in ("default", "plan", "bypassPermissions")] == [
        "ask",
        "ask",
        "allow",
    ]
    assert decision("HTTPS://XN--bcher-kva.example./", allow="*", deny="Bücher.example") == "deny"
    assert decision("https://b.example#.a.example", allow="*.a.example") == "ask"


@pytest.mark.parametrize(
    "url",
    [
        *(
            "file:///etc/hosts",
            "ftp://a.example",
            "data:text/html,x",
            "http://",
            "http://a.example:99999",
            "http://[::1",
        ),
        *(
            "http://me:secret@a.example",
            "http://a.example\\@b.example",
            "http://a%2eexample",
            "http://1.2.3.256",
            "x" * 5000,
        ),
    ],
    ids=lambda url: url[:30],
)
def test_what_is_no_plain_web_address_is_refused(url):
    with pytest.raises(ToolError, match="URL"):
        Url.parse(url)


def test_a_redirect_is_followed_only_within_a_site():
    start = Url.parse("http://a.example/x/y")
    others = ("//b.example", "//www.a.example", "//a.example:81", "https://a.example:8443")
    assert str(start.joined("../z é?q=<b>#top")) == "http://a.example/z%20%C3%A9?q=%3Cb%3E"
    assert start.is_same_site(secure := start.joined("https://A.example/"))
    assert not secure.is_same_site(start)
    assert not any(start.is_same_site(start.joined(other)) for other in others)
