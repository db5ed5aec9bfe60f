"""What goes back to its author before any check runs."""

import pytest

from orchestrate.worktrees.git import GitError
from orchestrate.worktrees.merge.screening import MAX_FILE_BYTES, screen
from tests.support.repos import git, make_repo, write_files

PEM = "-----BEGIN RSA " + "PRIVATE KEY-----"


async def problems(worktree):
    return await screen(worktree, await worktree.snapshot("Work"))


async def refused(worktree):
    return {problem.split()[0] for problem in await problems(worktree)}


async def test_keys_and_markers_are_found_in_added_lines(bench):
    worktree = await bench.start({".gitattributes": "*.lock -diff\n", "old": f"{PEM}\none\n"})
    bad = {
        "key.pem": f"{PEM}\r\nMIIE\r\n",
        "inline.py": f'KEY = """{PEM}\nMIIE\n',
        "account.json": f'{{"key": "{PEM}\\n{"A" * 64}"}}',
        "aws": "AKIA" + "B" * 16,
        "github": "token: ghp_" + "a" * 36,
        "merged": "<<<<<<< HEAD\na\n",
        "nested": "<<<<<<<< 0123abcd:file\na\n",
        "yarn.lock": ">>>>>>> theirs\n",
    }
    fine = {
        "old": f"{PEM}\none\ntwo\n",
        "parser.py": f'HEADER = "{PEM}"\n',
        "example": "AKIAIOSFODNN7EXAMPLE sk-ant-placeholder",
        "doc.rst": "Install\n=======\n>>> 1\n<<<<<<<<<<<< look\n",
        "picture": bytes(range(256)),
    }
    write_files(worktree.path, bad | fine)

    assert await refused(worktree) == set(bad)


async def test_huge_files_key_files_and_environments_are_refused_unless_they_were_there(bench):
    huge = b"\n".rjust(MAX_FILE_BYTES + 1, b"\0")
    worktree = await bench.start({"data": huge, "fixtures/id_rsa": "fake"})
    bench.shell(worktree, "mv data moved; mv fixtures samples")
    write_files(worktree.path, {".env.example": "KEY="})
    assert await problems(worktree) == []

    write_files(worktree.path, {"big": huge + b"x", "limit": huge[1:], "a/.env": "x", "env/pyvenv.cfg": "x"})
    assert await refused(worktree) == {"big", "a/.env", "env"}

    write_files(worktree.path, {".gitignore": "big\n.env\nenv\nlimit\n"})
    assert await problems(worktree) == []


async def test_a_forgotten_divider_is_found_however_many_attempts_later(bench):
    worktree = await bench.start({"f": "old\n"})
    write_files(worktree.path, {"f": "mine\n"})
    await worktree.catch_up(await bench.land({"f": "landed\n"}))
    write_files(worktree.path, {"f": "landed\n=======\nmine\n"})
    await worktree.catch_up(await bench.land({"other": "x"}))

    assert await refused(worktree) == {"f"}


async def test_a_file_that_a_folder_displaced_does_not_land_under_its_temporary_name(bench):
    worktree = await bench.start()
    write_files(worktree.path, {"config": "mine"})
    (aside,) = await worktree.catch_up(await bench.land({"config/main": "landed"}))

    assert await refused(worktree) == {aside}
    (worktree.path / aside).rename(worktree.path / "config/mine")
    assert await problems(worktree) == []


async def test_a_nested_repository_is_refused(bench):
    worktree = await bench.start()
    bench.shell(worktree, "git init -q inner; touch inner/a")
    with pytest.raises(GitError, match="inner/"):
        await worktree.snapshot("Work")

    bench.shell(worktree, "cd inner; git add a; git commit -qm One")
    assert await refused(worktree) == {"inner"}

    bench.shell(worktree, "rm -rf inner/.git")
    assert (await problems(worktree), await bench.changed(worktree)) == ([], {"inner/a"})


@pytest.fixture
def with_submodule(bench, tmp_path):
    library = make_repo(tmp_path / "library", {"code": "one\n"})
    git(bench.repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "libs/one")
    git(bench.repo, "commit", "-qm", "Add a submodule")


@pytest.mark.usefixtures("with_submodule")
async def test_any_change_to_a_submodule_is_refused_and_undone_by_a_reset(bench):
    worktree = await bench.start()

    for change in ("echo two > code", "touch new", "echo two > code; git commit -qam Two", "rm -r $PWD"):
        bench.shell(worktree, f"cd libs/one; {change}")
        assert await refused(worktree) == {"libs/one"}
        assert await worktree.holds_unlanded_work()

        await worktree.reset(bench.base)
        assert (worktree.path / "libs/one/code").read_text() == "one\n"
        assert await problems(worktree) == []


@pytest.mark.usefixtures("with_submodule")
async def test_building_or_importing_a_submodule_does_not_change_it(bench):
    worktree = await bench.start()
    await worktree.set_up(bench.runner(worktree, "touch libs/one/built.so"))
    await worktree.reset(bench.base)
    write_files(worktree.path, {"libs/one/__pycache__/code.pyc": "x"})

    assert await problems(worktree) == []
    assert (worktree.path / "libs/one/built.so").exists()


@pytest.mark.usefixtures("with_submodule")
async def test_a_submodule_that_the_user_lacks_may_be_fetched_by_setup_but_not_written_to(bench):
    git(bench.repo, "submodule", "deinit", "-q", "--all")
    worktree = await bench.start()
    bench.shell(worktree, "touch libs/one/mine")
    assert await refused(worktree) == {"libs/one"}
    bench.shell(worktree, "rm libs/one/mine")

    fetch = "git -c protocol.file.allow=always submodule update --init"
    assert await worktree.set_up(bench.runner(worktree, fetch)) is None

    assert await problems(worktree) == []
    bench.shell(worktree, "echo two > libs/one/code")
    assert await refused(worktree) == {"libs/one"}
