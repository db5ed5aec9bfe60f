from typing import Literal

import msgspec

from orchestrate.text import packaged_text
from orchestrate.tools.contract import Arguments, Call, Tool, touches_nothing

Status = Literal["pending", "in_progress", "completed"]
_BOXES: dict[Status, str] = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


class Todo(msgspec.Struct, rename="camel"):
    content: str
    status: Status
    active_form: str = ""


class TodoArguments(Arguments):
    todos: list[Todo]


async def write_todos(arguments: TodoArguments, _call: Call) -> str:
    """The conversation is the list's only store: the last result holds all of it, and compaction keeps that."""
    return "\n".join(f"{_BOXES[todo.status]} {todo.content}" for todo in arguments.todos) or "The list is empty."


def read_todos(todo_list: str) -> list[Todo]:
    """Of an item with several lines, the first."""
    lines = todo_list.split("\n")
    return [Todo(line[4:], status) for line in lines for status, box in _BOXES.items() if line.startswith(box)]


def count_completed(todo_list: str) -> int:
    return sum(line.startswith(_BOXES["completed"]) for line in todo_list.split("\n"))


def _summary(arguments: TodoArguments) -> str:
    done = sum(todo.status == "completed" for todo in arguments.todos)
    current = (todo.active_form or todo.content for todo in arguments.todos if todo.status == "in_progress")
    return f"{done}/{len(arguments.todos)} {next(current, 'done')}"


TODO_WRITE = Tool(
    name="TodoWrite",
    description=packaged_text(__package__, "todo.md"),
    arguments=TodoArguments,
    run=write_todos,
    access=touches_nothing,
    summary=_summary,
)
