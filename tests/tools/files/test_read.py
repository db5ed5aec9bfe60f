import codecs
import os
import re
import tracemalloc

import pytest

from orchestrate.policy.access import ReadsPath
from orchestrate.tools.contract import ToolError


@pytest.mark.parametrize(
    "content",
    [
        "café\nb\n".encode(),
        "café\r\nb".encode(),
        "café\rb\r".encode(),
        "café\nb\n".encode("utf-8-sig"),
        "café\r\nb\r\n".encode("utf-16"),
        codecs.BOM_UTF16_BE + "café\nb".encode("utf-16-be"),
        "café\nb".encode("utf-32"),
        b"caf\xe9\nb",
    ],
)
async def test_numbers_lines_in_any_encoding(agent, content):
    agent.put({"a": content})
    text, said, _ = (await agent("Read", file_path="a")).partition("\n[This file is not UTF-8.")
    assert (text, bool(said)) == ("1\tcafé\n2\tb", "é".encode() not in content)


async def test_damage_shows_as_replacement_characters(agent):
    agent.put({"a": "é é ".encode() + b"\xff", "b": "x".encode("utf-16") + b"\x00"})
    assert (await agent("Read", file_path="a")).startswith("1\té é \ufffd\n[Some bytes of this file are not UTF-8.")
    assert (await agent("Read", file_path="b")).startswith("1\tx\ufffd\n[This file is not UTF-8.")


@pytest.mark.parametrize(("width", "count", "pages"), [(1, 2000, 1), (1, 4001, 3), (1000, 100, 3)])
async def test_pages_lead_through_the_whole_file(agent, width, count, pages):
    agent.put({"a": ("x" * width + "\n") * count})
    results = [await agent("Read", file_path="a")]
    while more := re.search(r"offset=(\d+)", results[-1]):
        results.append(await agent("Read", file_path="a", offset=int(more[1])))
    assert len(results) == pages
    assert max(map(len, results)) < 50_000
    assert re.findall(r"(?m)^(\d+)\t", "\n".join(results)) == [str(n + 1) for n in range(count)]


async def test_ranges(agent):
    agent.put({"a": "a\nb\nc\n", "empty": ""})
    assert await agent("Read", file_path="a", offset=2, limit=1) == "2\tb\n\n[Lines 2-2 shown. For more, use offset=3.]"
    assert await agent("Read", file_path="a", offset=0) == "1\ta\n2\tb\n3\tc"
    assert await agent("Read", file_path="empty") == "empty is empty."
    with pytest.raises(ToolError, match="only 3 lines"):
        await agent("Read", file_path="a", offset=4)


async def test_a_huge_line_is_cut_without_being_loaded(agent):
    agent.put({"a": b"y" * 2000 + b"\n" + b"x" * 34_000_000 + b"\nend\n"})
    tracemalloc.start()
    try:
        result = await agent("Read", file_path="a")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result == f"1\t{'y' * 2000}\n2\t{'x' * 2000}… [line cut at 2,000 characters]\n3\tend"
    assert peak < 10_000_000
    with pytest.raises(ToolError, match="limit of 32 MB"):
        await agent("Edit", file_path="a", old_string="end", new_string="x")
    assert "skipped by multiline: a" in await agent("Grep", pattern="end", multiline=True)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("src", "directory"),
        ("pipe", "pipe"),
        ("/dev/null", "device"),
        ("image", "binary"),
        ("src/mian.py", "Did you mean 'main.py'"),
        ("scr/main.py", "Did you mean 'src'"),
        ("image/x", "does not exist"),
        ("a\0b", "not a usable path"),
        ("\udcff", "\ufffd does not exist"),
    ],
)
async def test_refusals(agent, path, message):
    agent.put({"src/main.py": "", "image": b"\x89PNG\0"})
    os.mkfifo(agent.root / "pipe")
    with pytest.raises(ToolError, match=message):
        await agent("Read", file_path=path)


async def test_unchanged_needs_the_same_range_content_and_context(agent):
    await agent.put_and_read("a", "one\n")
    assert "unchanged" in await agent("Read", file_path="a")
    agent.context.remove("call-0")  # The notice is still in context, but the text is not.
    assert await agent("Read", file_path="a") == "1\tone"
    assert await agent("Read", file_path="a", limit=5) == "1\tone"
    agent.put({"a": "two\n"})  # Same size and time.
    assert await agent("Read", file_path="a", limit=5) == "1\ttwo"
    await agent("Write", file_path="a", content="three")
    assert await agent("Read", file_path="a", limit=5) == "1\tthree"


def test_access_names_the_target_of_a_link(agent):
    (agent.root / "link").symlink_to("../secret")
    assert agent.access("Read", file_path="link") == [ReadsPath(agent.root.parent / "secret", agent.root / "link")]
