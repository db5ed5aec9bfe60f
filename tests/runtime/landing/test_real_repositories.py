"""Runs in repositories as people really have them. None may change the user's checkout."""

import importlib.util
import inspect
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.programs import needs
from tests.support.repos import commit, fingerprint, git, make_repo, write_files
from tests.support.scripts import bash, read, steps, team, write
from tests.support.sizes import only_in_full

LOCAL = ("-c", "protocol.file.allow=always")


def run_untouched(user, *flags, tasks=("a",), **options):
    before = fingerprint(user.repo)
    ran = user.run(tasks, *flags, **options)
    assert fingerprint(user.repo) == before
    return ran


def refusal(user, *flags):
    ran = run_untouched(user, *flags, code=2)
    assert user.server.requests == []
    assert list(user.home.glob("runs/*/")) == []
    return " ".join(ran.err.split())


def shell(folder, command):
    done = subprocess.run(["bash", "-ec", command], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def move_to(user, folder):
    user.repo = user.cwd = folder


def clone(user, *flags):
    git(user.repo.parent, "clone", "-q", *flags, user.repo.as_uri(), "clone")
    move_to(user, user.repo.parent / "clone")


@pytest.mark.parametrize("configured", [False, True])
def test_commits_carry_the_users_identity_or_ours(user, configured):
    if configured:
        git(user.repo, "config", "user.name", "Zoë Ng")
        git(user.repo, "config", "--global", "user.email", "zoe@example.invalid")

    ran = run_untouched(user)

    expected = "Zoë Ng <zoe@example.invalid>" if configured else "orchestrate <orchestrate@localhost>"
    assert git(user.repo, "log", "-1", "--format=%an <%ae>|%cn <%ce>", ran.json["branch"]) == f"{expected}|{expected}"


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_hooks_monitors_and_signing_never_run_and_other_settings_do_no_harm(user, tmp_path, scope):
    hooks, trace = tmp_path / "hooks", tmp_path / "trace"
    names = "pre-commit commit-msg post-checkout post-merge post-index-change reference-transaction pre-auto-gc tool"
    write_files(hooks, dict.fromkeys(names.split(), f"#!/bin/sh\necho $0 >> {trace}; exit 1\n"))
    shell(hooks, "chmod +x *")
    settings = {
        **dict.fromkeys(("core.fsmonitor", "gpg.program", "diff.external"), hooks / "tool"),
        **dict.fromkeys(("commit.gpgSign", "merge.verifySignatures", "log.showSignature", "fetch.prune"), "true"),
        "core.hooksPath": hooks,
        "color.ui": "always",
        "protocol.version": "0",
        "protocol.allow": "never",
        "safe.bareRepository": "explicit",
        "core.splitIndex": "true",
        "branch.main.mergeOptions": "--squash",
    }
    for key, value in settings.items():
        git(user.repo, "config", scope, key, value)

    ran = run_untouched(user, "--verify", "true")

    assert user("diff", code=0).out.startswith("diff --git a/a.txt")
    user("apply", code=0)
    assert git(user.repo, "rev-parse", "HEAD") == ran.tasks["a"]["commit"]
    assert not trace.exists(), trace.read_text()


@pytest.mark.slow
def test_from_a_subfolder_commands_run_at_the_root(user):
    commit(user.repo, {"my app/main.py": ""})
    user.cwd = user.repo / "my app"

    assert "start with: cd 'my app' &&" in refusal(user, "--verify", "test -e main.py")
    ran = run_untouched(user, "--verify", "test -e README.md")

    assert "a.txt" in user.landed(ran)
    assert "in the folder my app/" in user.server.requests[0].prompt


def test_from_a_linked_worktree_with_a_detached_head(user, tmp_path):
    user.cwd = tmp_path / "linked"
    git(user.repo, "worktree", "add", "-q", "--detach", user.cwd)
    head = commit(user.cwd, {"linked.txt": "x"})
    before = fingerprint(user.cwd)

    ran = run_untouched(user)

    assert (ran.json["base"], fingerprint(user.cwd)) == (head, before)
    user("apply", code=0)
    assert (user.cwd / "a.txt").exists()
    assert not (user.repo / "a.txt").exists()


def test_a_shallow_and_sparse_clone(user):
    commit(user.repo, {"in/one": "x", "out/two": "x"})
    clone(user, "--depth=1", "--sparse")
    git(user.repo, "sparse-checkout", "set", "--sparse-index", "in")
    write_files(user.repo, {"in/dirty": "x"})
    script = steps(write("out/three"))

    ran = run_untouched(user, "--include-dirty", "--verify", "test -e out/two && git log", script=script)

    assert user.landed(ran) == {"README.md", "in/one", "in/dirty", "out/two", "out/three"}
    user("apply", code=0)
    assert user.show("HEAD", "out/three") == "x"
    assert not (user.repo / "out").exists()


def test_a_partial_clone_that_lacks_files_is_told_how_to_get_them(user):
    commit(user.repo, {"out/two": "x"})
    git(user.repo, "config", "uploadpack.allowFilter", "true")
    clone(user, "--filter=blob:none", "--sparse")

    shell(user.repo, refusal(user).partition("To download them, type:")[2])

    assert user.landed(run_untouched(user)) == {"README.md", "out/two", "a.txt"}


def test_spaces_and_accents_in_every_path(user, tmp_path, monkeypatch):
    move_to(user, make_repo(tmp_path.resolve() / "Zoë's projet: été", {"lisez moi é.txt": "x"}))
    monkeypatch.setenv("ORCHESTRATE_HOME", str(tmp_path / "mes données" / "ü 1"))

    run_untouched(user, "--setup", "touch 'ça va'", "--verify", "test -e 'ça va'", script=steps(write("ñ o.txt")))

    assert user("diff", "--json").json["files"] == [{"path": "ñ o.txt", "added": 1, "removed": 0}]
    user("apply", code=0)
    assert (user.repo / "ñ o.txt").exists()
    assert user("clean", "--json").json["runs"][0]["kept"] == []


def test_started_from_a_git_hook(user, monkeypatch):
    with monkeypatch.context() as patch:
        for name, path in {"DIR": ".git", "WORK_TREE": "", "INDEX_FILE": ".git/index", "CONFIG": ".git/config"}.items():
            patch.setenv(f"GIT_{name}", str(user.repo / path))
        patch.setenv("GIT_LITERAL_PATHSPECS", "1")
        patch.setenv("GIT_AUTHOR_DATE", "@1000000000 +0000")
        script = steps(bash("touch a.txt && git add -A && git config mine.key 1"))

        ran = run_untouched(user, "--allow", "Bash", "--verify", "git add -A", script=script)

    assert user.landed(ran) == {"README.md", "a.txt"}
    assert git(user.repo, "log", "-1", "--format=%at", ran.json["branch"]) != "1000000000"


def test_with_no_repository_or_no_commit_the_message_has_commands_that_work(user, tmp_path):
    move_to(user, tmp_path.resolve() / "plain")
    write_files(user.repo, {"main.py": ""})
    assert "git init git add -A git commit" in refusal(user)

    git(user.repo, "init", "-q")
    git(user.repo, "config", "user.name", "Ann")
    git(user.repo, "config", "user.email", "ann@example.invalid")
    shell(user.repo, user.run(["a"], code=2).err.partition("Type:")[2])

    assert user.landed(run_untouched(user)) == {"main.py", "a.txt"}


@pytest.mark.slow
def test_a_branch_that_is_taken_or_invalid_is_refused(user):
    git(user.repo, "branch", "team/ann")

    for taken in ("main", "main/more", "team"):
        assert "already exists" in refusal(user, f"--branch={taken}")
    for invalid in ("a b", "-x", "HEAD", "@", "x/", "@{-1}"):
        assert "not a valid branch name" in refusal(user, f"--branch={invalid}")
    assert "a.txt" in user.landed(user.run(["a"], "--branch", "team/é"))


@pytest.mark.parametrize("why", ["checked out", "non-fast-forward"])
@pytest.mark.slow
def test_a_result_branch_that_the_user_takes_over_is_not_moved(user, why):
    seen = {}

    def take_over(_):
        git(user.repo, "switch", "-q", "result")
        if why == "non-fast-forward":
            commit(user.repo, {"mine.txt": "x"})
            git(user.repo, "switch", "-q", "main")
        seen.update(fingerprint(user.repo))
        return write("b.txt")

    ran = user.run(["a", {"id": "b", "blockedBy": ["a"]}], "--branch", "result", script=team(b=[take_over]))

    assert fingerprint(user.repo) == seen
    assert why in " ".join(ran.err.split())
    assert "landed work" in user("clean", "--json").json["runs"][0]["kept"][0]["reason"]
    user("apply", code=0)
    assert (user.repo / "b.txt").exists()


def test_include_dirty_starts_from_the_files_as_they_are(user):
    commit(user.repo, {".gitignore": "*.log\n", "gone": "x"})
    write_files(user.repo, {"README.md": "staged", "new": "x", "debug.log": "x", "forced.log": "x"})
    git(user.repo, "add", "-f", "README.md", "forced.log")
    git(user.repo, "config", "core.fileMode", "false")
    shell(user.repo, "echo edited > README.md; rm gone; chmod +x .gitignore")

    ran = run_untouched(user, "--include-dirty", "--verify", "grep -q edited README.md")

    snapshot = git(user.repo, "diff", "--name-status", "--no-renames", "HEAD", ran.json["base"])
    assert snapshot.split() == ["M", "README.md", "A", "forced.log", "D", "gone", "A", "new"]
    assert [file["path"] for file in user("diff", "--json").json["files"]] == ["a.txt"]


@pytest.mark.slow
def test_submodules_are_filled_from_local_objects_and_are_read_only(user, tmp_path):
    inner, outer = (make_repo(tmp_path / "remotes" / name, {name: "x\n"}) for name in ("inner", "outer"))
    git(outer, *LOCAL, "submodule", "add", "-q", inner, "deep")
    commit(outer, {})
    git(user.repo, *LOCAL, "submodule", "add", "-q", outer, "libs/é one")
    git(user.repo, *LOCAL, "submodule", "add", "-q", inner, "absent")
    commit(user.repo, {})
    git(user.repo, *LOCAL, "submodule", "update", "-q", "--init", "--recursive")
    git(user.repo, "submodule", "deinit", "-q", "absent")
    shutil.rmtree(tmp_path / "remotes")
    nested = "libs/é one/deep/inner"
    script = steps(read(nested), [write(nested, "edited"), write("a.txt")], "Done.", write(nested))

    ran = run_untouched(user, "--verify", f"grep -qx x '{nested}'", script=script)

    assert "1 submodule will be empty" in ran.err
    assert "libs/é one/deep is a submodule" in user.server.requests[3].latest
    assert git(user.repo, "diff", "--name-only", "HEAD", ran.json["branch"]) == "a.txt"


@pytest.mark.slow
@needs("git-lfs")
@pytest.mark.parametrize("storage", [None, "big-files"])
def test_lfs_files_are_real_in_worktrees_and_new_ones_reach_the_user(user, storage):
    git(user.repo, "lfs", "install", "--local")
    if storage:
        git(user.repo, "config", "lfs.storage", f"lfs/{storage}")
    commit(user.repo, {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n", "old.bin": "old data"})
    verify = "grep -q 'old data' old.bin && { test ! -e new.bin || grep -q 'new data' new.bin; }"

    ran = run_untouched(user, "--verify", verify, script=steps(write("new.bin", "new data")))

    assert user.show(ran.json["branch"], "new.bin").startswith("version https://git-lfs")
    user("clean", code=0)
    user("apply", code=0)
    assert (user.repo / "new.bin").read_text() == "new data"


@pytest.mark.slow
def test_a_setup_that_fails_on_the_base_stops_the_run_and_one_that_a_task_breaks_goes_to_repair(user):
    commit(user.repo, {"requirements.txt": "true"})
    assert "--setup fails in a fresh worktree" in refusal(user, "--setup", "false")
    manifest = "requirements.txt"
    script = steps(read(manifest), write(manifest, "echo no such $((6 * 7)); false"), "Done.", write(manifest, ":"))

    ran = run_untouched(user, "--setup", "sh requirements.txt", script=script)

    assert ran.tasks["a"]["attempts"] == 2
    assert "no such 42" in user.server.requests[3].latest


def make_wheel(folder, name, files, requires=()):
    info = f"{name}-1.dist-info"
    needed = "".join(f"Requires-Dist: {each}\n" for each in requires)
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{needed}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return f"{name}-1-py3-none-any.whl"


# A build back end inside the project, so that pip has nothing to download.
BACKEND = """\
import tomllib, zipfile
from pathlib import Path
{make_wheel}
def build_editable(folder, *_, **__):
    requires = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
    return make_wheel(Path(folder), "shop", {{"shop.pth": str(Path("src").resolve())}}, requires)
"""
PYPROJECT = """\
build-system = {{requires = [], build-backend = "backend", backend-path = ["."]}}
project = {{name = "shop", version = "1", dependencies = {}}}
"""


def site_packages(environment):
    return Path(sysconfig.get_path("purelib", "venv", {"base": environment}))


@only_in_full
def test_a_python_project_with_an_editable_install(user, tmp_path, monkeypatch):
    make_wheel(tmp_path / "wheels", "taxes", {"taxes.py": "RATE = 2\n"})
    module, check = "src/shop/__init__.py", "import shop\nassert shop.PRICE == int(open('price').read())\n"
    backend = BACKEND.format(make_wheel=inspect.getsource(make_wheel))
    files = {"pyproject.toml": PYPROJECT.format([]), "backend.py": backend, "check.py": check}
    commit(user.repo, {**files, module: "PRICE = 1\n", "price": "1", ".gitignore": ".venv\n"})
    # Our own pip, run by the new interpreter, saves installing one there.
    pip = Path(importlib.util.find_spec("pip").origin).with_name("__pip-runner__.py")
    setup = (
        f"{sys.executable} -m venv --without-pip env && env/bin/python {pip} install -q --no-index "
        f"--disable-pip-version-check --no-build-isolation --find-links {tmp_path}/wheels -e ."
    )
    venv.create(user.repo / "env", symlinks=True)  # As that leaves it, without the seconds that pip takes.
    write_files(site_packages(user.repo / "env"), {"shop.pth": str(user.repo / "src")})
    write_files(user.repo, {".gitignore": "env\n"})
    monkeypatch.setenv("PATH", f"{user.repo}/env/bin:{os.environ['PATH']}")

    assert "imports 'shop' from your checkout" in refusal(user, "--verify", f"{user.repo}/env/bin/python check.py")

    edits = {module: "import taxes\nPRICE = taxes.RATE\n", "price": "2"}
    script = steps(
        [read(path) for path in (*edits, "pyproject.toml")],
        [write(path, text) for path, text in edits.items()],
        "Done.",
        write("pyproject.toml", PYPROJECT.format(["taxes"])),
    )
    ran = run_untouched(user, "--setup", setup, "--verify", "python check.py", script=script)

    assert "No module named 'taxes'" in user.server.requests[3].latest
    assert ran.tasks["a"]["verified"]
    assert git(user.repo, "diff", "--name-only", "HEAD", ran.json["branch"]).split() == [
        "price",
        "pyproject.toml",
        module,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("module", ["src/shop/__init__.py", "src/shop/prices/__init__.py"])
def test_a_shared_environment_that_imports_the_checkout_stops_the_run(user, tmp_path, monkeypatch, module):
    commit(user.repo, {module: ""})
    shared = tmp_path / "shared"
    venv.create(shared, symlinks=True)
    write_files(site_packages(shared), {"shop.pth": str(user.repo / "src")})
    monkeypatch.setenv("PATH", f"{shared}/bin:{os.environ['PATH']}")

    assert "from your checkout" in refusal(user, "--verify", "python -c 'import shop'")
    assert "from your checkout" in user.run([{"id": "a", "verify": "true"}], code=2).err

    monkeypatch.setenv("PYTHONPATH", str(user.repo / "src"))
    run_untouched(user, "--verify", "python -c 'import shop'")


@needs("npm")
@only_in_full
def test_an_npm_project(user):
    def package(name, *needed):
        return json.dumps({"name": name, "version": "1.0.0", "dependencies": {n: f"file:{n}" for n in needed}})

    check = "require('assert').equal(require('prices'), require('./price.json'))"
    files = {"package.json": package("shop", "prices"), "check.js": check, "price.json": "1"}
    for name, value in {"prices": 1, "taxes": 2}.items():
        files |= {f"{name}/package.json": package(name), f"{name}/index.js": f"module.exports = {value}"}
    commit(user.repo, files)
    (user.repo / "node_modules").mkdir()
    (user.repo / "node_modules/prices").symlink_to("../prices")
    assert "--setup 'npm install'" in refusal(user, "--verify", "node check.js")
    edits = {"prices/index.js": "module.exports = require('taxes')", "price.json": "2"}
    script = steps(
        [read(path) for path in (*edits, "package.json")],
        [write(path, text) for path, text in edits.items()],
        "Done.",
        write("package.json", package("shop", "prices", "taxes")),
    )

    setup = "npm install --offline --no-audit --no-fund --no-update-notifier"
    ran = run_untouched(user, "--setup", setup, "--verify", "node check.js", script=script)

    assert "Cannot find module 'taxes'" in user.server.requests[3].latest
    assert ran.tasks["a"]["verified"]
    assert set(git(user.repo, "diff", "--name-only", "HEAD", ran.json["branch"]).split()) == {*edits, "package.json"}
