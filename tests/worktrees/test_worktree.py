"""Snapshots, resets and catching up, whatever an agent does with git."""

import shutil

import pytest
import trio

from orchestrate.worktrees.checkout import Checkout
from tests.support.repos import commit, fingerprint, git, make_repo, write_files

HABITS = {
    "staged": "echo half > a; git add a; echo mine > a",
    "committed": "git add -A; git commit -qm One; git commit -qm Two --allow-empty",
    "stashed": "git stash -qu; git stash apply -q",
    "branched": "git checkout -qb topic; git add -A; git commit -qm One",
    "rewound": "git reset -q --soft HEAD~",
    "rebasing": "git add -A; git commit -qm One; ! git rebase -qx false HEAD~",
    "hidden": "git update-index --assume-unchanged a",
    "sparse": "git sparse-checkout set elsewhere",
    "killed": 'touch "$(git rev-parse --git-dir)"/{index,HEAD}.lock',
    "corrupted": 'echo junk > "$(git rev-parse --git-dir)/index"',
    "unlinked": "g=$(git rev-parse --git-common-dir); rm .git; git -C $g worktree prune",
    "reinitialised": "rm .git; git init -q",
}


@pytest.mark.parametrize("habit", HABITS)
async def test_a_snapshot_holds_the_files_and_a_reset_starts_afresh(bench, habit):
    worktree = await bench.start({"a": "old\n", "gone": "x", "sub/kept": "x"})
    bench.shell(worktree, f"echo mine > a; echo new > 'né w'; rm gone; {HABITS[habit]}")

    snapshot = await worktree.snapshot("Work")

    shown = git(bench.repository.path, "-c", "core.quotePath=off", "show", "--name-status", "--format=%P", snapshot)
    assert shown == f"{bench.base}\n\nM\ta\nD\tgone\nA\tné w"
    assert git(bench.repository.path, "show", f"{snapshot}:a") == "mine"
    assert await bench.repository.tip() == bench.base
    assert git(bench.repo, "stash", "list") == ""

    await worktree.reset(bench.base)

    assert git(worktree.path, "status", "--short", "--branch") == "## HEAD (no branch)"
    assert "rebase" not in git(worktree.path, "status")
    assert git(worktree.path, "rev-parse", "HEAD") == bench.base
    assert (worktree.path / "sub/kept").exists()
    assert await worktree.snapshot("Work") is None


async def test_modes_links_and_odd_names_are_committed_and_ignored_files_are_not(bench):
    write_files(bench.repo, {".git/info/exclude": "\ufefflocal\n"})
    write_files(bench.repo.home(), {".config/git/ignore": "personal"})
    worktree = await bench.start({".gitignore": "*.log\n", "run": "x"})
    odd = {"-rf", ":(top)x", "line\nbreak", "*"}
    write_files(worktree.path, dict.fromkeys([*odd, "a.log", "local", "personal", "x/__pycache__/m.pyc"], "x"))
    bench.shell(worktree, "chmod +x run; ln -s run link")

    assert await bench.changed(worktree) == {*odd, "run", "link"}


@pytest.mark.parametrize("name", [".ann", "a..b.lock"])
async def test_any_agents_name_can_name_a_worktree(bench, name):
    await bench.start()
    worktree = await bench.worktree(name)
    bench.shell(worktree, "touch a; git add a")

    assert await bench.changed(bench.reopen(name)) == {"a"}


async def test_catching_up_keeps_the_work_uncommitted_on_the_new_tip(bench):
    worktree = await bench.start({"old": "one\ntwo\nthree\n"})
    bench.shell(worktree, "echo four >> old; touch new; git commit -qam Mine")
    tip = await bench.land(command="mv old renamed")

    assert await worktree.catch_up(tip) == ()

    assert (worktree.path / "renamed").read_text() == "one\ntwo\nthree\nfour\n"
    assert git(worktree.path, "status", "--short") == "M renamed\n?? new"
    assert bench.reopen("ann").base == git(worktree.path, "rev-parse", "HEAD") == tip


@pytest.mark.parametrize(
    ("mine", "landed", "conflicts", "files"),
    [
        ("echo mine > f", "rm f", {"f"}, {"f": b"mine\n"}),
        ("rm f", "echo landed > f", {"f"}, {"f": b"landed\n"}),
        ("mv f a", "mv f b", {"f", "a", "b"}, {"a": b"old\n", "b": b"old\n"}),
        (r"printf '\0mine' > f", r"printf '\0landed' > f", {"f"}, {"f": b"\0landed"}),
    ],
)
async def test_conflicts_without_markers_are_named_and_lose_neither_side(bench, mine, landed, conflicts, files):
    worktree = await bench.start({"f": "old\n"})
    bench.shell(worktree, mine)
    before = await worktree.current_tree()

    assert set(await worktree.catch_up(await bench.land(command=landed))) == conflicts

    assert {path.name: path.read_bytes() for path in worktree.path.glob("?")} == files
    assert git(worktree.path, "rev-parse", "ORIG_HEAD^{tree}") == before


