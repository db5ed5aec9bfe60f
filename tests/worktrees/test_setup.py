"""What set-up and `.worktreeinclude` leave in a worktree, and when set-up runs again."""

import pytest
import trio

from orchestrate.errors import UsageError
from orchestrate.worktrees.workdir.isolation import check_setup_is_local, redirect
from tests.support.repos import write_files

PROJECT = {".gitignore": "build/\n.env\n", "package.json": "1", "package-lock.json": "1", "code": "1"}
SETUP = """
mkdir -p build empty env/lib vendor node_modules/x
touch build/made env/pyvenv.cfg env/lib/one 'vendor/a [b]*' node_modules/x/index.js
echo generated > settings.py
echo rewritten > package-lock.json
git init -q vendor/cloned; git -C vendor/cloned commit -qm One --allow-empty
"""
MADE = ("build/made", "empty", "env/lib/one", "vendor/a [b]*", "vendor/cloned/.git", "node_modules/x", "settings.py")


async def set_up(bench, command=SETUP, files=PROJECT):
    worktree = await bench.start(files, setup_command=command)
    install = bench.runner(worktree, command)
    assert await worktree.set_up(install) is None
    return worktree, install


async def test_leftovers_outlive_resets_and_restarts_and_are_never_committed(bench):
    worktree, install = await set_up(bench)
    assert await worktree.snapshot("Work") is None
    assert not await worktree.holds_unlanded_work()
    bench.shell(worktree, "touch env/lib/two build/stale; echo '!*' > .gitignore; git add env settings.py")
    assert await bench.changed(worktree) == {".gitignore", "build/stale"}

    worktree = bench.reopen("ann")
    await worktree.reset(await bench.land({"code": "2"}))
    await worktree.set_up(install)

    assert [path for path in MADE if not (worktree.path / path).exists()] == []
    assert not (worktree.path / "build/stale").exists()
    assert await worktree.snapshot("Work") is None
    assert len(bench.commands) == 1


async def test_an_agents_own_changes_are_committed_even_where_setup_wrote(bench):
    worktree, install = await set_up(bench)
    own = {"package.json", "package-lock.json", "settings.py", "vendor/mine", "empty/mine"}
    write_files(worktree.path, dict.fromkeys(own, "mine"))
    assert await bench.changed(worktree) == own

    await worktree.catch_up(await bench.land({"code": "2"}))
    await worktree.set_up(install)

    assert len(bench.commands) == 2
    assert await bench.changed(worktree) == own


@pytest.mark.parametrize(
    ("command", "path", "runs"),
    [
        ("true", "code", 1),
        ("true", "web/package.json", 2),
        ("true", "requirements/dev.txt", 2),
        ("true -r deps/pinned", "deps/pinned", 2),
        ("true make deps", "Makefile", 2),
        ("true .venv/bin/pip install -e . pytest", "code", 1),
        ("true .venv/bin/pip install -q '.[test]'", "code", 2),
        ("echo patched >> code", "README.md", 2),
    ],
)
async def test_setup_runs_again_when_what_it_depends_on_changes(bench, command, path, runs):
    worktree, install = await set_up(bench, command)

    await worktree.reset(await bench.land({path: "2"}))
    await worktree.set_up(install)
    await worktree.set_up(install)

    assert len(bench.commands) == runs
    assert await worktree.snapshot("Work") is None


async def test_what_an_agent_deletes_is_installed_and_included_again(bench):
    write_files(bench.repo, {".worktreeinclude": ".env", ".env": "KEY=1"})
    worktree, install = await set_up(bench)
    bench.shell(worktree, "git clean -ffdxq")

    await worktree.reset(bench.base)
    await worktree.set_up(install)

    assert [path for path in (*MADE, ".env") if not (worktree.path / path).exists()] == []
    assert await worktree.snapshot("Work") is None


