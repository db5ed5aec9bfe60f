"""What an earlier release stored opens, whole, in this one. The archives are never changed."""

import json
import tarfile
from pathlib import Path

import pytest

from orchestrate.runtime.run_record import FORMAT_VERSION
from tests.stored.keep import ROOT
from tests.support.scripts import team


def unpack(version, folder):
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as tar:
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

    ran = user("resume", "--json", script=team(half=["Done."], lead=["Done."], scout=["Done."]), code=0)

    assert user.landed(ran) == {"README.md", "done.txt", "half.txt", "later.txt"}
    assert user.show(ran.json["branch"], "half.txt") == "half"
    assert user.requests(task="half")[0].turn == 1
    assert "Unread words" in user.requests(agent="lead")[-1].text
    assert "damaged" not in ran.err
