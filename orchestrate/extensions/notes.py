"""A folder of notes in Markdown, with an index. Agents in any number of processes share it, and users edit it by hand.

The notes are the truth. The index is brought in line with them whenever it is read, so a writer that is killed between
the two, or a user who adds or deletes a file, leaves nothing to repair.
"""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

import msgspec
import trio

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.extensions.front_matter import parse_page
from orchestrate.extensions.instructions import read_text
from orchestrate.formats import as_written
from orchestrate.store.files import make_private_folder, real_path, write_atomically
from orchestrate.store.locks import Mutex
from orchestrate.text import one_line, plural, well_formed

NoteType = Literal["user", "feedback", "project", "reference"]

INDEX = "MEMORY.md"
INDEX_LINES = 200
INDEX_BYTES = 25_000
DESCRIPTION_CHARACTERS = 150
_NEW_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_ENTRY = re.compile(r"\s*+[-*]\s++\[[^\]]*+\]\((?:\./)?([^/)]+)\.md\)", re.I)
_FRONT_MATTER = re.compile(r"\s*+(?:#[^\n]*+\s++)?---+\s*+[\w-]+ *+:")
_KEYS = {key: key for key in ("name", "description", "type")}


class NoteError(OrchestrateError):
    pass


@dataclass(frozen=True)
class Note:
    name: str
    """The name of its file, without the suffix."""
    type: str
    description: str
    body: str

    @property
    def version(self) -> str:
        return hashlib.sha256(msgspec.json.encode([self.type, self.description, self.body])).hexdigest()[:8]

    @property
    def entry(self) -> str:
        return f"- [{re.sub(r'[][]', '', self.name)}]({quote(self.name)}.md): {self.description}"

    @property
    def file_text(self) -> str:
        description = msgspec.json.encode(self.description).decode()
        return f"---\nname: {self.name}\ndescription: {description}\ntype: {self.type}\n---\n{self.body}\n"


class ConflictError(NoteError):
    def __init__(self, present: Note) -> None:
        super().__init__(f"The note {present.name} holds something that this would lose.")
        self.present = present


@dataclass
class Contents:
    notes: dict[str, Note] = field(default_factory=dict)
    """By name in lower case, oldest first."""
    index: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def shown_index(self) -> str:
        """As much as a model is given."""
        lines, size = [], 0
        for line in self.index[:INDEX_LINES]:
            if (size := size + len(line.encode()) + 1) > INDEX_BYTES:
                break
            lines.append(line)
        if left_out := len(self.index) - len(lines):
            limit = f"{INDEX_LINES} lines and {INDEX_BYTES // 1000} KB"
            lines.append(
                f"(The index is cut here, at its limit of {limit}, which leaves out {plural(left_out, 'line')}.)"
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class NoteFolder:
    folder: Path
    may_read: Callable[[Path], bool] = lambda _: True
    """Gets where a file really is."""

    def read(self) -> Contents:
        """It blocks, and takes no lock. A broken file is a problem, never an exception."""
        contents, files = Contents(), self._files()
        index_file = files.pop(Path(INDEX).stem.lower(), None)
        for key, path in files.items():
            try:
                contents.notes[key] = _parse(path, self._text(path))
            except UsageError as error:
                contents.problems.append(str(error))
        try:
            lines = self._text(index_file).strip().splitlines() if index_file else []
        except UsageError as error:
            lines = []
            contents.problems.append(str(error))
        listed = set(map(_note_of, lines))
        contents.index = [line for line in lines if _note_of(line) in (None, *files)]
        contents.index += [note.entry for key, note in contents.notes.items() if key not in listed]
        return contents

    async def change(self, name: str, note: Note | None, version: str | None) -> None:
        """Save a note, or with None delete it. One that exists gives way only to a writer who names its `version`.

        Doing it twice is the same as doing it once.
        """
        await trio.to_thread.run_sync(make_private_folder, self.folder)
        async with Mutex(self.folder / ".lock").held():
            await trio.to_thread.run_sync(self._change, name, note, version)

    def _change(self, name: str, note: Note | None, version: str | None) -> None:
        key, contents, files = name.lower(), self.read(), self._files()
        present, index_file = contents.notes.get(key), files.get(Path(INDEX).stem.lower())
        if key == Path(INDEX).stem.lower() or not (key in files or _NEW_NAME.fullmatch(key)):
            raise NoteError(f"{one_line(name)!r} cannot name a note. Use letters, digits and '-', as in test-database.")
        for path in filter(None, (files.get(key), index_file)):
            self._text(path)  # What cannot be read is not written over.
        if key in files and not present:
            raise NoteError(f"{files[key]} is broken, and the user has to repair it. Choose another name.")
        if present and present.version not in (version, note and note.version):
            raise ConflictError(present)
        if note:
            write_atomically(files.get(key, self.folder / f"{key}.md").resolve(), note.file_text.encode())
        elif present:
            files[key].unlink()
        lines = [line for line in contents.index if _note_of(line) != key]
        place = next((number for number, line in enumerate(contents.index) if _note_of(line) == key), len(lines))
        lines[place:place] = [note.entry] if note else []
        write_atomically((index_file or self.folder / INDEX).resolve(), "".join(f"{line}\n" for line in lines).encode())

    def _files(self) -> dict[str, Path]:
        try:
            with os.scandir(self.folder) as entries:
                found = [entry for entry in entries if entry.name.lower().endswith(".md") and entry.name[0] != "."]
        except OSError:
            return {}
        paths = [Path(entry) for entry in sorted(found, key=_age) if self.may_read(real_path(entry.path))]
        return {well_formed(path.stem).lower(): path for path in paths}

    def _text(self, path: Path) -> str:
        if not self.may_read(real := real_path(path)):
            raise UsageError(f"{path} leads to a file that agents may not read.")
        return read_text(real)


def new_note(name: str, kind: NoteType, description: str, body: str) -> Note:
    """As it will read when it has been saved."""
    body = well_formed(body).replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").strip()
    words = "".join(each if each.isprintable() else " " for each in description)
    return Note(name.lower(), kind, one_line(words, DESCRIPTION_CHARACTERS) or _first_words(body), body)


def _age(entry: os.DirEntry[str]) -> tuple[int, str]:
    try:
        return entry.stat().st_mtime_ns, entry.name
    except OSError:
        return 0, entry.name


def _note_of(line: str) -> str | None:
    return unquote(entry[1]).lower() if (entry := _ENTRY.match(line)) else None


def _parse(path: Path, text: str) -> Note:
    """A file that a person wrote needs no front matter."""
    page = parse_page(text, str(path), keys=_KEYS, prose=["description"]) if _FRONT_MATTER.match(text) else None
    fields, body = (page.fields, page.body) if page else ({}, text.strip())
    kind, description = (well_formed(as_written(fields.get(key)) or "") for key in ("type", "description"))
    description = one_line(description, DESCRIPTION_CHARACTERS) or _first_words(body)
    return Note(one_line(well_formed(path.stem), 255), one_line(kind, 20).lower() or "project", description, body)


def _first_words(body: str) -> str:
    return one_line(body.partition("\n")[0].lstrip("# "), DESCRIPTION_CHARACTERS)