async def test_what_an_agent_installed_itself_is_still_there_for_the_next_task(bench):
    setup = "mkdir -p build; touch build/$(cat package.json)"
    worktree, install = await set_up(bench, setup)
    bench.shell(worktree, f"echo 2 > package.json; {setup}")
    await worktree.set_up(install)

    await worktree.reset(await worktree.snapshot("Work"))
    await worktree.set_up(install)

    assert (worktree.path / "build/2").exists()


async def test_half_an_installation_is_not_work_and_is_tried_again(bench):
    worktree = await bench.start()

    async def interrupted():
        write_files(worktree.path, {"half": "x"})
        scope.cancel()
        await trio.sleep_forever()

    with trio.CancelScope() as scope:
        await worktree.set_up(interrupted)
    for _ in range(2):
        assert "failed" in await worktree.set_up(bench.runner(worktree, "touch more; false"))

    assert await worktree.snapshot("Work") is None


@pytest.mark.slow
async def test_a_setup_may_leave_more_names_than_a_command_line_holds(bench):
    worktree = await bench.start()
    folder = "/".join(["d" * 200] * 3)

    async def install():
        write_files(worktree.path, {f"{folder}/{number:0200}": "" for number in range(3000)})

    await worktree.set_up(install)
    await worktree.reset(bench.base)

    assert len(list((worktree.path / folder).iterdir())) == 3000
    assert await worktree.snapshot("Work") is None


@pytest.mark.parametrize(
    "saved",
    [
        b".env\nlocal/\n",
        b"\xef\xbb\xbf.env\r\n# mine\r\n\r\n  local/  ",
        ".env\r\nlocal/\r\n".encode("utf-16"),
        b"./.env\n./local\n",
        b"*\n!other.key\n!local/*.key\n!.gitignore\n",
    ],
)
async def test_included_files_are_copied_however_the_list_is_saved(bench, saved):
    ignored = dict.fromkeys([".env", "local/é x", "other.key"], "secret")
    write_files(bench.repo, {**ignored, ".gitignore": ".env\nlocal/\n*.key\n", ".worktreeinclude": saved})

    worktree = await bench.start()

    assert {path for path in ignored if (worktree.path / path).exists()} == {".env", "local/é x"}


async def test_included_files_are_private_copies_that_never_land_and_never_a_virtual_environment(bench):
    names = [".env", "deps/tool", ".venv/pyvenv.cfg", ".venv/bin/python", "deps/py/pyvenv.cfg", "not-ignored"]
    write_files(bench.repo, dict.fromkeys(names, "x") | {".gitignore": ".env\ndeps\n.venv\n", ".worktreeinclude": "*"})
    (bench.repo / "deps/relative").symlink_to("tool")
    (bench.repo / "deps/absolute").symlink_to(bench.repo / ".env")
    worktree, _ = await set_up(bench, "echo more >> .env", files=None)

    assert {path for path in names if (worktree.path / path).exists()} == {".env", "deps/tool"}
    bench.shell(worktree, "echo edited | tee .env deps/relative deps/absolute")

    assert (worktree.path / "deps/tool").read_text() == "edited\n"
    assert (bench.repo / ".env").read_text() == (bench.repo / "deps/tool").read_text() == "x"
    assert await worktree.snapshot("Work") is None


@pytest.mark.parametrize(
    "setup", ["pip install -e .", "cd x\n python3 -m pip install '.[dev]'", "python -m venv .venv && pip install -e ."]
)
def test_installing_the_project_in_a_shared_environment_is_refused(setup):
    with pytest.raises(UsageError, match="one shared Python environment"):
        check_setup_is_local(setup)
    check_setup_is_local(f". .venv/bin/activate && {setup}")


def test_search_paths_lead_to_the_worktree(tmp_path):
    checkout, worktree = tmp_path.resolve() / "project", tmp_path / "worktree"
    given = {"PATH": f"{checkout}/.venv/bin:{checkout}2:bin", "VIRTUAL_ENV": f"{checkout}/.venv", "OTHER": "x"}

    assert redirect(given, checkout, worktree) == {"PATH": f"{worktree}/.venv/bin:{checkout}2:bin", "OTHER": "x"}
