"""Write and Edit."""

import codecs
import os
import stat

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from orchestrate.policy.access import WritesPath
from orchestrate.tools.contract import ToolError


@pytest.fixture(
    params=[("Write", {"content": "new\n"}), ("Edit", {"old_string": "old", "new_string": "new"})],
    ids=["Write", "Edit"],
)
def change(request, agent):
    """Turns a file that holds "old" into one that holds "new", with either tool."""
    tool, arguments = request.param
    return lambda name: agent(tool, file_path=name, **arguments)


async def edit(agent, content, old, new, **more):
    path = await agent.put_and_read("a", content)
    await agent("Edit", file_path="a", old_string=old, new_string=new, **more)
    return path.read_bytes()


async def test_write_creates_folders_and_counts_as_a_read(agent):
    assert await agent("Write", file_path="x/y/a", content="é a\r\nb\n") == "Created x/y/a."
    result = await agent("Edit", file_path="x/y/a", old_string="b", new_string="c")
    assert result == "Edited x/y/a: replaced 1 occurrence (line 2)."
    assert (agent.root / "x/y/a").read_bytes() == "é a\r\nc\n".encode()
    assert [path.name for path in (agent.root / "x/y").iterdir()] == ["a"]


async def test_needs_a_current_read(agent, change):
    agent.put({"a": "old\n"})
    with pytest.raises(ToolError, match="Read it first"):
        await change("a")
    await agent("Read", file_path="a")
    agent.put({"a": "old!"})
    with pytest.raises(ToolError, match="has changed"):
        await change("a")
    assert (agent.root / "a").read_text() == "old!"
    agent.put({"a": "old\n"})
    (agent.root / "a").touch()
    await change("a")
    assert (agent.root / "a").read_text() == "new\n"


async def test_keeps_mode_and_symlink_and_replaces_at_once(agent, change):
    path = await agent.put_and_read("a", "old\n")
    path.chmod(0o751)
    (agent.root / "link").symlink_to("a")
    with path.open() as earlier_reader:
        await change("link")
        assert earlier_reader.read() == "old\n"
    assert (agent.root / "link").is_symlink()
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new\n", 0o751)


async def test_keeps_hard_links(agent, change):
    (agent.root / "twin").hardlink_to(await agent.put_and_read("a", "old\n"))
    await change("a")
    assert (agent.root / "twin").read_text() == "new\n"


async def test_keeps_the_owner_or_respects_read_only(agent, change):
    path = await agent.put_and_read("a", "old\n")
    if os.geteuid() == 0:
        os.chown(path, 1234, 1234)
        await change("a")
        assert (path.stat().st_uid, path.stat().st_gid) == (1234, 1234)
    else:
        path.chmod(0o444)
        with pytest.raises(ToolError, match="read-only"):
            await change("a")


@pytest.mark.parametrize(("name", "message"), [("pipe", "pipe"), (".", "directory"), ("binary", "binary")])
async def test_refuses_what_is_not_text(agent, change, name, message):
    os.mkfifo(agent.root / "pipe")
    agent.put({"binary": b"old\0"})
    with pytest.raises(ToolError, match=message):
        await change(name)


