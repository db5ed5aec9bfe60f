"""A stored conversation, told again to the editor that loads it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from orchestrate.acp import schema
from orchestrate.acp_server import calls
from orchestrate.agents.transcript import Began, Record, Replied, Resulted, Rewound, Told
from orchestrate.models.messages import Text, ToolResult, ToolUse


def replay(records: Sequence[Record], directory: Path) -> Iterator[schema.Update]:
    """All that was said, also before a summary, but not what the user has cleared or taken back."""
    kept: list[Record] = []
    for record in records:
        if isinstance(record, Began):
            kept.clear()
        elif isinstance(record, Rewound) and record.checkpoint is not None:
            numbers = [each.checkpoint if isinstance(each, Told) else None for each in kept]
            del kept[numbers.index(record.checkpoint) if record.checkpoint in numbers else 0 :]
        else:
            kept.append(record)
    results = {each.result.tool_use_id: each.result for each in kept if isinstance(each, Resulted)}
    for record in kept:
        if isinstance(record, Told) and record.prompt:
            yield schema.UserMessageChunk(schema.Content("text", record.prompt))
        for block in record.content if isinstance(record, Replied) else ():
            if isinstance(block, Text):
                yield schema.AgentMessageChunk(schema.Content("text", block.text))
            elif isinstance(block, ToolUse):
                yield schema.ToolCallStart(**asdict(_call(block, results.get(block.id), directory)))


def _call(use: ToolUse, result: ToolResult | None, directory: Path) -> schema.ToolCall:
    status = "completed" if result and not result.is_error else "failed"
    call = calls.described(use.id, use.name, "", status, use.input, directory)
    old, new = use.input.get("old_string"), use.input.get("new_string", use.input.get("content"))
    if status == "completed" and call.locations and isinstance(new, str):
        change = schema.ToolContent("diff", path=call.locations[0].path, old_text=old, new_text=new)
        return replace(call, content=[change])
    return replace(call, content=calls.verbatim(result.shown if result else ""))
