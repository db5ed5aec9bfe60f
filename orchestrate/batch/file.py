"""Batch files: a job per line of JSON, or a JSON array of jobs."""

import hashlib
import os
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from orchestrate.errors import UsageError
from orchestrate.formats import json_array, json_lines
from orchestrate.formats.fields import Keys, describe_value, read_system_text, read_trimmed
from orchestrate.text import MB, one_line, read_user_file

MAX_BATCH_BYTES = 32 * MB
MAX_JOBS = 100_000

_SHAPE = 'Each line is one whole job, like {"id": "a", "prompt": "…"}'
_SYNONYMS = {
    **dict.fromkeys(("name", "customid", "jobid"), "id"),
    **dict.fromkeys(("task", "text", "message", "input"), "prompt"),
    **dict.fromkeys(("dir", "directory", "path"), "cwd"),
}


class BatchJob(msgspec.Struct, frozen=True):
    id: str
    prompt: str
    directory: str
    options: dict[str, Any]
    """The fields of `Options` that its line sets."""

    @property
    def digest(self) -> str:
        """Of what the line means, so that saving the file in another way repeats no job."""
        return hashlib.sha256(msgspec.json.encode([self.prompt, self.options], order="sorted")).hexdigest()


def read_batch(path: Path, directory: Path) -> list[BatchJob]:
    """A `cwd` is relative to `directory`. Any fault is a `UsageError` that names the line."""
    text = read_user_file(path, max_bytes=MAX_BATCH_BYTES)
    locate = cache(partial(_locate, directory))
    jobs: list[BatchJob] = []
    place_of: dict[str, str] = {}
    for place, written in _entries(text, path):
        fields = _read_job(written, path, place)
        if (first := place_of.setdefault(fields["id"], place)) != place:
            raise UsageError(
                f"{path}, {place}: the id {one_line(fields['id'])!r} is repeated from {first}. Give each job its own."
            )
        if "isolation" in fields:
            fields["isolated"] = fields.pop("isolation")
        jobs.append(BatchJob(fields.pop("id"), fields.pop("prompt"), locate(fields.pop("cwd", ".")), fields))
    if not jobs:
        raise UsageError(f"{path} has no jobs. {_SHAPE}")
    return jobs


def _entries(text: str, path: Path) -> Iterator[tuple[str, object]]:
    """Each with its place in the file."""
    if text.lstrip().startswith("["):
        values = json_array(text, str(path), most=MAX_JOBS, noun="jobs")
        return ((f"job {number}", each) for number, each in enumerate(values, 1))
    lines = json_lines(text, str(path), most=MAX_JOBS, noun="jobs", shape=_SHAPE)
    return ((f"line {number}", each) for number, each in lines)


def _read_job(written: object, path: Path, place: str) -> dict[str, Any]:
    try:
        if not isinstance(written, dict):
            raise UsageError(f"found {'null' if written is None else describe_value(written)}. {_SHAPE}")
        fields = _JOB_KEYS.read(written)
        if missing := next((key for key in ("id", "prompt") if key not in fields), None):
            raise UsageError(f"{missing!r} is missing or blank. {_SHAPE}")
    except UsageError as error:
        raise UsageError(f"{path}, {place}: {error}") from error
    return fields


def _locate(directory: Path, cwd: str) -> str:
    return os.path.realpath(directory / os.path.expanduser(cwd))  # noqa: PTH111 (Path raises for an unknown ~user)


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"expected a string, found {describe_value(value)}. Write one string, in quotes.")
    return value


def _name(value: object) -> str:
    return _string(value).strip()


def _id(value: object) -> str:
    return read_trimmed(_string(value) if isinstance(value, bool) else value)


def _is_isolated(value: object) -> bool:
    if (word := _name(value).lower()) not in ("worktree", "none"):
        raise UsageError(f"found {describe_value(value)}. Use 'worktree' or 'none'.")
    return word == "worktree"


_JOB_KEYS = Keys(
    "job",
    _SYNONYMS,
    id=_id,
    prompt=_string,
    cwd=lambda value: read_system_text(_name(value)),
    model=_name,
    agent=_name,
    isolation=_is_isolated,
)
