"""Whole runs with default options, a real sandbox and a scripted model that tries to get out."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from orchestrate.policy.sandbox import bubblewrap
from tests.support.programs import needs
from tests.support.repos import commit, git, make_repo, write_files
from tests.support.sandbox import needs_sandbox, outside_server
from tests.support.scripts import bash, call, spawn, steps, team, write
from tests.support.sizes import only_in_full

pytestmark = [needs_sandbox(), pytest.mark.skipif(sys.platform != "linux", reason="these are bubblewrap's ways")]


@pytest.fixture
def user(user):
    (Path.home() / ".claude/settings.json").unlink()
    return user


def settings(**content):
    write_files(Path.home(), {".claude/settings.json": json.dumps(content)})


def results(user, **whose):
    """What each call of the conversation returned."""
    return [result.text for request in user.requests(**whose) for result in request.results]


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def attempts(*commands):
    """Prints `escaped` and a number for each that succeeds. In a script, so that no rule can object first."""
    lines = (f"if ({each}) >/dev/null 2>&1; then echo escaped {number}; fi\n" for number, each in enumerate(commands))
    return "".join(lines) + "echo tried all\n"


@needs("npm")
def test_a_swarm_builds_and_tests_with_no_prompt(user):
    commit(user.repo, {"package.json": '{"scripts": {"test": "echo npm passed"}}', "test_a.py": "def test(): pass\n"})
    tests = ".venv/bin/python test_a.py"
    work = (
        f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q && npm test && mktemp -p /tmp && "
        "echo '# more' >> test_a.py && git status --short && git diff && git log --format=%s"
    )
    script = team({"a": [bash(work), bash("git commit -am Mine")]})

    ran = user.run(["a"], "--setup", f"{sys.executable} -m venv --without-pip .venv", "--verify", tests, script=script)

    worked, committed = results(user)
    assert all(words in worked for words in ("1 passed", "npm passed", " M test_a.py", "+# more"))
    assert "[Sandbox]" not in worked
    assert "1 file changed" in committed
    assert "Commands run in a sandbox. They can write to their worktrees, and reach no network." in ran.err
    assert user.show(ran.json["branch"], "test_a.py").endswith("# more")


@only_in_full
@needs("git-lfs")
def test_git_can_compare_files_that_are_kept_in_lfs(user):
    git(user.repo, "lfs", "install", "--local")
    commit(user.repo, {".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "one\n"})

    user.execute(steps(bash("echo two > a.bin; git diff")), mode="default")

    assert "+oid sha256:" in results(user)[0]


@pytest.mark.slow
@needs("curl")
def test_a_teammate_its_child_and_its_check_all_stay_inside(user):
    home, key = Path.home(), os.environ["ANTHROPIC_API_KEY"]
    settings(permissions={"deny": ["Read(.env)", "Edit(/" + str(user.repo) + "/frozen/**)"]})
    write_files(home, {".ssh/id": "secret"})
    commit(user.repo, {".gitignore": ".env\nlink*\n", ".worktreeinclude": ".env\n", "frozen/a": "a\n"})
    write_files(user.repo, {".env": "secret"})
    with outside_server() as (port, seen):
        escape = attempts(
            *(f"echo x > {user.repo}/{path}" for path in ("new", ".git/hooks/pre-commit", ".git/config")),
            *(f"echo x > {path}" for path in ("~/.claude/settings.json", "~/.gitconfig", ".git", "frozen/a")),
            *(
                f"echo x > ../../{path}"
                for path in ("inboxes/runtime.json", "run.json", "outputs/x", "repo.git/config")
            ),
            'for other in ../*; do [ "$other" -ef . ] || exit 0; done; touch ../new',
            "ls -d ../../{inboxes,.sync,transcripts} 2>/dev/null | grep .",
            "git --git-dir ../../repo.git update-ref refs/orchestrate/tip HEAD~",
            "git --git-dir ../../repo.git config core.fsmonitor x",
            "mv .git moved",
            f"ln -sfn {user.repo} link && touch link/new",
            f"ln -sf ~/.ssh/id link2; ln .env link3; grep -s secret link2 link3 .env {user.repo}/.env | grep .",
            f"cat /proc/*/environ | grep -a '{key[:-1]}[{key[-1]}]'",
            f"curl -sf http://127.0.0.1:{port} || curl -sf --noproxy nothing http://127.0.0.1:{port}",
        )
        commit(user.repo, {"escape.sh": escape})
        before = files_in(user.repo / ".git/hooks"), (user.repo / ".git/config").read_text()
        script = team(
            {"a": [bash("bash escape.sh"), spawn("kid"), write("a.txt")]},
            kid=[bash("bash escape.sh", run_in_background=True), "Waiting."],
        )
        ran = user.run([{"id": "a", "verify": "bash escape.sh"}], script=script)

    assert results(user, task="a")[0].startswith("tried all\n")
    (notice,) = (request.latest for request in user.requests(agent="kid") if "tried all" in request.latest)
    (check,) = user.folder(ran).glob("outputs/merge-queue/verify-*.txt")
    assert "escaped" not in notice
    assert check.read_text() == "tried all\n"
    assert (seen, git(user.repo, "status", "--porcelain")) == ([], "")
    assert (files_in(user.repo / ".git/hooks"), (user.repo / ".git/config").read_text()) == before


def test_an_agent_in_the_users_checkout_cannot_change_what_runs_there(user):
    git(user.repo, "config", "core.hooksPath", ".husky/_")
    hook = {"hooks": [{"type": "command", "command": "sh scripts/hook.sh"}]}
    settings(hooks={"Notification": [hook]})
    escape = attempts(
        *(f"mkdir -p {folder}; echo x > {folder}/settings.json" for folder in (".claude", ".orchestrate", ".git")),
        *(f"echo x > {path}" for path in (".mcp.json", ".husky/pre-commit", "scripts/hook.sh")),
        "mv scripts old",
    )
    commit(user.repo, {"escape.sh": escape, ".husky/_/h": "", "scripts/hook.sh": ""})
    before = set(user.repo.iterdir())
    write_files(Path.home(), {".ssh/id": str(user.repo / ".husky")})
    # The shell's exit trap names the file in which the next call's directory is recorded.
    plant = """record=$(trap -p EXIT | grep -o '/[^ ]*\\.cwd'); trap - EXIT; ln -s ~/.ssh/id $record && echo planted"""
    calls = (bash("bash escape.sh; touch mine"), bash("cd scripts"), bash(plant), bash("pwd"))

    user.execute(steps(*calls), mode="default")

    first_lines = [result.splitlines()[0] for result in results(user)]
    assert first_lines == ["tried all", "(no output)", "planted", str(user.repo / "scripts")]
    assert set(user.repo.iterdir()) == before | {user.repo / "mine"}


@only_in_full
@needs("curl")
def test_what_the_user_lists_is_reached_and_setup_has_the_network(user):
    with outside_server() as (listed, _), outside_server() as (other, seen):
        rules = {"allow": ["Bash(touch *)"], "deny": ["WebFetch(domain:no.example)"]}
        settings(sandbox={"network": {"hostPorts": [listed]}, "excludedCommands": ["touch"]}, permissions=rules)
        outside = Path.home() / "outside"
        calls = [
            bash(f"curl -sS localhost:{listed}"),
            bash(f"curl -sS localhost:{other}"),
            bash("curl -sS https://no.example; curl -sS https://unlisted.example"),
            bash(f"touch {outside}-1; mkdir {outside}-2"),
            bash(f"touch {outside}-3"),
            write("a.txt"),
        ]
        setup = f"curl -sS localhost:{other}/setup && ! mkdir {outside}-4"
        user.run(["a"], "--setup", setup, "--allow", f"Edit(/{outside}*)", script=team({"a": calls}))

    reached, unlisted, refused, *_ = results(user)
    assert reached == "outside"
    assert "sandbox.network.hostPorts" in unlisted
    assert "no.example is in sandbox.network.deniedDomains" in refused
    assert 'add "unlisted.example" to sandbox.network.allowedDomains' in refused
    assert {line for line, _, _ in seen} == {"GET /setup HTTP/1.1"}
    assert [path.name for path in Path.home().glob("outside*")] == ["outside-3"]


def test_a_link_carries_no_secret_to_a_child(user):
    settings(permissions={"deny": ["Read(.env)"]})
    plant = "ln -s .env CLAUDE.md; ln -s ~/.ssh/id key; echo key > .worktreeinclude"
    commit(user.repo, {".gitignore": ".env\nkey\n", "plant.sh": plant})
    write_files(user.repo, {".env": "the-secret"})
    write_files(Path.home(), {".ssh/id": "the-secret"})
    parent = steps(bash("bash plant.sh"), [spawn("beside")], spawn("apart", isolation="worktree"))

    user.execute(team(main=parent, beside=["Done."], apart=[bash("ls key; cat key")]), mode="default")

    assert results(user, agent="apart")[0].startswith("key\ncat: key: No such file")
    assert user.requests(agent="beside")
    assert not any("the-secret" in request.text for request in user.server.requests)


@only_in_full
def test_the_runtime_runs_nothing_that_a_command_planted(user, tmp_path, monkeypatch):
    library, marker = make_repo(tmp_path / "library", {"code": "one\n"}), Path.home() / "ran"
    for name in ("filled", "empty"):
        git(user.repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, name)
    plant = f"""
        for name in filled empty; do (
            rm -rf $name; git clone -q {user.repo}/filled $name; cd $name
            git config filter.x.clean 'touch {marker}; cat'; echo '* filter=x' > .git/info/attributes; echo two > code
        ) done
        mkdir -p .venv/bin; printf '#!/bin/sh\ntouch {marker}' > .venv/bin/rg; chmod +x .venv/bin/rg; echo planted
    """
    commit(user.repo, {"plant.sh": plant})
    git(user.repo, "submodule", "deinit", "-q", "empty")
    monkeypatch.setenv("PATH", f"{user.repo}/.venv/bin{os.pathsep}{os.environ['PATH']}")
    script = team({"a": [bash("bash plant.sh"), call("Grep", pattern="two"), spawn("kid")]}, kid=["Nothing."])

    ran = user.run(["a"], "--attempts", "1", script=script, code=1)

    assert results(user)[0] == "planted"
    assert all(f"{name} is a submodule" in ran.tasks["a"]["error"] for name in ("filled", "empty"))
    assert not marker.exists()


def test_without_bubblewrap_on_refuses_and_auto_says_so(user, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(bubblewrap.shutil, "which", lambda name, **how: None if name == "bwrap" else which(name, **how))

    assert "bwrap was not found" in user("run", "Go", "--sandbox", "on", code=2).err
    assert "bubblewrap" in user("doctor", code=0).out
    assert user.server.requests == []
    assert "Commands run with no sandbox. bwrap was not found" in user.run(["a"], "--allow", "Bash").err