async def test_of_simultaneous_edits_none_is_lost(agent):
    agent.put({"a": "end"})
    colleagues = [agent.colleague() for _ in range(6)]
    for colleague in colleagues:
        await colleague("Read", file_path="a")
    refusals = []

    async def attempt(colleague):
        try:
            await colleague("Edit", file_path="a", old_string="end", new_string="x end")
        except ToolError as error:
            refusals.append(error)

    async with trio.open_nursery() as nursery:
        for colleague in colleagues:
            nursery.start_soon(attempt, colleague)
    assert (len(refusals), (agent.root / "a").read_text()) == (5, "x end")


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (b"a\r\nb\r\n", "x\ny\nz\n", b"x\r\ny\r\nz\r\n"),
        (b"a\r\nb\nc\rd\n", "new\na\nB\nc\nd\n", b"new\r\na\r\nB\nc\rd\n"),
        (b"a\n", "a\r\nb\r\n", b"a\r\nb\r\n"),
        (b"", "a\n", b"a\n"),
        (b"a\r\nb\n", "", b""),
        ("a\r\n".encode("utf-16"), "é\n", "é\r\n".encode("utf-16")),
        (codecs.BOM_UTF8 + b"a", "b", codecs.BOM_UTF8 + b"b"),
        (codecs.BOM_UTF8 + b"a", "\ufeffb", codecs.BOM_UTF8 + b"b"),
        (b"caf\xe9\n", "café\n€\n", b"caf\xe9\n\x80\n"),
        ("é é ".encode() + b"\x81\n", "é é \ufffd\n€\n", "é é ".encode() + b"\x81\n" + "€\n".encode()),
    ],
)
async def test_write_keeps_the_form_of_the_file(agent, before, content, after):
    path = await agent.put_and_read("a", before)
    assert (await agent("Write", file_path="a", content=content)).splitlines()[0] == "Rewrote a."
    assert path.read_bytes() == after


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\nc\r\nd", "a\nb\nc\nd", "a\nx\ny\nc\nd", b"a\r\nx\ny\nc\r\nd"),
        (b"a\nb\r\nc\n", "b", "b\nx", b"a\nb\r\nx\r\nc\n"),
        (b"a\r\nb\r\nc", "\nb", "", b"a\r\nc"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb", "a\r\nb", "x\r\ny", b"x\r\ny"),
        (b"a", "a", r"\1 \g<0>", rb"\1 \g<0>"),
        (b"\xc3\xa9\xc3\xa9 a\xffb", "a\ufffdb", "x\ufffdé", b"\xc3\xa9\xc3\xa9 x\xff\xc3\xa9"),
        ("say \u201chi\u201d", 'say "hi"', 'shout "ho"', "shout \u201cho\u201d".encode()),
        ("f('a')", "f(\u2018a\u2019)", "f(\u2018a\u2019, \u2018b\u2019)", b"f('a', 'b')"),
        ("it\u2019s it's", "it's", "x", "it\u2019s x".encode()),
        ("it\u2019s", "it\u2019s", "it's", b"it's"),
    ],
)
async def test_edit(agent, before, old, new, after):
    assert await edit(agent, before, old, new) == after


async def test_replace_all_follows_each_line(agent):
    assert await edit(agent, b"aaa\r\naa\n", "aa", "x\ny", replace_all=True) == b"x\r\nya\r\nx\ny\n"


@pytest.mark.parametrize(
    ("content", "old", "new", "message"),
    [
        (b"a\nb\na", "a", "x", r"2 occurrences \(lines 1, 3\).*replace_all"),
        (b"aaa", "aa", "x", "2 occurrences"),
        (b"a", "", "x", "use Write"),
        (b"a", "a", "a", "the same"),
        (b"a", "z", "x", "Read the file again"),
        (b"\tif a:", "    if a:", "x", "whitespace"),
        (b"a\nb", "1\ta\n2\tb", "x", "line numbers"),
        (b"x\ndef f():\n  1", "def f():\n  2", "x", "at line 2"),
        (b"'a'", "\u2018a\u2019", "'a'", "change nothing"),
        (b"caf\xe9 a", " a", "☃", "cannot hold '☃'"),
        ("a".encode("utf-16") + b"\0", "a", "b", "damaged"),
    ],
)
async def test_edit_says_what_to_change(agent, content, old, new, message):
    with pytest.raises(ToolError, match=message):
        await edit(agent, content, old, new)
    assert (agent.root / "a").read_bytes() == content


async def test_edit_creates_nothing(agent):
    with pytest.raises(ToolError, match="does not exist"):
        await agent("Edit", file_path="x/a", old_string="a", new_string="b")
    assert not any(agent.root.iterdir())


def test_access_names_the_target_of_a_link(agent):
    (agent.root / "link").symlink_to("..")
    expected = [WritesPath(agent.root.parent / "a", agent.root / "link/a")]
    assert agent.access("Write", file_path="link/a", content="") == expected
    assert agent.access("Edit", file_path="link/a", old_string="a", new_string="b") == expected


LINES = st.lists(st.tuples(st.text("ab é€\t'\x0c", min_size=1, max_size=3), st.sampled_from(["\n", "\r\n", "\r"])))
ENCODINGS = [
    (b"", "utf-8"),
    (b"", "cp1252"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
]


@given(above=LINES, below=LINES, reach=st.integers(0, 5), encoding=st.sampled_from(ENCODINGS))
def test_edit_changes_no_other_byte(agent, above, below, reach, encoding):
    def file_with(word):
        mark, codec = encoding
        evidence = "déjà vu à Noël, garçon\n" * 50  # Random letters alone would fit any legacy encoding.
        return mark + (evidence + "".join(map("".join, above)) + word + "".join(map("".join, below))).encode(codec)

    def quoted_with(word):
        before, after = ("".join(f"{text}\n" for text, _ in part) for part in (above[-reach:], below[:reach]))
        return before + word + after

    agent.workspace.seen.clear()
    assert trio.run(edit, agent, file_with("OLD"), quoted_with("OLD"), quoted_with("NEWER")) == file_with("NEWER")
