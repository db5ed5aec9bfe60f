"""Documents and logs whose files are torn, spoiled, edited, or cannot be written."""

from pathlib import Path

import msgspec
import pytest

from orchestrate.store.damage import DamagedError, read_past_damage, set_aside
from orchestrate.store.document import FileDocument
from orchestrate.store.files import WriteError
from orchestrate.store.log import FileLog
from tests.support.damage import DAMAGE, EDITS, alter, files_limited_to


class Note(msgspec.Struct, frozen=True):
    text: str = ""


class Line(msgspec.Struct, frozen=True):
    text: str


LINES = [Line(letter) for letter in "abc"]


@pytest.fixture
async def document(tmp_path):
    for text in ("old", "new"):
        await FileDocument(tmp_path / "note.json", Note()).update(lambda _, text=text: Note(text))
    return FileDocument(tmp_path / "note.json", Note())


@pytest.fixture
async def log(tmp_path):
    log = FileLog(tmp_path / "log.jsonl", Line)
    for line in LINES:
        await log.append(line)
    return log


@pytest.mark.parametrize("kind", DAMAGE)
async def test_a_damaged_document_is_named_and_left_alone_and_an_onlooker_gets_its_latest_value(document, kind):
    spoiled, told = alter(document.path, DAMAGE[kind]), []
    with pytest.raises(DamagedError, match=r"note\.json is damaged"):
        await document.read()

    read_past_damage(told.append)

    assert await document.read() == Note("new")
    assert [damage.path for damage in told] == [document.path]
    with pytest.raises(DamagedError):
        await document.update(lambda _: Note("newer"))
    assert (document.path.read_bytes() if document.path.exists() else None) == spoiled


@pytest.mark.parametrize("kind", DAMAGE)
async def test_no_later_record_hides_what_a_log_has_lost(log, kind):
    alter(log.path, DAMAGE[kind])
    told, long = [], Line("x" * 1000)
    await log.append(long)

    read_past_damage(told.append)

    left = {"truncated": LINES[:1], "garbage": LINES[::2]}.get(kind, [])
    assert (await log.read())[0] == [*left, long]
    assert [damage.path for damage in told] == [log.path]


async def test_a_reader_notices_a_log_that_shrinks_under_it(log):
    _, cursor = await log.read()
    log.path.write_bytes(b"")

    with pytest.raises(DamagedError, match="shorter"):
        await log.read(cursor)


@pytest.mark.parametrize("edit", EDITS)
async def test_files_work_as_an_editor_saves_them(document, log, edit):
    for file in (document, log):
        alter(file.path, EDITS[edit])
    before, cursor = await log.read()
    await log.append(Line("d"))

    assert (before, (await log.read(cursor))[0]) == (LINES, [Line("d")])
    assert (log.salvage().damage, log.torn_lines.exists()) == (None, False)
    assert await document.read() == Note("new")


@pytest.mark.parametrize("torn", [b'{"text": "}', b'{"text": "' + b"x" * 200_000], ids=["short", "long"])
async def test_a_torn_last_line_is_ignored_and_then_moved_aside(log, torn):
    alter(log.path, lambda data: data + torn)
    assert (await log.read())[0] == LINES

    await log.append(Line("d"))

    assert (await log.read())[0] == [*LINES, Line("d")]
    assert log.torn_lines.read_bytes() == torn + b"\n"


async def test_a_write_that_runs_out_of_room_at_any_byte_changes_nothing(document, log):
    before = log.path.read_bytes()
    for room in range(len(b'{"text":"d"}\n')):
        with pytest.raises(WriteError, match=r"Cannot write .*log\.jsonl"), files_limited_to(len(before) + room):
            await log.append(Line("d"))
        with pytest.raises(WriteError, match=r"Cannot write .*note\.json"), files_limited_to(room):
            await document.update(lambda _: Note("newer"))

        assert (log.path.read_bytes(), await document.read()) == (before, Note("new"))

    await log.append(Line("d"))
    assert log.salvage().damage is None
    assert {path.name for path in log.path.parent.iterdir()} == {".sync", "log.jsonl", "note.json"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's device that is always full")
async def test_a_full_disk_is_named_with_the_way_out(tmp_path):
    (tmp_path / "log.jsonl").symlink_to("/dev/full")

    with pytest.raises(WriteError, match=r"log\.jsonl: No space left on device\. Free some space"):
        await FileLog(tmp_path / "log.jsonl", Line).append(Line("a"))


def test_setting_aside_never_replaces_an_earlier_copy(tmp_path):
    file, kept = tmp_path / "file", []
    for content in ("first", "second"):
        file.write_text(content)
        kept.append(set_aside(file, tmp_path))
        file.unlink()

    assert [path.read_text() for path in kept] == ["first", "second"]
