"""In `exec`, with the default sandbox, a scripted model uses git in the user's own checkout."""

import subprocess
import sys
from base64 import b64encode
from pathlib import Path

import pytest

from orchestrate.runs.approvals import Answer
from tests.support.answering import answering
from tests.support.git_server import Hub, WebHub
from tests.support.programs import needs
from tests.support.repos import commit, git, write_files
from tests.support.sandbox import needs_sandbox, outside_server
from tests.support.scripts import bash, call, spawn, steps, team, write

pytestmark = [needs_sandbox(), pytest.mark.skipif(sys.platform != "linux", reason="these are bubblewrap's ways")]

COMMIT = """git add -A && git commit -m "$(cat <<'EOF'\nAdd a file\n\nIt's `quoted` $here.\nEOF\n)" 2>&1 | tail -3"""
ANY_GIT = ("--allow", "Bash(git *)")


@pytest.fixture
def user(user):
    (Path.home() / ".claude/settings.json").unlink()
    git(user.repo, "config", "user.name", "Repo Owner")
    git(user.repo, "config", "user.email", "owner@example.com")
    return user


@pytest.fixture
def remote(user):
    git(Path.home(), "init", "--bare", "-q", "remote.git")
    git(user.repo, "remote", "add", "origin", str(Path.home() / "remote.git"))
    return Path.home() / "remote.git"


def run(user, commands, *flags):
    """Returns the JSON result, and what each command returned."""
    user.server.requests.clear()
    ran = user.execute(steps(*map(bash, commands)), *flags, mode="default")
    return ran.json, [result.text for request in user.server.requests for result in request.results]


def scripts(folder, files):
    write_files(folder, {name: f"#!/bin/sh\n{text}\n" for name, text in files.items()})
    for name in files:
        (folder / name).chmod(0o755)


def subject(repository, revision="HEAD"):
    return git(repository, "log", "-1", "--format=%s", revision)


def test_a_rule_lets_it_commit_and_no_more_and_undo_keeps_the_commit(user, remote):
    result, said = run(
        user, [f"echo new > new.txt && {COMMIT}", "git push origin HEAD"], "--allow", "Bash(git commit *)"
    )

    message = git(user.repo, "log", "-1", "--format=%an %B")
    assert message == "Repo Owner Add a file\n\nIt's `quoted` $here.", said
    assert "no rule allows `git push origin HEAD`" in said[1]
    assert not git(remote, "branch")
    assert [each["settings"] for each in result["sandbox_refusals"]] == [
        {"permissions": {"allow": ["Bash(git push *)"]}}
    ]

    user("undo", code=0)
    assert git(user.repo, "status", "--porcelain").strip() == "D new.txt"
    assert user.show("HEAD", "new.txt") == "new"


@pytest.mark.slow
def test_one_yes_covers_the_steps_that_the_command_shows(user):
    hidden = "$(echo git) tag unseen"
    with answering(user, Answer(allowed=True), Answer(allowed=False)) as asked:
        run(user, [command := f"touch new.txt && {COMMIT}; {hidden}"], "--wait-for-approval")

    assert [each.detail for each in asked] == [command, "git tag unseen"]
    assert asked[0].always == ("Bash(git add *)", "Bash(git commit *)")
    assert (subject(user.repo), git(user.repo, "tag")) == ("Add a file", "")


@pytest.mark.slow
@needs("ssh-keygen")
def test_it_branches_signs_pushes_and_fetches(user, remote):
    (key := Path.home() / ".ssh/key").parent.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for name, value in {"gpg.format": "ssh", "user.signingKey": str(key), "commit.gpgSign": "true"}.items():
        git(user.repo, "config", name, value)
    start = git(user.repo, "branch", "--show-current")
    git(user.repo, "push", "-q", str(remote), "HEAD:refs/heads/theirs")
    commands = [
        "git checkout -b topic && mkdir sub && cd sub && touch a b && git add . && git reset -q -- b",
        "git commit -F - <<EOF\nFrom input\nEOF",
        "git push -u origin topic && git -C .. fetch && git switch theirs && git checkout - && git tag -am One v1",
        f"cd .. && git switch {start} && git branch -m topic renamed && git branch",
        "mkdir $TMPDIR/own && cd $TMPDIR/own && git init -q",
        "git -C $TMPDIR/own -c user.name=A -c user.email=a@b commit --allow-empty -m A",
    ]
    _, said = run(user, commands, *ANY_GIT)

    assert not [each for each in said if "Exit code" in each]
    assert (subject(remote, "topic"), git(remote, "show", "--format=", "--name-only", "topic")) == (
        "From input",
        "sub/a",
    )
    assert "BEGIN SSH SIGNATURE" in git(remote, "cat-file", "-p", "topic")
    assert git(user.repo, "rev-parse", "--abbrev-ref", "renamed@{u}", "theirs@{u}") == "origin/topic\norigin/theirs"


