"""Glob and Grep. Every test that takes `searcher` runs with ripgrep and without."""

import os
import re
import shutil

import pytest
import trio

from orchestrate.policy.access import ReadsPath
from orchestrate.tools.contract import ToolError
from orchestrate.tools.files import patterns
from tests.support.programs import needs

PATHOLOGICAL = {"pattern": "^(a|aa)+$"}
BAIT = {"bait": "a" * 80 + "é!"}


async def covered(searcher, path="."):
    """The files that both tools see. Each must have some content."""
    listed = await searcher("Glob", pattern="**", path=path)
    assert await searcher("Grep", pattern=".", path=path) == listed
    return [name for name in listed.split("\n") if not name.endswith("ignore")]


def files(names):
    return dict.fromkeys(names.split(), "x")


@pytest.mark.parametrize(
    "rules",
    [
        "*.log\n!keep.log",
        "/a.log\nsrc/b.py",
        "build/",
        "build\n!build/out",
        "build/*\n!build/out",
        "build/**\n!build/deep/",
        "*\n!*/\n!*.py\n!.gitignore",
        "**/deep\nsrc/**/c.py",
        "# a.log\r\n\\#x\r\n\\!y\r\n?.py  \r\n",
        "[ab].*\n![!a].py",
        "[\n/\n!\n[z-a]\n*.LOG",
        "src/*/",
    ],
)
async def test_ignores_what_git_does(searcher, rules):
    searcher.git("init")
    searcher.put(files("a.log keep.log #x !y build/out build/deep/o src/build src/a.log src/b.py src/deep/c.py"))
    searcher.put({".gitignore": rules})
    expected = searcher.git("ls-files", "--others", "--exclude-standard").decode().split()
    assert await covered(searcher) == [name for name in expected if name != ".gitignore"]


async def test_a_question_mark_ignores_one_byte(searcher):
    searcher.put({".gitignore": "?\n雪*", **files("a ø 雪b")})
    assert await covered(searcher) == ["ø"]


async def test_ignore_files_nest_and_rank(searcher):
    searcher.git("init")
    searcher.put(files(".hidden src/a.log src/b.log src/c.log src/d.py src/e.py src/gen/f src/local src/g.tmp"))
    searcher.put(
        {
            "../.gitignore": "*.py",
            ".gitignore": "*.log\n/src/gen/f",
            ".git/info/exclude": "/src/local\n*.tmp",
            "src/.gitignore": "!a.log\n!*.tmp\n!e.py",
            ".ignore": "e.py\n!b.log\n!c.log",
            ".rgignore": "c.log",
        }
    )
    expected = ["src/a.log", "src/b.log", "src/d.py", "src/g.tmp"]
    assert await covered(searcher) == [".hidden", *expected]
    assert await covered(searcher, "src") == expected


async def test_an_ignored_folder_can_be_named_and_a_nested_repository_has_its_own_rules(searcher):
    searcher.git("init")
    searcher.git("init", "inner")
    searcher.put({".gitignore": "vendor/\n*.log", **files("vendor/lib/a vendor/b.log inner/c.log")})
    assert await covered(searcher) == ["inner/c.log"]
    assert await covered(searcher, "vendor") == ["vendor/lib/a"]


@pytest.mark.parametrize("link", [None, "gitdir: ../.git/worktrees/tree\n"])
async def test_a_linked_worktree_uses_the_shared_excludes(searcher, link):
    searcher.git("init")
    searcher.git("commit", "--allow-empty", "-m", "Start")
    searcher.git("worktree", "add", "tree")
    searcher.put({".gitignore": "*", ".git/info/exclude": "/src/local", **files("tree/src/a tree/src/local")})
    searcher.put({"tree/.git": link} if link else {})
    assert await covered(searcher, "tree") == await covered(searcher, "tree/src") == ["tree/src/a"]


async def test_outside_a_repository_only_the_folders_own_rules_count(searcher):
    searcher.put({"../.gitignore": "*", "../.ignore": "*", ".gitignore": "*.log", **files("a b.log x/c.log")})
    assert await covered(searcher) == ["a"]


async def test_the_users_settings_change_nothing(searcher):
    searcher.git("init")
    searcher.put({"../rgrc": "--glob=!a", "../.config/git/ignore": "a", "a": "x"})
    home = searcher.root.parent
    searcher.workspace.environment |= {"RIPGREP_CONFIG_PATH": str(home / "rgrc"), "HOME": str(home)}
    assert await covered(searcher) == ["a"]


async def test_links_and_pipes_are_left_out(searcher):
    searcher.put(files("a ../outside/secret"))
    (searcher.root / "folder").symlink_to("../outside")
    (searcher.root / "file").symlink_to("../outside/secret")
    (searcher.root / "loop").symlink_to(".")
    os.mkfifo(searcher.root / "pipe")
    assert await covered(searcher) == ["a"]
    assert (await searcher("Glob", pattern="folder/*")).startswith("No files")


