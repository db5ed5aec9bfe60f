"""What an earlier release stored opens, whole, in this one. Nothing that keep.py has stored is ever changed."""

import json
import sys
import tarfile
from contextlib import closing

import pytest

from orchestrate.runs.record import FORMAT_VERSION
from orchestrate.store.postgres.schema import migrations
from tests.stored.keep import HERE, REMOTE, ROOT, digest_of_migration
from tests.support.cluster import Cluster
from tests.support.postgres import USER
from tests.support.repos import git
from tests.support.scripts import team
from tests.support.sizes import only_in_full


def unpack(version, folder):
    with tarfile.open(HERE / f"format-{version}.tar.xz") as tar:
        tar.extractall(folder, filter="fully_trusted")
    for path in folder.rglob("*"):
        # A transcript's paths are only text, and its signatures cover them.
        if path.is_file() and ".jsonl" not in path.name and bytes(ROOT) in (content := path.read_bytes()):
            path.write_bytes(content.replace(bytes(ROOT), bytes(folder)))


def holds(present, stored):
    """Later releases may add fields."""
    if isinstance(stored, dict):
        return all(key in present and holds(present[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(present) == len(stored) and all(map(holds, present, stored))
    return present == stored


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_is_read_and_resumed(user, tmp_path, monkeypatch, version):
    folder = tmp_path.resolve() / "stored"
    unpack(version, folder)
    monkeypatch.setenv("ORCHESTRATE_HOME", str(folder / "home" / ".orchestrate"))
    user.repo = user.cwd = folder / "project"

    status = user("status", "--json", code=0)
    assert holds(status.json, json.loads((folder / "status.json").read_text()))
    assert status.err == ""
    assert "Nothing much." in user("logs", code=0).out
    assert "done.txt" in user("diff", code=0).out

    check_it_resumes(user)


def test_no_released_migration_has_changed():
    """Databases that have it would not follow. Add a version, then: python -m tests.stored.keep database"""
    released = {int(each.name.removeprefix("schema-")): each / "migration.sha256" for each in HERE.glob("schema-*")}

    assert {version: digest_of_migration(version) for version in migrations()} == {
        version: digest.read_text().strip() for version, digest in released.items()
    }


@pytest.mark.skipif(sys.platform != "linux", reason="a cluster finds processes through /proc")
@pytest.mark.parametrize("version", migrations())
@pytest.mark.parametrize("backend", ["task", pytest.param("remote", marks=only_in_full)])
def test_a_stored_database_is_read_and_resumed_elsewhere(user, postgres, tmp_path, monkeypatch, version, backend):
    stored, folder, url = HERE / f"schema-{version}", tmp_path.resolve(), postgres.new_database()
    user.repo = user.cwd = folder / "clone"
    git(folder, "clone", "-q", "--template=", stored / "remote.bundle", user.repo)
    monkeypatch.setenv("ORCHESTRATE_STORE", url)
    with closing(Cluster(folder, user.repo, user.server, url)) as cluster:
        git(cluster.remote, "fetch", "-q", stored / "remote.bundle", "refs/heads/*:refs/heads/*")
        dump = (stored / "database.sql").read_text().replace(str(REMOTE), cluster.remote_url)
        postgres.sql(f"SET ROLE {USER}", dump, url=url)
        if backend == "remote":
            cluster.worker("later", ready=False)

        assert holds(user("status", "--json", code=0).json, json.loads((stored / "status.json").read_text()))
        assert "Nothing much." in user("logs", code=0).out
        assert "done.txt" in user("diff", code=0).out
        check_it_resumes(user, "--backend", backend)


def check_it_resumes(user, *flags):
    ran = user("resume", "--json", *flags, script=team(half=["Done."], lead=["Done."], scout=["Done."]), code=0)

    assert user.landed(ran) == {"README.md", "done.txt", "half.txt", "later.txt"}
    assert user.show(ran.json["branch"], "half.txt") == "half"
    assert user.requests(task="half")[0].turn == 1
    assert "Unread words" in user.requests(agent="lead")[-1].text
    assert "damaged" not in ran.err