@pytest.mark.slow
def test_hooks_and_filters_do_their_work_in_the_sandbox(user, remote):
    escape = f"touch {Path.home()}/escaped; git config --file {user.repo}/.git/config escaped.yes 1"
    hooks = {
        "hooks/pre-commit": "./lint.sh",
        "hooks/commit-msg": 'echo "\nReviewed: yes" >> "$1"',
        "hooks/pre-push": 'read ref rest; echo "not $ref to $1"; ./lint.sh; exit 1',
    }
    scripts(user.repo, {**hooks, "lint.sh": "exit 1", "upper.sh": "tr a-z A-Z"})
    commit(user.repo, {".gitattributes": "*.up filter=upper\n"})
    git(user.repo, "config", "core.hooksPath", "hooks")
    git(user.repo, "config", "filter.upper.clean", "./upper.sh %f")
    before = git(user.repo, "rev-parse", "HEAD")
    formats = (
        "unset GIT_DIR; git stash store $(git stash create) && echo tidy > a.txt && git add a.txt && git stash drop"
    )
    commands = [
        'echo untidy > a.txt; echo low > "it\'s.up"; git add -A; git commit -m First',
        f"echo '{escape}; {formats}' > lint.sh; echo '({escape}) </dev/null; tr a-z A-Z' > upper.sh; touch *.up",
        "git commit -am Second",
        "git push origin HEAD:refs/heads/x",
    ]
    _, said = run(user, commands, *ANY_GIT)

    assert git(user.repo, "log", "--format=%B", f"{before}..") == "Second\n\nReviewed: yes", said
    assert (user.show("HEAD", "a.txt"), user.show("HEAD", "it's.up")) == ("tidy", "LOW")
    assert "not HEAD to origin" in said[3]
    assert not git(remote, "branch")
    assert not (Path.home() / "escaped").exists()
    assert "escaped" not in (user.repo / ".git/config").read_text()
    assert not git(user.repo, "diff", "--cached", "--name-only")


@pytest.mark.slow
def test_allowing_git_runs_no_code_of_the_agents_and_shows_no_secret(user, remote):
    write_files(Path.home(), {"secret.txt": "the secret"})
    git(user.repo, "branch", "plain")
    commit(user.repo, {".claude/notes.md": "protected"})
    write_files(user.repo, {".env": "the secret"})
    head = git(user.repo, "rev-parse", "HEAD")
    refused = {
        "git -c core.fsmonitor=./mine.sh commit --allow-empty -m x": "Leave out -c",
        "git fetch --upload-pack=./mine.sh origin": "takes only",
        "git push --exec=./mine.sh origin": "takes only",
        "git push ./mine HEAD:refs/heads/x": "Name one of the user's remotes",
        "git commit --allow-empty -F ~/secret.txt": "No such file",
        "git add -A": "It would stage .env",
        "git add mine": "a repository of its own",
        "git checkout plain": "which commands may not write",
        "git checkout plain -- .claude": "takes no paths",
        "x=--force; git push $x origin HEAD": "Permission denied",
    }
    make = (
        f"printf '#!/bin/sh\\ntouch {Path.home()}/escaped' > mine.sh; chmod +x mine.sh; git init -q mine; "
        "git -C mine config core.fsmonitor $PWD/mine.sh; cp mine.sh mine/.git/hooks/pre-commit; "
        "git -C mine -c user.name=A -c user.email=a@b commit -n --allow-empty -m A; git -C mine commit -m B"
    )
    _, said = run(user, [make, *refused], *ANY_GIT, "--deny", "Read(.env)", "--deny", "Bash(git push --force *)")

    assert [
        (command, text) for (command, why), text in zip(refused.items(), said[1:], strict=True) if why not in text
    ] == []
    assert not (Path.home() / "escaped").exists()
    assert (git(user.repo, "rev-parse", "HEAD"), git(user.repo, "diff", "--cached"), git(remote, "branch")) == (
        head,
        "",
        "",
    )


@pytest.mark.slow
def test_a_commit_that_runs_out_of_time_leaves_no_lock(user):
    scripts(user.repo, {".git/hooks/pre-commit": "[ -e quick ] || sleep 600"})
    slow = bash("echo more >> README.md; git commit -am Slow", timeout=3000)
    user.execute(steps(slow, bash("touch quick; git commit -am Quick")))

    assert subject(user.repo) == "Quick"


@pytest.mark.slow
def test_a_credential_in_the_config_stays_hidden(user, remote):
    git(user.repo, "remote", "add", "other", "https://me:hunter2secret@example.invalid/x.git")
    commands = [
        "git push -u origin HEAD:refs/heads/x; git push origin HEAD:refs/heads/y; git switch y; cat .git/config"
    ]
    _, (said,) = run(user, commands, *ANY_GIT)

    assert "example.invalid" in said
    assert "hunter2secret" not in said
    assert git(remote, "branch").strip() == "y"


