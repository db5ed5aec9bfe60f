"""Which files the tasks are changing, as far as their teammates have said."""

import msgspec


class Edited(msgspec.Struct, frozen=True):
    """Files that one claim on a task has begun to change."""

    task: str
    fence: int
    paths: tuple[str, ...]
