"""Which forge a remote is, and which token it gets. No request is made."""

import os

import pytest

from orchestrate.errors import UsageError
from orchestrate.forges.discovery import Address, address_of
from orchestrate.forges.tokens import gitea_token, github_token


@pytest.mark.parametrize(
    ("url", "site"),
    [
        ("https://github.com/ann/shop.js.git", "https://github.com"),
        ("https://ann:secret@GitHub.com/ann/shop.js/", "https://github.com"),
        ("git@github.com:ann/shop.js.git", "https://github.com"),
        ("ssh://git@ssh.github.com:443/ann/shop.js", "https://github.com"),
        ("http://git.example.invalid:3000/code/gitea/ann/shop.js.git", "http://git.example.invalid:3000/code/gitea"),
        ("ssh://git@tea.example.invalid:2222/ann/shop.js.git", "http://tea.example.invalid:3000"),
        ("/srv/ann/shop.js.git", None),
        ("../ann/shop.js", None),
        ("file:///ann/shop.js", None),
    ],
)
async def test_the_address_of_a_remote(url, site):
    found = await address_of(url, {"GITEA_SERVER_URL": "http://tea.example.invalid:3000/"})
    assert found == (site and Address(site, "ann/shop.js"))


@pytest.mark.parametrize(
    ("host", "variables", "token"),
    [
        ("github.com", {"GH_TOKEN": "a\n", "GITHUB_TOKEN": "b", "GH_ENTERPRISE_TOKEN": "c"}, "a"),
        ("firm.ghe.com", {"GITHUB_TOKEN": "b"}, "b"),
        ("github.com", {"GH_ENTERPRISE_TOKEN": "c", "GITEA_TOKEN": "d"}, "stored-for-github.com"),
        ("hub.invalid", {"GH_TOKEN": "a", "GH_ENTERPRISE_TOKEN": "c"}, "c"),
        ("hub.invalid", {"GH_TOKEN": "a"}, "stored-for-hub.invalid"),
        ("hub.invalid", {"GH_ENTERPRISE_TOKEN": "c", "GH_HOST": "other.invalid"}, "stored-for-hub.invalid"),
        ("hub.invalid", {"GITHUB_TOKEN": "b", "GITHUB_SERVER_URL": "https://hub.invalid"}, "b"),
        ("github.com", {"GITHUB_TOKEN": "b", "GITHUB_SERVER_URL": "https://hub.invalid"}, "stored-for-github.com"),
    ],
)
async def test_a_host_gets_only_its_own_token(host, variables, token, tmp_path):
    (tmp_path / "gh").write_text('#!/bin/sh\necho "${GH_TOKEN:-${GH_ENTERPRISE_TOKEN:-stored-for-$4}}"\n')
    (tmp_path / "gh").chmod(0o755)

    assert await github_token(host, {**variables, "PATH": str(tmp_path)}) == token


async def test_a_missing_or_misplaced_token_is_explained():
    with pytest.raises(UsageError, match="Set GH_TOKEN, or type:\n  gh auth login"):
        await github_token("github.com", {"PATH": os.devnull})
    with pytest.raises(UsageError, match=r"your token is for tea\.invalid"):
        gitea_token("https://other.invalid", {"GITEA_TOKEN": "d", "GITEA_SERVER_URL": "https://tea.invalid"})
    with pytest.raises(UsageError, match="GITEA_TOKEN holds a space"):
        gitea_token("https://tea.invalid", {"GITEA_TOKEN": "token d"})


def test_a_run_that_cannot_reach_a_forge_does_not_start(user):
    assert "git remote add origin" in user.run(["a"], "--pr", code=2).err
    assert "either --plan" in user.run(["a"], "--issue", "1", code=2).err
    assert "Add --watch" in user("pr", "--rounds", "1", code=2).err
    assert user.server.requests == []