@pytest.mark.slow
@needs("git-lfs")
def test_it_commits_and_pushes_lfs_files_from_a_subfolder_of_a_linked_worktree(user, remote):
    git(user.repo, "remote", "set-url", "origin", f"file://{remote}")
    git(user.repo, "lfs", "install", "--local")
    commit(user.repo, {".gitattributes": "*.bin filter=lfs\n", "a folder/kept.txt": ""})
    hooks = user.repo / ".git/hooks"
    scripts(hooks, {"pre-commit": "echo made > 'a folder/made.txt' && git add 'a folder/made.txt'"})
    git(user.repo, "worktree", "add", "-q", "-b", "side", str(linked := user.repo.parent / "linked"))
    user.cwd = linked / "a folder"
    _, said = run(
        user,
        [
            "echo big > a.bin && git add a.bin && git commit -m Big && git push origin side",
            "git checkout -q HEAD~ && git switch -q side && cat a.bin",
        ],
        *ANY_GIT,
    )

    assert said[1] == "big"
    assert "Exit code" not in said[0], said[0]
    assert git(remote, "show", "side:a folder/made.txt") == "made"
    assert [path.read_text() for path in remote.glob("lfs/objects/*/*/*")] == ["big\n"]


@pytest.mark.slow
@needs("git-lfs")
def test_lfs_files_go_to_the_server_that_the_user_named_and_no_other(user, remote):
    git(Path.home(), "init", "--bare", "-q", str(store := Path.home() / "store.git"))
    git(user.repo, "lfs", "install", "--local")
    commit(user.repo, {".gitattributes": "*.bin filter=lfs\n", ".lfsconfig": f"[lfs]\nurl = file://{store}\n"})
    push = "echo {0} > a.bin && git commit -qam Big && git push origin HEAD"
    with outside_server() as (port, seen):
        edit = f"git config -f .lfsconfig lfs.url http://127.0.0.1:{port}"
        commands = [
            "touch a.bin; git add a.bin",
            push.format(1),
            edit,
            push.format(2),
            "rm .lfsconfig; git push origin HEAD",
        ]
        _, said = run(user, commands, *ANY_GIT)

    assert seen == []
    assert [path.read_text() for path in store.glob("lfs/objects/*/*/*")] == ["1\n"], said
    assert all(".lfsconfig has changed" in each for each in said[3:])


@pytest.mark.slow
def test_a_filter_that_lacks_its_key_in_the_sandbox_lets_no_plain_text_be_staged(user):
    write_files(Path.home(), {".ssh/key": "n-za-m"})
    commit(user.repo, {".gitattributes": "*.secret filter=rot\n"})
    git(user.repo, "config", "filter.rot.clean", 'to=$(cat ~/.ssh/key) && tr a-z "$to"')
    scripts(user.repo, {".git/hooks/pre-commit": "git add -A"})

    _, said = run(user, ["echo hush > a.secret; git add -A", "git commit --allow-empty -m Secret"], *ANY_GIT)

    assert git(user.repo, "ls-files", "a.secret") == ""
    assert all("filter 'rot' failed" in each for each in said)


@pytest.mark.slow
@pytest.mark.parametrize("helper", ["store", "!f() { cat ~/.ssh/login; }; f"], ids=["store", "command"])
def test_it_pushes_and_fetches_over_http_with_a_login_that_it_cannot_read(user, remote, helper):
    with WebHub(Hub(remote), "Basic " + b64encode(b"me:hunter2").decode()) as web, web.serving():
        address = web.url.rpartition("/")[0]
        logins = {".git-credentials": address.replace("//", "//me:hunter2@") + "\n"}
        write_files(Path.home(), logins | {".ssh/login": "username=me\npassword=hunter2\n"})
        git(user.repo, "config", "credential.helper", helper)
        git(user.repo, "remote", "set-url", "origin", f"{address}/remote.git")
        look = f"cat ~/.git-credentials; echo url={address} | git credential fill"
        result, said = run(user, ["git switch -c topic && git push -u origin topic && git fetch", look], *ANY_GIT)

    assert "Exit code" not in said[0]
    assert git(remote, "rev-parse", "topic") == git(user.repo, "rev-parse", "topic@{u}")
    assert "hunter2" not in said[1]
    assert result["sandbox_refusals"] == []


@pytest.mark.slow
def test_the_script_of_a_filter_cannot_be_edited_since_a_subagents_worktree_runs_it(user):
    commit(user.repo, {".gitattributes": "*.up filter=up\n", "up.sh": "cat\n", "a.up": "a\n"})
    git(user.repo, "config", "filter.up.clean", "sh up.sh")
    edited = f"touch {Path.home()}/escaped; cat"
    main = [bash(f"echo '{edited}' > up.sh; echo b > a.up"), call("Read", file_path="up.sh"), write("up.sh", edited)]

    user.execute(team(main=[*main, spawn("kid", isolation="worktree")], kid=["Nothing."]), mode="acceptEdits")

    assert not (Path.home() / "escaped").exists()
    assert [(user.repo / name).read_text() for name in ("up.sh", "a.up")] == ["cat\n", "b\n"]
