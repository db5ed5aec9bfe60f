"""Transcripts for people, and for programs that read the `stream-json` of other coding agents."""

import re
import uuid
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec
from rich.text import Text

from orchestrate.agents.transcript import (
    Began,
    Cleared,
    Condensed,
    Inherited,
    MediaDropped,
    Printed,
    Record,
    Replied,
    Resulted,
    Rewound,
    Stopped,
    Told,
)
from orchestrate.cli.output.terminal import plain
from orchestrate.events import McpServerChanged
from orchestrate.models import messages
from orchestrate.runs.record import RunRecord
from orchestrate.text import plural

_LINES_SHOWN = 8
_CHARACTERS_SHOWN = 1200
_REMINDER = re.compile(r"<reminder>\n.*?\n</reminder>\n*", re.DOTALL)


def as_text(agent: str, record: Record, *, full: bool, for_more: str = "--full") -> Iterator[Text]:  # noqa: C901 (one flat case per record)
    def entry(label: str, style: str, text: str, *, whole: bool = False) -> Text:
        body = (text if full or whole else _beginning(text, for_more)).replace("\n", "\n    ")
        stamp = f"{datetime.fromtimestamp(record.at):%H:%M:%S} "
        return Text.assemble((stamp, "dim"), (agent, "bold"), " ", plain(label, style), " ", plain(body))

    def told(text: str) -> str:
        return text if full else _REMINDER.sub("", text).strip()

    match record:
        case Began():
            yield entry("begins", "blue", (f"task {record.task} " if record.task else "") + f"with {record.model}")
        case Inherited():
            yield entry(f"inherits {len(record.messages)} messages and is told", "blue", told(record.text))
        case Told() if told(record.text):
            yield entry("is told", "blue", "\n".join([told(record.text), *(a.placeholder for a in record.attachments)]))
        case Replied():
            for block in record.content:
                if isinstance(block, messages.Text):
                    yield entry("says", "green", block.text, whole=True)
                elif isinstance(block, messages.Thinking) and block.thinking:
                    yield entry("thinks", "dim", block.thinking)
                elif isinstance(block, messages.ToolUse):
                    yield entry(block.name, "cyan", msgspec.json.encode(block.input).decode())
        case Resulted(result=result):
            yield entry(*(("gets an error", "red") if result.is_error else ("gets", "dim")), result.shown)
        case Printed():
            yield entry("prints", "dim", record.text)
        case Stopped():
            yield entry("is stopped by a hook:", "red", record.reason)
        case Rewound():
            yield entry(
                "is rewound", "blue", "in its files only" if record.checkpoint is None else "to an earlier message"
            )
        case Cleared():
            yield entry("is compacted:", "blue", f"{plural(len(record.call_ids), 'old result')} cleared")
        case MediaDropped():
            yield entry("is compacted:", "blue", f"{plural(record.count, 'attachment')} removed")
        case Condensed():
            label = f"is compacted, keeps {plural(record.kept, 'message')} and is told"
            yield entry(label, "blue", "\n".join(record.texts) if full or not record.summary else record.summary)


def as_stream_line(run: RunRecord, record: Record, servers: Iterable[McpServerChanged]) -> dict[str, Any] | None:
    line: dict[str, Any]
    match record:
        case Began():
            line = {
                "type": "system",
                "subtype": "init",
                "cwd": run.directory,
                "model": record.model,
                "tools": [tool.name for tool in record.tools],
                "mcp_servers": [{"name": each.server, "status": each.status} for each in servers],
                "permissionMode": run.options.permission_mode or "default",
            }
        case Replied():
            reply = {name: getattr(record, name) for name in ("model", "content", "stop_reason", "usage")}
            line = {
                "type": "assistant",
                "message": {"type": "message", "role": "assistant", **reply},
                "parent_tool_use_id": None,
            }
        case Resulted(result=result):
            message = {"role": "user", "content": [msgspec.structs.replace(result, content=result.shown)]}
            line = {"type": "user", "message": message, "parent_tool_use_id": None, "tool_use_result": result.shown}
        case Condensed():
            line = {"type": "system", "subtype": "compact_boundary", "compact_metadata": {"trigger": "auto"}}
        case _:
            return None
    return line | {"session_id": run.id, "uuid": str(uuid.uuid4())}


def _beginning(text: str, for_more: str) -> str:
    start = "\n".join(text.strip().split("\n")[:_LINES_SHOWN])[:_CHARACTERS_SHOWN]
    return start if start == text.strip() else f"{start}\n[… {for_more} shows the rest]"