async def test_work_is_unlanded_until_it_is_marked_safe(bench):
    worktree = await bench.start()
    assert not await worktree.holds_unlanded_work()
    write_files(worktree.path, {"a": "x"})
    assert await worktree.holds_unlanded_work()
    await bench.repository.mark_safe(await worktree.snapshot("Work"))
    assert not await worktree.holds_unlanded_work()

    bench.shell(worktree, "git init -q inner; cd inner; touch work; git add work; git commit -qm Work")
    await bench.repository.mark_safe(await worktree.snapshot("Work"))
    assert await worktree.holds_unlanded_work(), "no branch holds the nested repository's files"


async def test_a_reset_never_follows_a_link_into_the_checkout(bench):
    worktree = await bench.start({"src/a": "x"})
    write_files(bench.repo, {"untracked": "mine", "src/untracked": "mine"})
    before = fingerprint(bench.repo)

    for command in (f"rm -r src; ln -s {bench.repo}/src; ln -s {bench.repo} x", f"rm -r $PWD; ln -s {bench.repo} $PWD"):
        bench.shell(worktree, command)
        await worktree.reset(bench.base)

        assert sorted(path.name for path in worktree.path.iterdir()) == [".git", "README.md", "src"]
        assert fingerprint(bench.repo) == before


@pytest.mark.slow
async def test_many_worktrees_are_made_at_once_while_the_user_commits(bench):
    await bench.start()
    commits = []

    async def commit_all_along():
        while True:
            commits.append(await trio.to_thread.run_sync(commit, bench.repo, {"mine": str(len(commits))}))

    async def work(name):
        worktree = await bench.worktree(name)
        write_files(worktree.path, {name: "x"})
        await bench.repository.keep_as_branch(await worktree.snapshot("Work"), f"work/{name}")

    async with trio.open_nursery() as outer:
        outer.start_soon(commit_all_along)
        async with trio.open_nursery() as nursery:
            for number in range(32):
                nursery.start_soon(work, f"w{number}")
        outer.cancel_scope.cancel()

    assert len(git(bench.repo, "branch", "--list", "work/*").split()) == 32
    assert git(bench.repo, "rev-list", f"{bench.base}..main").split() == commits[::-1]
    assert git(bench.repo, "status", "--short") == ""


async def test_settings_reach_the_private_repository_whatever_characters_they_hold(bench):
    key, value = 'filter.a "b".c\\d.clean', ' sed "s/\\t/#;/"\n\tcat '
    git(bench.repo, "config", key, value)

    worktree = await bench.start()

    assert (await worktree.git.run("config", "-z", key)).fields[0].endswith(f"; {value}")


async def test_a_checkout_is_found_afresh_when_a_repository_comes_or_goes(repo):
    (inner := repo / "inner").mkdir()
    assert (await Checkout.find(inner)).root == repo
    make_repo(inner)
    assert (await Checkout.find(inner)).root == inner
    for each in (inner, repo):
        shutil.rmtree(each / ".git")
    assert await Checkout.around(inner) is None


@pytest.mark.parametrize("rule", ["text eol=lf", "text eol=crlf", "text"])
async def test_files_that_are_older_than_a_rule_on_line_endings_are_no_work_until_they_are_edited(bench, rule):
    for name, content in {"dos.txt": b"a\r\nb\r\n", "mixed.txt": b"a\r\nb\n", "edited.txt": b"a\r\n"}.items():
        (bench.repo / name).write_bytes(content)
    git(bench.repo, "add", ".")
    (bench.repo / ".gitattributes").write_text(f"*.txt {rule}\n")
    git(bench.repo, "add", ".gitattributes")
    git(bench.repo, "commit", "-qm", "Add a rule")
    for name in ("dos.txt", "mixed.txt", "edited.txt"):
        git(bench.repo, "update-index", "--assume-unchanged", name)
    worktree = await bench.start({"other": "x"})
    bench.shell(worktree, "touch -d tomorrow *.txt")

    assert await worktree.snapshot("Work") is None

    bench.shell(worktree, "echo more >> edited.txt")

    assert await bench.changed(worktree) == {"edited.txt"}

    bench.shell(worktree, "echo '*.png binary' >> .gitattributes")

    assert await bench.changed(worktree) == {"edited.txt", ".gitattributes"}


async def test_an_agent_that_adds_a_rule_on_line_endings_can_have_files_converted(bench):
    worktree = await bench.start({"dos.txt": "a\r\n"})
    bench.shell(worktree, "echo '*.txt text eol=lf' > .gitattributes; git add --renormalize .")

    assert await bench.changed(worktree) == {".gitattributes", "dos.txt"}