async def test_odd_names(searcher):
    searcher.put(dict.fromkeys(["-", "-rf", "a b:1:", "line\nbreak", "雪/[x]"], "x"))
    expected = ["-", "-rf", "a b:1:", "line\\nbreak", "雪/[x]"]
    assert await covered(searcher) == expected
    try:
        searcher.put({"\udcff": "x"})
    except OSError:
        pytest.skip("this file system allows only UTF-8 names")
    assert await covered(searcher) == [*expected, "\ufffd"]


async def test_recent_files_come_first_and_long_lists_are_capped(searcher):
    searcher.put({f"{n:03}": "x" for n in range(260)})
    os.utime(searcher.root / "200", (2000, 2000))
    order = ["200", *(f"{n:03}" for n in range(260) if n != 200)]
    names, note = (await searcher("Glob", pattern="*")).split("\n\n")
    assert (names.split(), "of 260 files" in note) == (order[:100], True)
    names, note = (await searcher("Grep", pattern="x")).split("\n\n")
    assert (names.split(), "offset=250" in note) == (order[:250], True)
    assert (await searcher("Grep", pattern="x", offset=250, head_limit=10)).split() == order[250:]
    assert (await searcher("Grep", pattern="x", head_limit=0)).split() == order
    assert await searcher("Grep", pattern="x", offset=260) == "No matches past offset 260."


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.py", ".h.py a.py"),
        ("**/?.py", "a.py src/b.py src/deep/c.py"),
        ("./src/*.{py,ts}", "src/b.py src/d.ts"),
        ("src/**/[c-d].*", "src/d.ts src/deep/c.py"),
        ("src/../a.py", "a.py"),
    ],
)
async def test_glob_patterns(searcher, pattern, expected):
    searcher.put(files(".h.py a.py src/b.py src/d.ts src/deep/c.py"))
    assert (await searcher("Glob", pattern=pattern)).split() == expected.split()


async def test_the_gate_sees_where_a_pattern_leads(searcher, monkeypatch):
    outside = searcher.root.parent / "outside"
    monkeypatch.setenv("HOME", str(outside.parent))
    searcher.put(files("../outside/a"))
    for pattern in ("../outside/*", "x/../../outside/a", f"{outside}/**", "~/outside/*"):
        assert searcher.access("Glob", pattern=pattern) == [ReadsPath(outside)]
        assert await searcher("Glob", pattern=pattern) == str(outside / "a")
    assert searcher.access("Grep", pattern="x", path="../outside") == [ReadsPath(outside, outside)]


@pytest.mark.parametrize(
    "query",
    [
        {"pattern": "^café$"},
        {"pattern": r"^caf\w$"},
        {"pattern": "CAFÉ", "-i": True},
        {"pattern": r"(?<=\n)caf.(?=\nend)", "multiline": True},
    ],
)
async def test_grep_reads_every_encoding_and_skips_binaries(searcher, query):
    text = "top\r\ncafé\r\nend"
    encodings = ["cp1252", "utf-16", "utf-32", "utf-8", "utf-8-sig"]
    searcher.put({"binary": b"\0" + text.encode()} | {name: text.encode(name) for name in encodings})
    result = await searcher("Grep", output_mode="content", **query)
    assert result.split("\n") == [
        *(f"{name}:2:café" for name in encodings),
        "",
        "[Not UTF-8: cp1252 (read as Windows-1252), utf-16 (read as UTF-16-LE), utf-32 (read as UTF-32-LE)]",
    ]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"pattern": "--force$"}, "a:1:--force"),
        ({"pattern": "^$"}, "a:3:"),
        ({"pattern": r"\Atwo\z", "-n": False}, "a:two"),
        ({"pattern": "TWO", "-i": True, "-B": 1}, "a-1---force|a:2:two"),
        ({"pattern": "force|six", "-C": 1}, "a:1:--force|a-2-two|--|a-5-<five>|a:6:six"),
        ({"pattern": "two", "-A": 1}, "a:2:two|a-3-"),
        ({"pattern": "f{e}"}, "a:4:f{e}"),
        ({"pattern": r"\<[[:alpha:]]\p{L}{2}\x{65}\>"}, "a:5:<five>"),
        ({"pattern": r"s(?!\s)i(?=x)"}, "a:6:six"),
        ({"pattern": r"two(?!\s)"}, "a:2:two"),
        ({"pattern": r"two\s*+$"}, "a:2:two"),
        ({"pattern": r"force.two\n", "multiline": True}, "a:1:--force|a:2:two"),
        ({"pattern": r"force\ntwo"}, "No matches. To match a line break, set multiline."),
        ({"pattern": r"force\stwo"}, "No matches."),
        ({"pattern": "f|e", "output_mode": "count"}, "a:3"),
    ],
)
async def test_grep_output(searcher, ending, query, expected):
    searcher.put({"a": "--force\ntwo\n\nf{e}\n<five>\nsix\n".replace("\n", ending), "empty": ""})
    assert await searcher("Grep", **{"output_mode": "content"} | query) == expected.replace("|", "\n")


