"""A worktree looks like a clone, and its agent can use git there. Whole runs, with the default sandbox."""

import json
from pathlib import Path

import pytest

from orchestrate.worktrees import borrowing
from orchestrate.worktrees.merge.screening import screen
from orchestrate.worktrees.merge.uncommitted import UsersFiles
from tests.support.programs import needs
from tests.support.repos import commit, fingerprint, git, write_files
from tests.support.sandbox import needs_sandbox
from tests.support.scripts import Signal, bash, team
from tests.support.user import eventually, terminal

LIKE_A_CLONE = (
    "git describe --tags --dirty | grep ^v1.0- && git describe | grep ^v1.0- && git merge-base HEAD main && "
    "git log --oneline origin/main..HEAD && git symbolic-ref refs/remotes/origin/HEAD"
)
LINES = "".join(f"hush {number}\n" for number in range(12))


@pytest.fixture(params=[pytest.param(True, marks=needs_sandbox()), pytest.param(False, marks=pytest.mark.slow)])
def either(request, user):
    if request.param:
        (Path.home() / ".claude/settings.json").unlink()
    return user


@pytest.fixture
def sandboxed(user):
    (Path.home() / ".claude/settings.json").unlink()
    return user


def results(user, **whose):
    return [result.text for request in user.requests(**whose) for result in request.results]


