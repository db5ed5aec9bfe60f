"""Changing the user's checkout: as git would, but whole or not at all."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from orchestrate.errors import OrchestrateError
from orchestrate.worktrees.apply import switcher
from orchestrate.worktrees.apply.fast_forward import FastForward, HalfAppliedError
from orchestrate.worktrees.checkout import Checkout
from tests.support.programs import needs
from tests.support.repos import commit, git, write_files
from tests.support.scripts import bash, steps
from tests.support.user import eventually

BEFORE = """
mkdir -p gone/deep to-file/deep kept; echo 1 | tee gone/deep/f to-file/deep/f to-folder edited tool kept/f dirty same
ln -s kept link; ln -s kept link-to-folder; printf '#!/bin/sh\ntr a-z A-Z' > smudge; chmod +x smudge
"""
AFTER = """
rm -r gone to-file to-folder link link-to-folder; mkdir -p to-folder/deep new/deep link-to-folder
echo 2 | tee to-file to-folder/deep/f edited new/deep/f link-to-folder/f same "$(printf 'odd \\n\\351*')" a.crlf
chmod +x tool; ln -s nowhere link; echo quiet > a.loud; printf '*.crlf eol=crlf\n*.loud filter=loud' > .gitattributes
"""
OWN_WORK = "echo mine | tee dirty staged untracked; echo 2 > same; git add staged same"
slow = pytest.mark.slow


def shell(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)


def prepare(repo, before=BEFORE, after=AFTER, own_work=OWN_WORK):
    """Leaves `main` one commit behind `target`."""
    shell(repo, before)
    commit(repo, {})
    git(repo, "switch", "-qc", "target")
    shell(repo, after)
    commit(repo, {})
    git(repo, "switch", "-q", "main")
    git(repo, "config", "filter.loud.smudge", "./smudge")
    git(repo, "config", "filter.loud.clean", "tr A-Z a-z")
    shell(repo, own_work)


def state(repo):
    def content(path):
        return path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()

    files = {
        name: (path.lstat().st_mode, content(path))
        for path in repo.rglob("*")
        if ".git" not in (name := path.relative_to(repo)).parts
    }
    git_dir = Path(git(repo, "rev-parse", "--absolute-git-dir"))
    litter = [*git_dir.rglob("*.lock"), *git_dir.glob("orchestrate-*")]
    return files, git(repo, "ls-files", "-st"), git(repo, "rev-parse", "HEAD"), litter


def as_git_does(repo):
    twin = shutil.copytree(repo, repo.with_name("twin"), symlinks=True)
    git(twin, "status")
    git(twin, "merge", "--ff-only", "target")
    return state(twin)


def fast_forward(repo):
    async def main():
        await FastForward(await Checkout.find(repo)).run(*git(repo, "rev-parse", "HEAD", "target").split(), "Why")

    trio.run(main)


def recover(repo):
    async def main():
        await FastForward(await Checkout.find(repo)).recover()

    trio.run(main)


def submodule(path, digit):
    return f"mkdir {path}; git update-index --add --cacheinfo 160000,{digit * 40},{path};"


@pytest.mark.parametrize(
    "scripts",
    [
        pytest.param({}, id="every kind of file"),
        pytest.param({"own_work": "git sparse-checkout set new"}, id="sparse", marks=slow),
        pytest.param({"own_work": "git sparse-checkout set --sparse-index new"}, id="sparse index", marks=slow),
        pytest.param({"own_work": "git update-index --split-index; rm edited"}, id="split index", marks=slow),
        pytest.param({"own_work": "git switch --detach; touch gone/mine"}, id="detached", marks=slow),
        pytest.param(
            {
                "before": "".join(submodule(each, "1") for each in ("moved", "gone", "full", "to-file")) + "touch file",
                "after": "rmdir moved gone full to-file; git rm --cached gone full to-file; touch to-file; git rm file;"
                + "".join(submodule(each, "2") for each in ("moved", "new", "file")),
                "own_work": "touch full/mine moved/mine",
            },
            id="submodules",
            marks=slow,
        ),
        pytest.param(
            {
                "before": "git lfs install --local --skip-repo; git lfs track '*.bin'; echo 1 > a.bin",
                "after": "echo 2 | tee a.bin b.bin",
            },
            id="lfs",
            marks=[slow, needs("git-lfs")],
        ),
    ],
)
def test_it_does_what_git_does(repo, scripts):
    prepare(repo, **scripts)
    head, expected = git(repo, "rev-parse", "HEAD"), as_git_does(repo)

    fast_forward(repo)

    assert state(repo) == expected
    assert git(repo, "status", "--short") == git(repo.with_name("twin"), "status", "--short")
    assert git(repo, "rev-parse", "ORIG_HEAD", "HEAD@{1}").split() == [head, head]


@slow
def test_a_linked_worktree_is_left_tidy(repo, tmp_path):
    prepare(repo)
    git(repo, "worktree", "add", "-q", tmp_path / "linked")

    fast_forward(tmp_path / "linked")

    assert git(tmp_path / "linked", "rev-parse", "HEAD") == git(repo, "rev-parse", "target")
    assert git(tmp_path / "linked", "status", "--short", "--ignored") == ""


@slow
@pytest.mark.parametrize(
    ("own_work", "named"),
    [
        ("echo mine > edited", "edited"),
        ("echo mine > edited; git add edited", "edited"),
        ("echo mine > edited; git update-index --assume-unchanged edited", "edited"),
        ("echo mine > gone/deep/f", "gone/deep/f"),
        ("touch new", "new"),
        ("ln -s kept new", "new"),
        ("ln edited a.crlf", "in the way: a.crlf"),
        ("mkdir a.crlf; touch a.crlf/mine", "a.crlf/mine"),
        ("touch to-file/deep/mine; echo mine > .git/info/exclude", "to-file/deep/mine"),
        ("git rev-parse HEAD > .git/MERGE_HEAD", "git merge --abort"),
        ("touch .git/index.lock", "index.lock"),
        ("touch .git/refs/heads/main.lock", "main.lock"),
        ("git config filter.loud.smudge false; git config filter.loud.required true", "a.loud"),
    ],
)
def test_it_refuses_to_lose_anything(repo, own_work, named):
    prepare(repo, own_work=own_work)
    before = state(repo)

    with pytest.raises(OrchestrateError, match=named):
        fast_forward(repo)

    assert state(repo) == before


def cut_power(monkeypatch, folder, step):
    """The switcher dies before that change to a file, and cannot start again."""
    script = f"""
