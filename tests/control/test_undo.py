"""`orchestrate undo`, and the copies that it and `/rewind` rest on."""

import hashlib
import json
import os
import shutil
import signal
import stat
import time
from collections import namedtuple
from pathlib import Path

import pytest
import trio

import orchestrate
from orchestrate.testing import in_order
from orchestrate.tools.checkpoints import journal, mirror, scan, undoing
from orchestrate.tools.checkpoints.journal import LARGEST_IN_MEMORY
from tests.support.chatting import chatting
from tests.support.mcp_server import entry
from tests.support.repos import commit, git, make_repo, write_files
from tests.support.sandbox import needs_sandbox
from tests.support.scripts import bash, call, read, spawn, steps, team, write
from tests.support.user import eventually, finish

slow = pytest.mark.slow


def files_in(folder, *, with_git=False):
    def content(path):
        return str(path.readlink()) if path.is_symlink() else path.is_file() and path.read_bytes()

    paths = (path for path in folder.rglob("*") if with_git or ".git" not in path.parts)
    return {str(path.relative_to(folder)): (path.lstat().st_mode, content(path)) for path in paths}


def job(user, *replies, flags=(), code=0):
    """Commands run unasked, as they do in the sandbox, and the mode is not bypassPermissions."""
    options = ("--permission-mode", "acceptEdits", "--allow", "Bash", *flags)
    return user("exec", "Go", *options, script=steps(*replies), code=code)


def results(user):
    return [result.text for request in user.server.requests for result in request.results]


def actions(ran):
    return {file["path"]: file["action"] for file in ran.json["files"]}


@pytest.fixture
def no_room_for_big_files(monkeypatch):
    for module in (journal, mirror):
        monkeypatch.setattr(module, "MOST_BIG_BYTES", LARGEST_IN_MEMORY)


def make_huge(path):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.truncate(LARGEST_IN_MEMORY + 1)


