"""Copies of transcripts in Claude Code's format, which is what hooks expect to find at `transcript_path`."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import trio

from orchestrate.agents.framing import is_from_runtime, leading_reminders
from orchestrate.agents.transcript import Condensed, Inherited, Record, Replied, Resulted, Told
from orchestrate.models.messages import ToolResult
from orchestrate.store.files import write_atomically, writing
from orchestrate.store.log import Log
from orchestrate.text import well_formed

Line = dict[str, Any]


@dataclass
class _Progress:
    cursor: int = 0
    lines: int = 0
    size: int = 0


@dataclass
class HookTranscripts:
    """A copy only grows, since hooks keep their place in it. Made again after a crash, it has the same lines."""

    folder: Path
    run_id: str
    transcript_of: Callable[[str], Log[Record]]
    _progress: dict[str, _Progress] = field(default_factory=dict)
    _updating: trio.Lock = field(default_factory=trio.Lock)

    def path(self, agent: str) -> Path:
        return self.folder / f"{agent}.jsonl"

    async def update(self, agent: str, cwd: str) -> None:
        async with self._updating:
            progress, path = self._progress.pop(agent, _Progress()), self.path(agent)
            if not path.exists() or path.stat().st_size != progress.size:  # A hook or another process has been at it.
                progress = _Progress()
            records, progress.cursor = await self.transcript_of(agent).read(progress.cursor)
            await trio.to_thread.run_sync(self._write, agent, well_formed(cwd), records, progress)
            self._progress[agent] = progress

    def _write(self, agent: str, cwd: str, records: Sequence[Record], progress: _Progress) -> None:
        def id_of(number: int) -> uuid.UUID | None:
            return uuid.uuid5(uuid.NAMESPACE_OID, f"{self.run_id}/{agent}/{number}") if number else None

        data, path = bytearray(), self.path(agent)
        for record in records:
            time = datetime.fromtimestamp(record.at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            common = {"isSidechain": False, "sessionId": self.run_id, "cwd": cwd, "timestamp": time}
            for line in _lines(record, f"msg_{id_of(progress.lines + 1)}"):
                ids = {"parentUuid": id_of(progress.lines), "uuid": id_of(progress.lines + 1)}
                data += msgspec.json.encode(line | ids | common) + b"\n"
                progress.lines += 1
        with writing(path):
            if progress.size:
                with path.open("ab") as file:
                    file.write(data)
            else:
                self.folder.mkdir(parents=True, exist_ok=True)
                write_atomically(path, bytes(data))
        progress.size += len(data)


def _lines(record: Record, message_id: str) -> Iterator[Line]:
    match record:
        case Told(prompt=str(prompt)):
            yield _line("user", prompt)
        case Told(text=text) if text:
            yield _told(text)
        case Replied():
            about = {"id": message_id, "type": "message", "model": record.model, "stop_reason": record.stop_reason}
            for block in record.content:  # Each has a line of its own, so scripts read `content[0]`.
                yield _line("assistant", [block], **about, usage=record.usage)
        case Resulted():
            yield _result(record.result)
        case Inherited():
            for message in map(msgspec.json.decode, record.messages):
                yield from (_line(message["role"], [block]) for block in message["content"])
            yield from (*map(_result, record.results), _told(record.text))
        case Condensed(summary=str(summary)):
            yield {"type": "system", "subtype": "compact_boundary"}
            yield _line("user", summary) | {"isCompactSummary": True}


def _line(role: str, content: object, **more: object) -> Line:
    return {"type": role, "message": {"role": role, "content": content, **more}}


def _told(text: str) -> Line:
    """Scripts look for the request, so the reminders before one are left out, and the runtime's words are marked."""
    words = text.removeprefix(leading_reminders(text)).strip()
    return _line("user", words) if words and not is_from_runtime(words) else _line("user", text) | {"isMeta": True}


def _result(result: ToolResult) -> Line:
    block = {"type": "tool_result", "tool_use_id": result.tool_use_id, "content": result.shown}
    return _line("user", [block | {"is_error": result.is_error}])