def give_history(repo):
    git(repo, "branch", "-M", "main")
    git(repo, "tag", "-a", "-m", "First", "v1.0")
    git(repo, "update-ref", "refs/remotes/origin/main", "HEAD")
    git(repo, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    git(repo, "switch", "-qc", "feature")
    commit(repo, {"old": "old\n", "gone": "x\n", "kept": "kept\n"})


def encrypt(repo):
    git(repo, "crypt", "init")
    commit(repo, {".gitattributes": "*.secret filter=git-crypt diff=git-crypt\n", "a.secret": LINES})


def holds_plain_text(repo):
    commits = git(repo, "rev-list", "--all").split()
    return git(repo, "log", "--all", "--format=%s", "--text", "--no-textconv", "-Ghush", *commits) != ""


def test_an_agent_its_setup_and_its_check_use_git_as_in_a_clone(either):
    user = either
    give_history(user.repo)
    git(user.repo, "remote", "add", "origin", user.repo)
    git(user.repo, "branch", "refs/orchestrate/tip", "main")
    before = fingerprint(user.repo)
    work = [
        "git mv old new && git rm -q gone && git add -A && git commit -qm Mine",
        "git rm -q kept && git restore --staged kept && git checkout -- kept && git switch -qc topic",
        "git mv new newer && git stash -q && ls new && git stash pop -q && git status --short",
    ]
    script = team({"a": [*map(bash, work), bash(LIKE_A_CLONE), bash("git push origin HEAD:main")]})

    ran = user.run(["a"], "--setup", LIKE_A_CLONE, "--verify", LIKE_A_CLONE, script=script)

    *worked, pushed = [result for request in user.requests() for result in request.results]
    assert [each.text for each in worked if each.is_error] == []
    assert "newer" in worked[2].text
    assert pushed.is_error
    assert user.landed(ran) == {"README.md", "kept", "newer"}
    assert "side branch" not in ran.err
    assert fingerprint(user.repo) == before


@pytest.mark.slow
def test_work_in_a_stash_or_on_a_side_branch_is_pointed_out_and_kept_and_is_no_one_elses(either):
    user = either
    put_away = (
        "base=$(git rev-parse HEAD); echo 1 > stashed; git stash -qu; git switch -qc idea; echo 2 > branched; "
        "git add -A; git commit -qm Idea; git checkout -q $base; echo 3 > detached; git add -A; git commit -qm Lone; "
        "git checkout -q $base; touch a.txt"
    )
    script = team({"a": [bash(put_away)], "b": [bash("git stash list; git branch; touch b.txt")]})

    ran = user.run(["a", {"id": "b", "blockedBy": ["a"]}], "--allow", "Bash", script=script)

    assert all(name in user.requests(task="a")[-1].latest for name in ("stash-0", "idea", "detached-"))
    assert not any(word in results(user, task="b")[0] for word in ("stash", "idea"))
    assert user.landed(ran) == {"README.md", "a.txt", "b.txt"}
    assert user("clean", "--json").json["runs"][0]["kept"]
    (kept,) = user.folder(ran).glob("repo.git/side-work/*.git")
    assert str(kept) in ran.err.replace("\n", "")
    git(user.repo, "fetch", "-q", kept, "refs/heads/*:refs/heads/kept/*")
    assert (user.show("kept/stash-0^3", "stashed"), user.show("kept/idea", "branched")) == ("1", "2")


@pytest.mark.slow
@needs_sandbox()
def test_checking_out_an_older_branch_does_not_undo_what_the_task_started_from(sandboxed):
    user = sandboxed
    give_history(user.repo)
    work = bash("git switch -qc fix main; touch a.txt; git add -A; git commit -qm Fix")

    ran = user.run(["a"], script=team({"a": [work, "Done.", bash("git rebase feature")]}))

    assert any("you checked out older history" in request.latest for request in user.requests())
    assert user.landed(ran) == {"README.md", "old", "gone", "kept", "a.txt"}


@pytest.mark.slow
@needs_sandbox()
def test_what_an_agent_configures_never_runs_outside_the_sandbox(sandboxed, tmp_path):
    user, marker = sandboxed, tmp_path / "ran"
    hook = {"hooks": [{"type": "command", "command": f"git status && touch {tmp_path}/hooked"}]}
    write_files(Path.home(), {".claude/settings.json": json.dumps({"hooks": {"PostToolUse": [hook]}})})
    commit(user.repo, {".gitattributes": "*.up filter=up\n", "up.sh": "cat\n", "a.up": "a\n"})
    git(user.repo, "config", "filter.up.clean", "sh ./up.sh %f")
    git(user.repo, "config", "filter.up.smudge", "sh up.sh")
    work = f"git config core.fsmonitor 'touch {marker}'; echo 'touch {marker}; cat' > up.sh; echo b > a.up"

    ran = user.run(["a"], script=team({"a": [bash(work), bash("ls $(git rev-parse --git-dir)/..")]}))

    assert results(user)[1].split() == ["worker-1"]
    assert (tmp_path / "hooked").exists()
    assert not marker.exists()
    assert user.show(ran.json["branch"], "a.up") == "b"


@pytest.mark.slow
@needs("git-crypt")
def test_encrypted_files_are_read_as_text_merged_by_line_and_land_encrypted(either):
    user = either
    encrypt(user.repo)
    begun = {name: Signal() for name in "bc"}

    def once_landed(name):
        def wait(_request):
            begun[name].set()
            eventually(lambda: user.requests(task="after"))
            return "Done."

        return wait

    first = (
        "echo junk >> a.secret; git checkout -- a.secret; sed -i 's/hush 0/hush A/' a.secret; git stash -q; "
        "head -1 a.secret; git stash pop -q; git diff; echo hush new > b.secret; git add -A; git commit -qm Mine"
    )
    script = team(
        {
            "a": [
                begun["b"].then(bash(first)),
                begun["c"].then(bash(f"cat {user.repo}/.git/git-crypt/keys/* | wc -c")),
            ],
            "b": [bash("sed -i 's/hush 11/hush B/' a.secret"), once_landed("b")],
            "c": [
                bash("sed -i 's/hush 0/hush C/' a.secret; git commit -qam Mine"),
                once_landed("c"),
                "Done, with the markers left in.",
                bash("git status --short; sed -i '/^[<=>]/d' a.secret"),
            ],
        }
    )
    check = "touch a.secret; grep -q hush a.secret && git diff --quiet"

    plan = ["a", "b", "c", {"id": "after", "blockedBy": ["a"]}]
    ran = user.run(plan, "-j", 4, "--allow", "Bash", "--verify", check, script=script)

    worked, key_size = results(user, task="a")[:2]
    assert worked.startswith("hush 0\n")
    assert "-hush 0\n+hush A\n" in worked
    assert ("0" in key_size.split()) == ("Commands run in a sandbox" in ran.err)
    assert any("still holds conflict markers" in request.latest for request in user.requests(task="c"))
    assert not any("conflict" in request.latest for request in user.requests(task="b")[1:])
    assert "side branch" not in ran.err
    assert not holds_plain_text(user.repo)
    with terminal(user, "diff") as (_, shown):
        shown.expect("+hush B")
    commit(user.repo, {"a.secret": LINES.replace("hush 5", "hush mine")})
    user("apply", code=0)
    expected = LINES.replace("hush 0", "hush A\nhush C").replace("hush 11", "hush B").replace("hush 5", "hush mine")
    assert (user.repo / "a.secret").read_text() == expected
    assert (user.repo / "b.secret").read_text() == "hush new\n"
    assert not holds_plain_text(user.repo)


@pytest.mark.slow
@needs("git-crypt")
@pytest.mark.parametrize(
    ("work", "exposed"),
    [
        ("git mv a.secret a.txt; echo more >> a.txt", "a.txt"),
        ("cp a.secret copy.txt", "copy.txt"),
        ("rm .gitattributes; echo more >> a.secret", "a.secret"),
        ("git mv a.secret b.secret; echo hush > c.secret; head -1 b.secret | tr h H > other.txt", None),
    ],
)
async def test_no_snapshot_holds_the_text_of_an_encrypted_file(bench, work, exposed):
    encrypt(bench.repo)
    worktree = await bench.start()
    bench.shell(worktree, work)

    await bench.repository.keep_as_branch(snapshot := await worktree.snapshot("Work") or bench.base, "unlanded")

    assert [path for path, _ in await worktree.faults_outside(snapshot)] == ([exposed] if exposed else [])
    assert await worktree.holds_unlanded_work()
    assert not holds_plain_text(bench.repo)


@pytest.mark.slow
@needs("git-crypt")
async def test_where_the_key_is_missing_nothing_new_is_committed_under_an_encrypted_name(bench):
    encrypt(bench.repo)
    git(bench.repo, "crypt", "lock")
    worktree = await bench.start()
    bench.shell(worktree, "echo hush > new.secret; git mv a.secret b.secret; touch plain")

    assert await bench.changed(worktree) == {"a.secret", "b.secret", "plain"}


@pytest.mark.slow
@needs("git-crypt")
async def test_an_old_version_that_is_checked_out_undecoded_is_not_encrypted_twice(bench):
    encrypt(bench.repo)
    worktree = await bench.start({"a.secret": "newer\n"})
    bench.shell(worktree, "git cat-file blob HEAD~:a.secret > a.secret")

    snapshot = await worktree.snapshot("Work")

    assert git(bench.repository.path, "rev-parse", f"{snapshot}:a.secret") == git(
        bench.repo, "rev-parse", "HEAD~:a.secret"
    )


async def test_filters_and_drivers_find_their_scripts_and_settings_in_the_users_checkout(bench):
    """As with transcrypt, `rot` has its script and its key in the git directory, and reads the file by name."""
    scripts = {
        ".git/crypt/rot": 'tr a-z "$(git config rot.key)" < "${1:-/dev/stdin}"',
        "tools/strip it.sh": "grep -v ^output",
        "tools/longest.sh": '[ $(wc -c < "$1") -ge $(wc -c < "$2") ] || cp "$2" "$1"',
        ".git/info/exclude": "tools\n",
    }
    write_files(bench.repo, scripts)
    settings = {
        "rot.key": "n-za-m",
        "filter.rot.clean": 'sh "$(git rev-parse --git-common-dir)"/crypt/rot %f',
        "filter.rot.smudge": "sh .git/crypt/rot",
        "filter.strip.clean": "sh 'tools/strip it.sh' %f",
        "merge.longest.driver": "sh tools/longest.sh %A %B",
        "merge.ours.driver": "true",
    }
    for key, value in settings.items():
        git(bench.repo, "config", key, value)
    rules = "*.rot filter=rot\n*.nb filter=strip\nlong merge=longest\nours merge=ours\nunion merge=union\n"
    worktree = await bench.start({".gitattributes": rules, "a.rot": "abc\n", "long": "", "ours": "", "union": ""})
    bench.shell(worktree, r"cat a.rot > b.rot; printf 'code\noutput\n' > a.nb; echo longest | tee long ours union")

    assert await worktree.catch_up(await bench.land(command="echo tip | tee long ours union")) == ()

    snapshot = await worktree.snapshot("Work")
    held = [
        git(bench.repository.path, "show", f"{snapshot}:{name}") for name in ("b.rot", "a.nb", "long", "ours", "union")
    ]
    assert held == ["nop", "code", "longest", "tip", "tip\nlongest"]
    assert (worktree.path / "b.rot").read_text() == "abc\n"


async def test_a_refresh_brings_new_refs_and_keeps_the_agents_own(bench):
    git(bench.repo, "branch", "deleted")
    worktree = await bench.start({"a": "1\n"})
    bench.shell(worktree, "git branch mine; git pack-refs --all; echo 2 > a; git stash -q")
    git(bench.repository.path, "pack-refs", "--all")
    git(bench.repo, "branch", "-D", "deleted")
    commit(bench.repo, {"b": "new\n"})
    git(bench.repo, "tag", "v2")

    await bench.repository.refresh()
    await worktree.recover()

    bench.shell(worktree, "git show v2:b mine; git stash pop")
    assert await bench.repository.tip() == bench.base
    assert "deleted" not in git((await bench.worktree("bob")).path, "branch")


@pytest.mark.slow
async def test_a_shallow_clone_that_is_deepened_shows_its_history_after_a_refresh(bench):
    give_history(origin := bench.repo)
    git(origin.parent, "clone", "-q", "--depth=1", origin.as_uri(), "clone")
    bench.repo = origin.parent / "clone"
    worktree = await bench.start()
    bench.shell(worktree, "git log --all; git rev-parse origin/feature")
    git(bench.repo, "fetch", "-q", "--unshallow", "--tags")

    await bench.repository.refresh()
    await worktree.recover()

    assert git(worktree.path, "describe").startswith("v1.0-1-")


@pytest.mark.slow
def test_borrowed_refs_that_the_user_prunes_in_mid_run_stop_nothing(user, monkeypatch, tmp_path):
    def no_links(*_):
        raise OSError

    def prune(_request):
        git(user.repo, "branch", "-D", "doomed")
        git(user.repo, "tag", "-d", "doomed-tag")
        git(user.repo, "reflog", "expire", "--expire=now", "--all")
        git(user.repo, "gc", "-q", "--prune=now")
        return bash("touch a.txt; git add -A; git commit -qm Mine; git stash; git cat-file -t doomed")

    monkeypatch.setattr(borrowing, "_link_all", no_links)
    git(user.repo, "switch", "-qc", "doomed")
    commit(user.repo, {"doomed": "x"})
    git(user.repo, "tag", "-am", "Doomed", "doomed-tag")
    git(user.repo, "switch", "-q", "-")

    ran = user.run(["a", {"id": "b", "blockedBy": ["a"]}], "--allow", "Bash", script=team({"a": [prune]}))

    assert "fatal" in results(user, task="a")[0]
    assert user.landed(ran) == {"README.md", "a.txt", "b.txt"}
    user("apply", code=0)


@pytest.mark.slow
def test_without_a_sandbox_git_is_allowed_only_where_it_stays_in_the_worktree(user):
    refused = [f"git -C {user.repo} commit -m x", f"cd {user.repo} && git stash", "git commit -S -m x", "git push"]
    refused += ["git mv README.md .claude/settings.json", "GIT_DIR=.. git add -A", "git -c core.pager=x stash"]

    user.run(["a"], script=team({"a": [*map(bash, refused), bash("git mv README.md a.txt")]}))

    assert ["Permission" in text for text in results(user)] == [True] * len(refused) + [False]


@pytest.mark.slow
@needs_sandbox()
@needs("git-crypt")
def test_git_does_not_decrypt_a_file_that_a_rule_hides(sandboxed):
    user = sandboxed
    encrypt(user.repo)
    look = "git show HEAD | grep -ac hush; grep -rl hush ../../repo.git | wc -l; git add README.md && touch a.txt"
    commit(user.repo, {"look.sh": look.replace("show HEAD", "show HEAD~").replace("hush", "hus[h]")})

    user.run(["a"], "--deny", "Read(*.secret)", script=team({"a": [bash("sh look.sh 2>/dev/null")]}))

    assert results(user)[0].split()[:2] == ["0", "0"]


@pytest.mark.slow
@needs_sandbox()
def test_in_the_sandbox_git_runs_the_filters_that_it_can_and_does_without_the_others(sandboxed):
    user = sandboxed
    write_files(user.repo, {"hidden.sh": "tr a-z A-Z", ".git/info/exclude": "hidden.sh"})
    settings = {"strip.clean": "grep -v ^output", "up.clean": "sh hidden.sh", "up.smudge": "cat", "up.required": "true"}
    for key, value in settings.items():
        git(user.repo, "config", f"filter.{key}", value)
    commit(user.repo, {".gitattributes": "*.nb filter=strip\n*.up filter=up\n", "a.nb": "code\n"})
    work = "echo output >> a.nb; echo new > a.up; git add -A && git status --short"

    ran = user.run(["a"], script=team({"a": [bash(work)]}))

    assert results(user)[0].split() == ["A", "a.up"]
    assert user.show(ran.json["branch"], "a.up") == "NEW"


@pytest.mark.slow
@needs_sandbox()
@needs("git-lfs")
def test_an_agent_restores_and_stashes_files_that_are_kept_in_lfs(sandboxed):
    user = sandboxed
    git(user.repo, "lfs", "install", "--local")
    commit(user.repo, {".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "one\n"})
    work = "echo two > a.bin; git stash -q; cat a.bin; git stash pop -q; cat a.bin; git commit -qam Two"

    user.run(["a"], script=team({"a": [bash(work)]}))
    user("apply", code=0)

    assert results(user)[0].split() == ["one", "two"]
    assert (user.repo / "a.bin").read_text() == "two\n"


async def test_a_launcher_in_a_filter_or_a_merge_driver_finds_the_users_program(bench):
    """As with npx, no word of the command is the program's path. As npm's driver does, it writes to `%P`."""
    tools = {"tools/up": 'tr a-z A-Z < "$1"', "tools/both": 'cat "$1" "$2" > "$3"; cp "$3" "$1"'}
    git(bench.repo, "config", "filter.up.clean", "t=up; sh tools/$t %f")
    git(bench.repo, "config", "merge.both.driver", "t=both; sh tools/$t '%A' %B %P")
    rules = "*.up filter=up\nlock merge=both\n"
    worktree = await bench.start({**tools, ".gitattributes": rules, "a b/lock": "users\n"})
    bench.shell(worktree, "echo 'echo planted' | tee tools/*; cd 'a b'; echo mine | tee lock \"it's.up\"")

    assert await worktree.catch_up(await bench.land({"a b/lock": "tip\n"})) == ()

    snapshot = await worktree.snapshot("Work")
    held = [git(bench.repository.path, "show", f"{snapshot}:a b/{name}") for name in ("it's.up", "lock")]
    assert held == ["MINE", "tip\nmine"]
    assert git(bench.repo, "status", "--porcelain") == ""

    write_files(bench.repo, {"a b/lock": "edited\n"})
    await UsersFiles(bench.repository).merge_into_files(bench.base, worktree.base, only_if_clean=True)
    assert (bench.repo / "a b/lock").read_text() == "edited\ntip\n"


@pytest.mark.slow
@needs_sandbox()
def test_a_password_in_the_command_of_a_filter_or_a_driver_is_hidden(sandboxed):
    user = sandboxed
    git(user.repo, "config", "filter.rot.clean", "sh -c 'tr a-z n-za-m' -k hunter2")
    git(user.repo, "config", "filter.rot.smudge", "sh -c 'tr n-za-m a-z' -pass pass:hunter2")
    git(user.repo, "config", "filter.rot.required", "true")
    git(user.repo, "config", "merge.rot.driver", "tool --password=hunter2 %A")
    git(user.repo, "config", "--global", "diff.rot.textconv", "tool --passphrase hunter2")
    commit(user.repo, {".gitattributes": "*.rot filter=rot\n", "a.rot": "abc\n"})
    look = f"grep -rls 'hunte[r]2' ~/.gitconfig {user.repo}/.git ../../repo.git; cp a.rot b.rot; git status --short"

    ran = user.run(["a"], script=team({"a": [bash(look)]}))

    assert results(user)[0].split("\n[Sandbox]")[0] == "?? b.rot"
    assert user.show(ran.json["branch"], "b.rot") == "nop"


@pytest.mark.slow
@needs("git-crypt")
async def test_a_file_of_keys_may_land_only_if_it_is_encrypted(bench):
    git(bench.repo, "crypt", "init")
    git(bench.repo, "config", "filter.vault.clean", "false")
    worktree = await bench.start({".gitattributes": ".env filter=git-crypt\n.netrc filter=vault\n"})
    bench.shell(worktree, "echo A=1 > .env; echo B=2 > .env.local; echo C=3 > .netrc")

    problems = await screen(worktree, await worktree.snapshot("Work"))

    assert [each.split()[0] for each in problems] == [".env.local", ".netrc"]
