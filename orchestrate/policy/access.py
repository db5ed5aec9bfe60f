"""What a tool call would do, in the terms that the permission gate judges."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ReadsPath:
    path: Path


@dataclass(frozen=True)
class WritesPath:
    path: Path


@dataclass(frozen=True)
class RunsCommand:
    command: str


Access = ReadsPath | WritesPath | RunsCommand