@pytest.mark.parametrize(
    ("glob", "expected"),
    [("*.py", "a.py src/b.py"), ("src/*.{py,ts}", "src/b.py src/c.ts"), ("!*.py", "src/c.ts"), ("!src", "a.py")],
)
async def test_grep_glob_filters_but_does_not_unignore(searcher, glob, expected):
    searcher.put({".ignore": "gone.py", **files("a.py gone.py src/b.py src/c.ts")})
    assert (await searcher("Grep", pattern="x", glob=glob)).split() == expected.split()
    assert await searcher("Grep", pattern="x", path="gone.py") == "gone.py"


async def test_numbers_and_context_hold_throughout_a_long_file(searcher):
    searcher.put({"a": "".join(f"{n}{'.' * 9000}\n" for n in range(1, 12))})
    for options, expected in [({}, ["a:7"]), ({"-C": 3}, ["a-4", "a-5", "a-6", "a:7", "a-8", "a-9", "a-10"])]:
        result = await searcher("Grep", pattern="^7", output_mode="content", **options)
        assert re.findall(r"(?m)^a.\d+", result) == expected


async def test_a_long_line_is_cut_around_its_match(searcher):
    searcher.put({"a": "x" * 5000 + "needle" + "y" * 5000})
    result = await searcher("Grep", pattern="needle", output_mode="content")
    assert result == f"a:1:{'x' * 100}needle{'y' * 394} [line cut: characters 4901-5400 of 10006]"


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("Grep", {"pattern": "f("}, "not valid: missing \\) at position 2"),
        ("Grep", {"pattern": "((a{999}){999}){999}"}, "smaller counts"),
        ("Grep", {"pattern": "x", "path": "scr"}, "Did you mean 'src'"),
        ("Grep", {"pattern": "x", "path": "src/binary"}, "binary"),
        ("Grep", {"pattern": "x", "glob": "../*"}, "Put the folder in path"),
        ("Glob", {"pattern": "*/../../*"}, "Put the folder in path"),
        ("Glob", {"pattern": "{..,src}/*"}, "Put the folder in path"),
        ("Glob", {"pattern": "{a,b}" * 30}, "too many alternatives"),
        ("Glob", {"pattern": "*", "path": "src/binary"}, "not a directory"),
    ],
)
async def test_bad_requests(searcher, tool, arguments, message):
    searcher.put({"src/binary": b"\0"})
    with pytest.raises(ToolError, match=message):
        await searcher(tool, **arguments)


async def test_a_pathological_pattern_is_given_up(searcher, monkeypatch):
    monkeypatch.setattr(patterns, "SLOW_MATCH_SECONDS", 0.02)
    searcher.put(BAIT)
    with pytest.raises(ToolError, match="too slow"):
        await searcher("Grep", **PATHOLOGICAL)


async def test_globs_with_many_stars_do_not_hang(searcher):
    stars = "*a" * 20 + "[bc]"
    searcher.put({"a" * 100: "x", ".ignore": stars})
    assert (await searcher("Glob", pattern=stars)).startswith("No files")
    assert await covered(searcher) == ["a" * 100]


async def test_a_pathological_pattern_can_be_cancelled(searcher, monkeypatch):
    monkeypatch.setattr(patterns, "SLOW_MATCH_SECONDS", 0.5)
    searcher.put(BAIT)
    with trio.move_on_after(0.05) as scope:
        await searcher("Grep", **PATHOLOGICAL)
    assert scope.cancelled_caught


@needs("rg")
async def test_ripgrep_is_used_and_accepts_the_options(agent):
    log = agent.root.parent / "statuses"
    agent.install_ripgrep(f'"{shutil.which("rg")}" "$@"; echo $? >> "{log}"')
    agent.put({"a": "--x"})
    assert await agent("Glob", pattern="*") == await agent("Grep", pattern="--x") == "a"
    assert await agent("Grep", pattern="y", multiline=True, **{"-i": True}) == "No matches."
    assert log.read_text().split() == ["0", "0", "1"]


async def test_a_broken_ripgrep_is_done_without(agent):
    agent.install_ripgrep("exit 127")
    agent.put(files("a"))
    assert await covered(agent) == ["a"]


async def test_cancelling_ends_ripgrep(agent):
    pipe = agent.root.parent / "alive"
    os.mkfifo(pipe)
    agent.install_ripgrep(f'exec "{shutil.which("sleep")}" 600 3> "{pipe}"')
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: agent("Grep", pattern="x"))
        alive = await trio.open_file(pipe)
        nursery.cancel_scope.cancel()
    async with alive:
        assert await alive.read() == ""  # The pipe ends when its only writer does.
