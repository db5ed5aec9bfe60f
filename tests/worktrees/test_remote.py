"""Code on its way between machines, through real git."""

import os
import shutil
from pathlib import Path

import pytest
import trio

from orchestrate.errors import UsageError
from orchestrate.store.files import StoreError
from orchestrate.store.outages import OutageRetry
from orchestrate.text import safe_name
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.remote.remote import GoneError, Remote, resolve_remote
from orchestrate.worktrees.repository import Repository
from tests.support.git_server import Hub
from tests.support.repos import commit, fingerprint, git, make_repo
from tests.support.sizes import only_in_full

needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")


def remote_at(place, run="r1"):
    return Remote(str(place), run, OutageRetry(seconds=0))


def loose(git_dir, object_id):
    return git_dir / "objects" / object_id[:2] / object_id[2:]


async def test_what_can_be_a_remote(repo):
    (repo / "src").mkdir()
    git(repo, "remote", "add", "near", "../hub.git")
    git(repo, "remote", "add", "far", "https://example.com/a.git")
    git(repo, "remote", "add", "leaky", "https://me:s3cret@example.com/a.git")
    git(repo, "config", "url.https://s3cret@example.com/.insteadOf", "https://example.com/")
    hub = str(repo.parent / "hub.git")
    for given, url in {" near\r": hub, "../../hub.git": hub, "far": "https://example.com/a.git"}.items():
        assert await resolve_remote(given, repo / "src") == url
    for given, why in {"leaky": "credential helper", "orign": "no git remote or folder", "": "not the address"}.items():
        with pytest.raises(UsageError, match=why):
            await resolve_remote(given, repo)
    for mistyped in ("https//me:s3cret@example.com/a", "https:/s3cret@example.com/a", "me:s3cret@example.com/a"):
        with pytest.raises(UsageError) as caught:
            await resolve_remote(mistyped, repo)
        assert "s3cret" not in str(caught.value)

    for url in ("git@example.com:a/b.git", "ssh://git@[::1]:22/a", "git://example.com/a", "file:///a b", "/a:b/c@d"):
        assert remote_at(url).url == url
    secret = ("https://s3cret@example.com/a", "ssh://me:s3cret@example.com/a", "me:s3cret@example.com:a")
    secret += ("https://example.com/a?token=s3cret", "https://me:s3cret/x@example.com/a", "HTTPS://s3cret@example.com")
    unsafe = (
        "ext::true",
        "fd::3",
        "--upload-pack=true",
        "ssh://-V/a",
        "-V@example.com:a",
        "ftp://example.com/a",
        "a/b",
    )
    for url in (*secret, *unsafe, "/a\nb"):
        with pytest.raises(UsageError) as refusal:
            remote_at(url)
        assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("object_format", [pytest.param("sha1", marks=only_in_full), "sha256"])
