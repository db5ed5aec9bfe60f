"""A request as text to read."""

import json
import re
from dataclasses import dataclass
from typing import Self

from orchestrate.testing.request import Json, Request

_AGENT = re.compile(r"^You are ([\w.-]+)(?:\. Your working directory|, a fork of)", re.MULTILINE)
_TASK = re.compile(r"^Your task \(id (.+?)\): ", re.MULTILINE)


@dataclass(frozen=True)
class Rendering:
    """Equal for a request and its retry."""

    conversation: str
    """The agent, and its task if it has one. It is fit for a file's name."""
    model: str
    setting: tuple[str, ...]
    """The system prompt, and each tool."""
    messages: tuple[str, ...]

    @classmethod
    def of(cls, request: Request) -> Self:
        system = [f"=== System prompt ===\n{request.system}"] if request.system else []
        calls = {
            block["id"]: f"call {number}, {block['name']}"
            for message in request.messages
            for number, block in enumerate((each for each in _blocks(message) if each["type"] == "tool_use"), 1)
        }
        messages = (f"=== {each['role'].capitalize()} ===\n{_content(each, calls)}" for each in request.messages)
        setting = (*system, *map(_tool, request.body.get("tools", ())))
        return cls(_conversation(request), request.model, setting, tuple(messages))

    def since(self, last: Self | None) -> str:
        """What is new after `last` and the reply to it, or everything if this does not go on from there."""
        title, seen = f"Conversation: {self.conversation} ({self.model})", len(last.messages) if last else 0
        if not (last and self.messages[:seen] == last.messages and len(self.messages) > seen + 1):
            return "\n\n".join([f"{title}, from its start", *self.setting, *self.messages])
        changed = [part for part in self.setting if part not in last.setting]
        return "\n\n".join([f"{title}, since your last reply", *changed, *self.messages[seen + 1 :]])


def _conversation(request: Request) -> str:
    blocks = (block for message in request.messages if message["role"] == "user" for block in _blocks(message))
    told = "\n".join(block["text"] for block in blocks if block["type"] == "text")
    # An agent that keeps its conversation from task to task keeps the name that it began with.
    name = "-".join([*(_AGENT.findall(told)[-1:] or ["unnamed"]), *_TASK.findall(request.prompt)[-1:]])
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:100]


def _tool(tool: Json) -> str:
    schema = json.dumps(tool.get("input_schema", {}), ensure_ascii=False)
    return f"=== Tool {tool['name']} ===\n{tool.get('description', '')}\nInput: {schema}"


def _blocks(holder: Json) -> list[Json]:
    content = holder.get("content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _content(holder: Json, calls: dict[str, str]) -> str:
    return "\n\n".join(filter(None, (_block(block, calls) for block in _blocks(holder))))


def _block(block: Json, calls: dict[str, str]) -> str:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "thinking" | "redacted_thinking":
            return ""
        case "tool_use":
            return f"--- Your {calls[block['id']]} ---\n{json.dumps(block['input'], ensure_ascii=False)}"
        case "tool_result":
            outcome = "Error" if block.get("is_error") else "Result"
            return f"--- {outcome} of {calls[block['tool_use_id']]} ---\n{_content(block, calls)}"
        case kind:
            return f"[{kind} {block.get('tool_name', 'not shown')}]"
