"""A git remote that is out of reach is waited for. One that says no is not."""

from base64 import b64encode
from pathlib import Path

import pytest
import trio

from orchestrate.errors import UsageError
from orchestrate.store.outages import OutageError, OutageRetry
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.remote import transport
from orchestrate.worktrees.remote.remote import GoneError, RefusedError, Remote
from tests.support.git_server import Hub, WebHub
from tests.support.repos import commit, git
from tests.support.scripts import PATIENCE


@pytest.fixture
def hub(tmp_path):
    return Hub(tmp_path / "read-only.git")  # A name is no symptom.


@pytest.fixture
async def ours(repo):
    return (await Checkout.find(repo)).git


@pytest.fixture
def head(repo):
    return git(repo, "rev-parse", "HEAD")


async def test_the_check_names_what_is_wrong_and_leaves_nothing(hub, ours, head, tmp_path):
    async def refusal(url):
        with pytest.raises(UsageError) as error:
            await Remote(str(url), "r1", OutageRetry()).check(ours, commit=head)
        return str(error.value)

    assert "out of reach" in await refusal(tmp_path / "nowhere")
    assert "same --object-format" in await refusal(Hub(tmp_path / "other.git", "--object-format=sha256").path)
    git(hub.path, "config", "receive.denyNonFastForwards", "true")
    assert "receive.denyNonFastForwards false" in await refusal(hub.path)
    assert hub.branches() == {}


async def test_a_declined_push_is_not_waited_for_and_drops_nothing(hub, ours, head):
    remote = Remote(str(hub.path), "r1", OutageRetry())
    await remote.push(ours, head, "old")
    hub.hook("update", 'case $1 in */new) echo "Scan timed out"; exit 1; esac')
    with pytest.raises(RefusedError, match=r"Scan timed out.*hook declined"):
        await remote.push(ours, head, "new", dropping=["old"])
    assert hub.branches() == {"old": head}


async def test_a_missing_folder_and_a_lock_are_waited_for(hub, ours, head, tmp_path, monkeypatch):
    monkeypatch.setattr(transport.random, "uniform", lambda *_: 0)
    notices, mends = [], [lambda: away.rename(hub.path), lambda: None, lambda: lock.unlink(), lambda: None]
    remote = Remote(str(hub.path), "r1", OutageRetry(announce=lambda text: (notices.append(text), mends.pop(0)())))
    away = hub.path.rename(tmp_path / "away")
    await remote.push(ours, head, "old")
    (lock := hub.path / "refs/heads/orchestrate/r1-shared/old.lock").touch()
    await remote.push(ours, head, "new", dropping=["old"])

    assert hub.branches() == {"new": head}
    assert "is out of reach" in notices[0]
    assert "old.lock" in notices[2]


async def test_over_http(hub, ours, head, repo, tmp_path, monkeypatch):
    with WebHub(hub, "Basic " + b64encode(b"me:s3cret").decode()) as web:
        hasty, notices = Remote(web.url, "r1", OutageRetry(seconds=0)), []
        remote = Remote(web.url, "r1", OutageRetry(announce=notices.append))
        with pytest.raises(OutageError, match="onnect"):
            await hasty.push(ours, head, "tip")

        with web.serving():
            monkeypatch.setenv("GIT_ASKPASS", str(hub.hook("ask", f"touch {tmp_path}/asked")))
            with pytest.raises(RefusedError, match="credential helper"):
                await remote.push(ours, head, "tip")
            assert not (tmp_path / "asked").exists()
            helper = hub.hook("tell", "echo username=me; echo password=s3cret")
            (Path.home() / ".gitconfig").write_text(f"[credential]\nhelper = {helper}\n")

            web.faults = [503, None, "lose"]
            tip = commit(repo, {"a": "1"})
            await remote.push(ours, tip, "tip", dropping=["gone"])
            assert (hub.branches(), web.faults, len(notices)) == ({"tip": tip}, [], 2)

            clone = await remote.clone(tmp_path / "clone", head)  # No branch names it.
            assert (clone.root / "README.md").exists()
            with pytest.raises(GoneError):
                await remote.fetch(clone.git, "1" * 40)


async def test_a_black_hole_times_out_and_cancelling_ends_git_at_once(hub, ours, head, monkeypatch):
    with WebHub(hub) as web, web.serving():
        web.faults = ["stall"] * 2
        async with trio.open_nursery() as nursery:
            nursery.start_soon(Remote(web.url, "r1", OutageRetry()).push, ours, head, "tip")
            assert await trio.to_thread.run_sync(web.stalled.wait, PATIENCE)
            nursery.cancel_scope.cancel()
        assert web.hung_up.wait(PATIENCE)

        monkeypatch.setattr(transport, "SILENCE_SECONDS", 0.2)
        with pytest.raises(OutageError, match="timed out"):
            await Remote(web.url, "r1", OutageRetry(seconds=0)).push(ours, head, "tip")