@needs_lfs
async def test_work_travels_to_a_worker_and_back_with_its_large_files(bench, tmp_path, object_format):
    shutil.rmtree(bench.repo / ".git")
    git(bench.repo, "init", "-q", f"--object-format={object_format}")
    git(bench.repo, "lfs", "install", "--local")
    never_had = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n"
    base = commit(bench.repo, {".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "one", "never.bin": never_had})
    hub, checkout = Hub(tmp_path / "hub.git", f"--object-format={object_format}"), await Checkout.find(bench.repo)
    driver, worker, before = remote_at(hub.path), remote_at(hub.path), fingerprint(bench.repo)

    await driver.check(checkout.git, commit=base)
    clone = await worker.clone(tmp_path / "worker/clone", base)
    assert [(clone.root / name).read_text() for name in ("a.bin", "never.bin")] == ["one", never_had]

    bench.repository = await Repository.create(bench.folder / "repo.git", clone)
    work = await bench.change({"b.bin": "two"})
    assert (bench.folder / "worktrees/other/a.bin").read_text() == "one"
    away = hub.path.rename(tmp_path / "away")
    patient = Remote(str(hub.path), "r1", OutageRetry(announce=lambda _: away.exists() and away.rename(hub.path)))
    await patient.push(bench.repository.git, work, "work/a")

    await driver.fetch(checkout.git, work)
    assert git(bench.repo, "cat-file", "--filters", f"{work}:b.bin") == "two"
    assert fingerprint(bench.repo) == before


async def test_pushes_side_by_side_replace_and_drop_branches_of_any_name(bench, tmp_path):
    await bench.start()
    hub, ours, work = Hub(tmp_path / "hub.git"), bench.repository.git, await bench.change({"a": "1"})
    remote = remote_at(hub.path)
    names = [f"work/{safe_name(each)}" for each in ("a.lock", "..", "@{1}", "-x", "é ~^:?*[\\", "a.", "", "read-only")]
    await remote_at(hub.path, "r2").push(ours, bench.base, "of-another-run")
    await remote.push(ours, work, "tip")
    git(hub.path, "pack-refs", "--all")

    async with trio.open_nursery() as nursery:
        for name in names:
            nursery.start_soon(lambda name=name: remote.push(ours, work, name, dropping=["tip", "never-there"]))
    assert hub.branches() == {"of-another-run": bench.base, **dict.fromkeys(names, work)}

    git(hub.path, "config", "receive.advertiseAtomic", "false")
    await remote.push(ours, bench.base, names[0], dropping=names[:2])
    await remote.push(ours, work, "tip/1")
    await remote.push(ours, work, "tipsy")
    assert (hub.branches()[names[0]], names[1] in hub.branches()) == (bench.base, False)
    await remote.delete(ours, [name for name in await remote.branches(ours) if name != "tip/1"])
    assert hub.branches().keys() == {"of-another-run", "tip/1"}


async def test_a_fetch_mends_what_a_killed_one_left_and_asks_for_nothing_that_is_here(bench, tmp_path):
    await bench.start()
    hub, work = Hub(tmp_path / "hub.git"), await bench.change({"a": "1"})
    private = bench.repository
    await remote_at(hub.path).push(private.git, work, "work")
    loose(private.path, git(hub.path, "rev-parse", f"{work}:a")).unlink()  # The commit is unpacked first.
    (private.path / "worktrees/ann/HEAD").write_text("0" * 40)  # As in a worktree that is being made.
    remote = remote_at(hub.path)

    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(remote.fetch, private.git, work, bench.base)
    assert await private.git.text("show", f"{work}:a") == "1"
    loose(private.path, work).unlink()  # As by an agent's `git gc`.
    await remote.fetch(private.git, work)
    with pytest.raises(GoneError, match="does not have 111111111111"):
        await remote.fetch(private.git, "1" * 40)
    with pytest.raises(StoreError, match="full id of a commit"):
        await remote.fetch(private.git, "--all")
    await remote_at(tmp_path / "nowhere").fetch(private.git, work)


async def test_the_first_push_sends_only_what_a_remote_that_has_moved_on_lacks(repo, tmp_path):
    hub, shared = Hub(tmp_path / "hub.git"), commit(repo, {"large": os.urandom(100_000)})
    git(repo, "push", "-q", hub.path, "main")
    git(hub.path, "update-ref", "refs/heads/main", git(hub.path, "commit-tree", "-m.", "-pmain", "main^{tree}"))
    git(hub.path, "config", "receive.maxInputSize", "10k")
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{repo}", "shallow")
    head, checkout = commit(tmp_path / "shallow", {"a": "1"}), await Checkout.find(tmp_path / "shallow")

    await remote_at(hub.path).check(checkout.git, commit=head)
    assert hub.branches() == {"start": head}

    empty = Hub(tmp_path / "empty.git")
    with pytest.raises(UsageError, match="git fetch --unshallow"):
        await remote_at(empty.path).check(checkout.git, commit=head)
    git(empty.path, "config", "receive.shallowUpdate", "true")
    await remote_at(empty.path).push(checkout.git, head, "tip")
    clone = await remote_at(empty.path).clone(tmp_path / "clone", head)
    assert git(clone.root, "rev-list", "HEAD").split() == [head, shared]


async def test_a_clone_has_submodules_survives_a_kill_and_shares_objects_between_runs(repo, tmp_path):
    hub, library = Hub(tmp_path / "hub.git"), make_repo(tmp_path / "library", {"lib.py": "1"})
    for path, url in {"vendor/lib": "../library", "lost": "../nowhere"}.items():
        git(repo, "update-index", "--add", "--cacheinfo", f"160000,{git(library, 'rev-parse', 'HEAD')},{path}")
        with (repo / ".gitmodules").open("a") as modules:
            modules.write(f'[submodule "{path}"]\npath = {path}\nurl = {url}\n')
        (repo / path).mkdir(parents=True)
    head, notices = commit(repo, {}), []
    git(repo, "push", "-q", hub.path, "main")
    remote, folder = Remote(str(hub.path), "r1", OutageRetry(announce=notices.append)), tmp_path / "worker/one"
    make_repo(tmp_path / "worker/.one.draft", {"half": "made"})

    clone = await remote.clone(folder, head)
    assert (await clone.head(), await clone.uncommitted_paths()) == (head, [])
    assert sorted(os.listdir(folder)) == [".git", ".gitmodules", "README.md", "lost", "vendor"]  # noqa: PTH208
    assert [notice.partition(". ")[0] for notice in notices] == ["The submodule lost stays empty"]

    for each in (hub.path, library):
        shutil.rmtree(each)
    assert await remote.clone(folder, head) == clone
    await remote_at(hub.path, "r2").clone(tmp_path / "worker/two", head)
    shutil.rmtree(tmp_path / "worker/.cache")
    assert git(tmp_path / "worker/two/vendor/lib", "show", "HEAD:lib.py") == (folder / "vendor/lib/lib.py").read_text()


async def test_ssh_never_prompts_unless_the_user_chose_the_command(repo, tmp_path, monkeypatch):
    """The stand-in for ssh connects to nothing."""
    ssh, log = tmp_path / "bin/ssh", tmp_path / "log"
    ssh.parent.mkdir()
    ssh.write_text(f"#!/bin/sh\n(echo $@; env) >{log}\necho 'Permission denied (publickey).' >&2\nexit 255\n")
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{ssh.parent}:{os.environ['PATH']}")
    for name in ("ORCHESTRATE_STORE", "PGPASSWORD"):
        monkeypatch.setenv(name, "s3cret")
    checkout = await Checkout.find(repo)

    for config, flag in {"": "-o BatchMode=yes", "[core]\nsshCommand = ssh -i mine\n": "-i mine"}.items():
        (Path.home() / ".gitconfig").write_text(config)
        with pytest.raises(UsageError, match=r"Permission denied.*an ssh key"):
            await remote_at("git@example.invalid:a").check(checkout.git, commit=await checkout.head())
        assert log.read_text().startswith(flag)
        assert "s3cret" not in log.read_text()