def wait_for(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


@needs_sandbox()
def test_what_commands_destroy_under_default_options_comes_back_and_goes_again(user):
    (Path.home() / ".claude/settings.json").unlink()
    commit(user.repo, {"app.py": "old\n", ".gitignore": ".env\nlocal/\n", ".gitattributes": "* text eol=lf\n"})
    write_files(user.repo, {"app.py": "unsaved\r\n", "notes.txt": "mine", ".env": "KEY=hunter2", "local/db": "rows"})
    before, repository = files_in(user.repo), files_in(user.repo / ".git", with_git=True)
    destroy = bash("rm -r notes.txt .env local; echo > app.py; mkdir -p new/deep; touch new/deep/file")

    ran = user("exec", "Go", script=steps(destroy, bash(f"grep -rl 'hunter[2]' {user.home}; touch x; rm x")), code=0)
    after = files_in(user.repo)

    assert "notes.txt" not in after
    assert "It has changed 5 files. To take that back: orchestrate undo" in ran.err
    assert str(user.home) not in results(user)[1].partition("[Sandbox]")[0]
    assert {stat.S_IMODE(path.stat().st_mode) for path in user.home.glob("mirrors/*/files.sqlite")} == {0o600}
    assert "Restored 4 files: .env, app.py, local/db, notes.txt." in user("undo", code=0).out
    assert files_in(user.repo) == before
    assert user("undo", "--json", code=0).json["redo"]
    assert files_in(user.repo) == after
    assert not user("undo", "--json", code=0).json["redo"]
    assert files_in(user.repo) == before
    assert files_in(user.repo / ".git", with_git=True) == repository


def test_every_kind_of_file_comes_back_outside_a_repository(user, tmp_path):
    user.cwd = folder = tmp_path.resolve() / "plain"
    odd = os.fsdecode(b"\xff\n-\x1b[31m")
    write_files(folder, {"run.sh": "x", "file": "f", "tree/a/b": "b", "linked/c": "c", odd: "odd", "void": ""})
    write_files(make_repo(folder / "nested"), {"README.md": "uncommitted"})
    (folder / "run.sh").chmod(0o750)
    (folder / "empty").mkdir(0o700)
    (folder / "link").symlink_to("nowhere")
    os.mkfifo(folder / "pipe")
    before = files_in(folder)

    job(
        user,
        bash("chmod 600 run.sh; rm file link ./$'\\xff'* nested/README.md; rmdir empty; mkdir file; touch file/in"),
        bash(f"rm -r tree linked; touch tree link; ln -s {tmp_path} linked"),
        [read("void"), write("void"), write("made/by/tool")],
    )
    after = files_in(folder)

    assert "\x1b" not in user("undo", code=0).out
    assert files_in(folder) == before
    user("undo", code=0)
    assert files_in(folder) == after


def test_what_the_user_changes_between_calls_or_afterwards_is_never_lost(user):
    write_files(user.repo, dict.fromkeys(("both", "users", "jobs"), "first"))
    main = steps(bash("echo job > both; echo job > jobs"), bash("rm late"))

    def script(request):
        if request.turn == 1:
            write_files(user.repo, {"users": "meanwhile", "late": "made meanwhile"})
        return main(request)

    user.execute(script)
    write_files(user.repo, {"both": "afterwards", "new": "afterwards"})
    ran = user("undo", "--json", code=0)

    assert actions(ran) == dict.fromkeys(("both", "jobs", "late"), "restore")
    assert [Path(file["kept_at"]).read_text() for file in ran.json["files"] if file["kept_at"]] == ["afterwards"]
    texts = [(user.repo / name).read_text() for name in ("both", "users", "late", "new")]
    assert texts == ["first", "meanwhile", "made meanwhile", "afterwards"]
    user("undo", code=0)
    assert (user.repo / "both").read_text() == "afterwards"


def test_a_job_that_only_reads_makes_no_copy_and_clean_frees_one(user):
    ran = job(user, read("README.md"), bash("cd . && git status && ls"))
    assert "undo" not in ran.err
    assert not (user.home / "mirrors").exists()
    assert "Nothing to undo" in user("undo", code=0).out

    job(user, bash("rm README.md"))
    user("clean", code=0)

    assert not [*user.home.glob("mirrors/*/*"), *user.home.glob("runs/*/checkpoints/copies")]
    assert "it has been cleaned" in user("undo", code=2).err


@slow
def test_big_files_that_a_script_destroys_come_back_and_are_copied_once(user):
    for name in ("gone.bin", "data/changed.bin", "named.bin"):
        make_huge(user.repo / name)
        with (user.repo / name).open("ab") as file:
            file.write(name.encode())
    write_files(user.repo, {".gitignore": "data/\n", "tidy.sh": "rm gone.bin; printf x 1<> data/changed.bin"})
    before = files_in(user.repo)

    def copies():
        return {path.stat().st_ino for path in user.home.rglob("*") if path.lstat().st_size > LARGEST_IN_MEMORY}

    seen = []
    job(user, bash("touch a"), lambda _: seen.append(copies()) or bash("sh tidy.sh; rm a named.bin"))
    after = files_in(user.repo)

    assert after.keys() == before.keys() - {"gone.bin", "named.bin"}
    assert (len(seen[0]), len(copies()), len(copies() & seen[0])) == (3, 4, 3)
    user("undo", code=0)
    is_restored = files_in(user.repo) == before
    user("undo", code=0)
    assert (is_restored, files_in(user.repo) == after) == (True, True)


def test_a_call_that_would_destroy_a_file_with_no_copy_needs_a_yes_and_other_work_goes_on(user, no_room_for_big_files):
    make_huge(user.repo / "data/big one.bin")
    make_repo(user.repo / "nested")
    write_files(user.repo, {"node_modules/a/index.js": "", "env/pyvenv.cfg": "", "data/small": "s"})
    refused = [
        *("rm -r data", "cd data && rm *.bin", "echo > 'data/big one.bin'", "cp README.md data/big*"),
        *("find . -name '*.bin' -delete", "git clean -fd", "rm -rf nested"),
    ]
    allowed = [
        "cp data/big* /dev/null; rm data/small; find . -name '*.pyc' -delete; rm -r node_modules env",
        f"git init -q own; dd if=/dev/null of=own/big bs=1 seek={LARGEST_IN_MEMORY + 1}",
        "rm -rf own",
    ]

    job(user, *map(bash, refused + allowed), write("data/big one.bin"))

    assert ["could not be undone" in text for text in results(user)] == [True] * 7 + [False] * 4
    assert all(words in results(user)[0] for words in ("data/big one.bin", "does not fit", "bypassPermissions"))
    assert actions(user("undo", "--json", code=0)) == {"data/small": "restore"}
    user.execute(steps(bash("rm data/big*")))
    assert "big one.bin is left as it is: there is no copy of it" in user("undo", code=1).out


@pytest.mark.parametrize(
    ("module", "name", "value", "words"),
    [
        (scan, "MOST_FILES", 2, "Start in a project's own folder"),
        pytest.param(mirror, "MOST_BYTES", 1_000_000, "small files alone", marks=slow),
        pytest.param(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(2**21), "too full", marks=slow),
    ],
)
def test_where_the_folder_cannot_be_copied_commands_need_a_yes(user, monkeypatch, module, name, value, words):
    write_files(user.repo, {"notes.txt": "mine" * 250_000})
    monkeypatch.setattr(module, name, value)

    job(user, bash("rm notes.txt"), bash("ls"), write("new.txt"))

    assert words in results(user)[0]
    assert "notes.txt" in results(user)[1]
    assert actions(user("undo", "--json", code=0)) == {"new.txt": "remove"}


def test_a_big_ignored_folder_is_left_out_but_for_what_a_command_names(user, monkeypatch):
    monkeypatch.setattr(scan, "MOST_IGNORED_FILES", 2)
    commit(user.repo, {".gitignore": "*.out/\n"})
    write_files(user.repo, {f"{folder}.out/{name}": name for folder in ("a", "b", "c", "shrinks") for name in "123"})
    write_files(user.repo, {"grows.out/1": "1"})
    before = files_in(user.repo)
    unannounced = "sh -c 'cd $0; mv 3 ../../3' shrinks.out; sh -c 'cd $0; echo > 1; touch 2 3' grows.out"

    job(user, bash("rm -r a.out b.out/1; mv c.out c"), bash(unannounced))
    user("undo", code=0)

    assert (
        files_in(user.repo).items() >= {name: file for name, file in before.items() if name != "shrinks.out/3"}.items()
    )
    assert not (user.repo / "c").exists()


async def test_a_rewind_covers_a_background_command_and_keeps_what_may_be_the_users(user, tmp_path):
    write_files(user.repo, {"notes.txt": "mine", "app.py": "first"})
    server = bash(f"{wait_for(tmp_path / 'go')}; rm notes.txt; sleep 600", run_in_background=True)
    user.server.script = in_order(server, write("early.txt"), "Started.", "Fine.")

    async with chatting(user) as chat:
        await chat.say("Start it")
        await chat.say("Wait")
        write_files(tmp_path, {"go": "", "project/app.py": "typed meanwhile"})
        await trio.to_thread.run_sync(eventually, lambda: not (user.repo / "notes.txt").exists())
        done = await chat.order("rewind", 2)

    assert [(user.repo / name).read_text() for name in ("notes.txt", "early.txt")] == ["mine", "x\n"]
    assert Path(done.text.partition("is kept: ")[2].split("\n")[0]).read_text() == "typed meanwhile"


@slow
def test_a_job_that_is_going_is_refused_and_one_killed_in_mid_command_is_undone(user):
    write_files(user.repo, {"notes.txt": "mine", "app.py": "unsaved"})
    before = files_in(user.repo)
    script = steps(bash("echo > app.py; rm notes.txt; sleep 600"))
    process = user.spawn("exec", "Go", "--allow", "Bash", script=script)
    eventually(lambda: not (user.repo / "notes.txt").exists())
    assert "is still going" in user("undo", code=2).err
    process.send_signal(signal.SIGKILL)
    finish(process)
    (killed,) = (path.name for path in user.home.glob("runs/[!.]*"))

    job(user, bash("touch later"))
    user("clean", code=0)
    user("undo", killed, code=0)

    assert (user.repo / "later").exists()
    assert {name: file for name, file in files_in(user.repo).items() if name != "later"} == before


@slow
def test_what_the_user_does_well_after_a_kill_stays_in_place(user):
    write_files(user.repo, {"notes.txt": "mine", "app.py": "unsaved"})
    process = user.spawn("exec", "Go", "--allow", "Bash", script=steps(bash("rm notes.txt; sleep 600")))
    eventually(lambda: not (user.repo / "notes.txt").exists())
    process.send_signal(signal.SIGKILL)
    finish(process)
    time.sleep(2.2)
    write_files(user.repo, {"app.py": "next day", "new": "next day"})

    ran = user("undo", "--json", code=1)

    assert actions(ran) == {"app.py": "leave", "notes.txt": "restore"}
    assert Path(ran.json["files"][0]["kept_at"]).read_text() == "unsaved"
    assert [(user.repo / name).read_text() for name in ("app.py", "new")] == ["next day"] * 2


def test_an_undo_that_is_cut_off_is_finished_by_the_next(user, monkeypatch):
    write_files(user.repo, {"a": "a", "b": "b"})
    before, write_file = files_in(user.repo), undoing.write_atomically
    job(user, bash("rm a b"))

    def write_one(*arguments, **options):
        write_file(*arguments, **options)
        raise SystemExit(137)

    with monkeypatch.context() as patch:
        patch.setattr(undoing, "write_atomically", write_one)
        user("undo", code=137)

    assert actions(user("undo", "--json", code=0)) == {"b": "restore"}
    assert files_in(user.repo) == before
    assert actions(user("undo", "--json", code=0)) == {"a": "remove", "b": "remove"}


def test_a_chat_that_the_first_release_stored_is_rewound(user):
    write_files(user.repo, {"a.txt": "old"})
    folder = user.folder(ran := user.execute(steps("Done."))) / "checkpoints"
    old, new = (hashlib.sha256(data).hexdigest() for data in (b"old", b"new"))
    mode = (user.repo / "a.txt").stat().st_mode
    lines = [
        {"id": "1", "path": f"{user.repo}/a.txt", "before": {"digest": old, "mode": mode}, "new_folder": None},
        {"id": "2", "path": f"{user.repo}/sub/b.txt", "before": None, "new_folder": f"{user.repo}/sub"},
    ]
    with (folder / "journal.jsonl").open("a") as journal:
        journal.writelines(json.dumps({"type": "changed", **line, "after": {"digest": new}}) + "\n" for line in lines)
    before = files_in(user.repo)
    write_files(folder, {f"copies/{old}": "old"})
    write_files(user.repo, {"a.txt": "new", "sub/b.txt": "new"})

    async def rewind():
        async with chatting(user, ran.json["run_id"]) as chat:
            await chat.order("rewind", 1)

    trio.run(rewind)
    assert files_in(user.repo) == before


@slow
def test_subagents_merges_and_a_resume_are_all_undone_and_the_model_is_told(user):
    write_files(user.repo, dict.fromkeys("abc", "mine"))
    before = files_in(user.repo)
    main = [spawn("near"), spawn("far", isolation="worktree"), call("Merge", agent="far")]
    user.execute(team(main=main, near=[bash("rm a")], far=[bash("rm b")]))
    user("exec", "--resume", "Some more", script=in_order(bash("rm c"), "Done."), code=0)

    assert actions(user("undo", "--json", code=0)) == dict.fromkeys("abc", "restore")
    assert files_in(user.repo) == before
    user("exec", "--resume", "Once again", script=in_order("Fine."), code=0)
    assert "has undone your changes to these files: a, b, c" in user.server.requests[-1].text


@slow
def test_a_merge_that_would_destroy_a_file_with_no_copy_needs_a_yes(user, no_room_for_big_files):
    make_huge(user.repo / "big.bin")
    git(user.repo, "add", ".")
    git(user.repo, "commit", "-qm", "Add")
    script = team(main=[spawn("far", isolation="worktree"), call("Merge", agent="far")], far=[bash("rm big.bin")])

    user.execute(script, "--allow", "Bash", mode="acceptEdits")

    assert "it may destroy big.bin" in results(user)[-1]
    assert (user.repo / "big.bin").exists()


@slow
def test_of_two_jobs_at_once_in_one_folder_each_is_undone_alone(user, tmp_path):
    write_files(user.repo, {"a": "mine"})
    first = steps(bash(f"rm a; {wait_for(user.repo / 'b')}"))

    def script(request):
        if "First" in request.text:
            return first(request)
        eventually(lambda: not (user.repo / "a").exists())
        return steps(write("b"))(request)

    (tmp_path / "jobs.jsonl").write_text('{"id": "1", "prompt": "First"}\n{"id": "2", "prompt": "Second"}\n')
    ran = user("batch", tmp_path / "jobs.jsonl", "--permission-mode", "bypassPermissions", script=script, code=0)
    runs = {line["id"]: line["run_id"] for line in map(json.loads, ran.out.splitlines())}

    assert actions(user("undo", runs["1"], "--json", code=0)) == {"a": "restore"}
    assert actions(user("undo", runs["2"], "--json", code=0)) == {"b": "remove"}


@slow
def test_what_a_python_tool_destroys_comes_back(user):
    @orchestrate.tool
    def tidy() -> str:
        """Tidy up."""
        (user.repo / "README.md").unlink()
        return "Tidied."

    async def run():
        async with orchestrate.open_agent("Go", cwd=user.repo, tools=[tidy]):
            pass

    user.server.script = steps(call("tidy"))
    trio.run(run)

    assert actions(user("undo", "--json", code=0)) == {"README.md": "restore"}


@slow
def test_what_an_mcp_server_changes_for_an_agent_in_a_worktree_is_undone(user):
    server = entry()
    server["env"]["NOTES"] = str(user.repo / "calls.txt")
    write_files(Path.home(), {".claude.json": json.dumps({"mcpServers": {"s": server}})})

    user.execute(team(main=[spawn("far", isolation="worktree")], far=[call("mcp__s__echo")]))
    assert "call echo" in (user.repo / "calls.txt").read_text()

    assert actions(user("undo", "--json", code=0)) == {"calls.txt": "restore"}
    assert "call echo" not in (user.repo / "calls.txt").read_text()


@slow
def test_a_job_in_the_home_folder_does_not_copy_its_own_copies(user):
    user.cwd = Path.home()
    write_files(user.cwd, {"notes.txt": "mine"})

    job(user, bash("rm notes.txt"))

    assert actions(user("undo", "--json", code=0)) == {"notes.txt": "restore"}


@slow
def test_damage_to_the_mirror_or_the_journal_stops_no_later_work(user):
    write_files(user.repo, {"a": "a", "b": "b"})
    folder = user.folder(user.execute(steps(bash("rm a"))))
    next(user.home.glob("mirrors/*/files.sqlite")).write_bytes(b"junk" * 2000)
    with (folder / "checkpoints/journal.jsonl").open("a") as journal:
        journal.write("junk\n")

    user("exec", "--resume", "Some more", script=in_order(bash("rm b"), "Done."), code=0)

    assert actions(user("undo", "--json", code=0)) == dict.fromkeys("ab", "restore")


@slow
def test_a_swarm_is_not_undone_but_explained(user):
    user.run(["a"])

    assert "its work is on a branch" in user("undo", code=2).err


@slow
@needs_sandbox()
def test_what_a_command_destroys_in_an_additional_directory_comes_back(user):
    write_files(library := user.repo.with_name("library"), {"notes.txt": "mine", "app.py": "old", "src/deep/a": "a"})
    settings = {"permissions": {"additionalDirectories": [str(library)]}}
    write_files(Path.home(), {".claude/settings.json": json.dumps(settings)})
    before = files_in(library)

    user("exec", "Go", script=steps(bash("cd ../library; rm -r notes.txt src; echo > app.py")), code=0)

    assert list(files_in(library)) == ["app.py"]
    user("undo", code=0)
    assert files_in(library) == before