import os, runpy, sys
if os.path.exists({str(folder / "dead")!r}):
    sys.exit(1)
steps = iter(range({step}))
def hook(event, _):
    if event in ("os.rename", "os.mkdir", "os.remove", "os.utime", "subprocess.Popen") and next(steps, None) is None:
        open({str(folder / "dead")!r}, "w")
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
runpy.run_path({switcher.__file__!r}, run_name="__main__")
"""
    write_files(folder, {"switcher.py": script})
    monkeypatch.setattr(switcher, "__file__", str(folder / "switcher.py"))


@pytest.mark.parametrize("cuts", [[15], pytest.param(range(1000), marks=slow)], ids=["halfway", "at every step"])
def test_after_a_power_cut_it_is_undone_or_finished(repo, tmp_path, monkeypatch, cuts):
    prepare(repo)
    before, after = state(repo), as_git_does(repo)

    for step in cuts:
        copy = shutil.copytree(repo, tmp_path / f"{step}/project", symlinks=True)
        with monkeypatch.context() as patch:
            cut_power(patch, copy.parent, step)
            try:
                fast_forward(copy)
                break
            except HalfAppliedError:
                pass
        recover(copy)
        assert state(copy) in (before, after), step
    assert step >= 15


@slow
def test_what_the_user_writes_after_a_power_cut_is_kept(repo, tmp_path, monkeypatch):
    prepare(repo, "echo 1 | tee a b c", "echo 2 | tee a b c", "")
    with monkeypatch.context() as patch:
        cut_power(patch, tmp_path, 5)
        with pytest.raises(HalfAppliedError):
            fast_forward(repo)
    (placed,) = [name for name in "abc" if (repo / name).exists()]
    write_files(repo, {placed: "mine"})

    recover(repo)

    assert git(repo, "status", "--short") == f"M {placed}"
    assert (repo / placed).read_text() == "mine"


@slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_at_any_git_call_leaves_it_whole_or_untouched(user, tmp_path, number):
    ran = user.run(["a"], "--allow", "Bash", script=steps(bash("mkdir new; echo 2 | tee README.md new/a new/b")))
    git(user.repo, "branch", "target", ran.json["branch"])
    before, after, calls = state(user.repo), as_git_does(user.repo), tmp_path / "calls"
    shim = f"""#!/bin/sh
        echo >> {calls}
        if [ $(wc -l < {calls}) = $AT ]; then kill -{number.value} -$(cat {tmp_path}/pid); fi
        exec {shutil.which("git")} "$@"
    """
    write_files(tmp_path, {"bin/git": shim})
    (tmp_path / "bin/git").chmod(0o755)
    outcomes = []

    for call in itertools.count(8):
        calls.write_text("")
        environment = {**os.environ, "PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "AT": str(call)}
        command = ["sh", "-c", f"echo $$ > {tmp_path}/pid; exec {sys.executable} -m orchestrate apply"]
        done = subprocess.run(command, cwd=user.repo, env=environment, start_new_session=True, capture_output=True)
        assert b"Traceback" not in done.stderr
        eventually(lambda: not [*user.repo.glob(".git/orchestrate-*"), *user.repo.glob(".git/*.lock")])
        outcomes.append([before, after].index(state(user.repo)))
        if done.returncode == 0:
            break
        git(user.repo, "reset", "-q", "--hard", before[2])
    assert set(outcomes[:-1]) == {0, 1}


def can_mount():
    trial = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/tmp"]
    return shutil.which("unshare") and subprocess.run(trial, capture_output=True).returncode == 0


@slow
def test_four_megabytes_do_not_half_fit_in_one_and_a_half(user, tmp_path):
    if not can_mount():
        pytest.skip("needs a mount namespace")
    work = "echo 2 > README.md; for n in 1 2 3 4; do yes $n | head -c 1000000 > big-$n; done"
    user.run(["a"], "--allow", "Bash", script=steps(bash(work)))
    shutil.copytree(user.repo, tmp_path / "saved")
    script = f"""
        mount -t tmpfs -o size=8m none {user.repo}; cp -a {tmp_path}/saved/. {user.repo}; cd {user.repo}
        free() {{ df -k --output=avail . | tail -1; }}
        head -c $(( $(free) - 1500 ))K /dev/zero > .git/filler
        look() {{ git status --short --ignored; git rev-parse HEAD; ls .git; free; }}
        before=$(look)
        {sys.executable} -m orchestrate apply || echo exit $?
        test "$(look)" = "$before"
        rm .git/filler
        {sys.executable} -m orchestrate apply > /dev/null
        git status --short; cat big-* | wc -c
    """

    done = subprocess.run(["unshare", "-rm", "sh", "-ec", script], capture_output=True, text=True)

    assert done.stdout.split() == ["exit", "1", "4000000"], done.stderr
    assert "Nothing was changed" in done.stderr
    assert "Free some space" in " ".join(done.stderr.split())
