"""The permission gate. Every tool call passes it, and whatever it cannot positively allow is asked or refused."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from orchestrate.policy.access import Access, ReadsPath, RunsCommand, WritesPath

Mode = Literal["dontAsk", "default", "acceptEdits", "bypassPermissions"]
"""From the narrowest to the widest."""

# Files here decide what runs and what is allowed, so an agent that could write them could outrank its user.
_PROTECTED_FOLDERS = frozenset({".git", ".claude", ".orchestrate"})


def narrowest(mode: Mode, *others: Mode | None) -> Mode:
    return min([mode, *(other for other in others if other)], key=get_args(Mode).index)


@dataclass(frozen=True)
class Question:
    call_id: str
    tool: str
    detail: str


@dataclass(frozen=True)
class Refusal:
    reason: str


Ask = Callable[[Question], Awaitable[Refusal | None]]


@dataclass(frozen=True)
class Rules:
    mode: Mode
    allow: Collection[str] = ()
    deny: Collection[str] = ()
    own_commands: Collection[str] = ()
    """The user's `--verify` and `--setup`, which are always allowed."""

    def lets_run_commands(self) -> bool:
        return "Bash" not in self.deny and ("Bash" in self.allow or self.mode == "bypassPermissions")


@dataclass(frozen=True)
class Territory:
    root: Path
    state: Path
    """The runtime's own files, which are protected except for `root`, `scratch` and `outputs`."""
    scratch: Path
    outputs: Path
    confined: bool
    """Whether file tools are kept inside, whatever the mode and the rules say."""


@dataclass
class Gate:
    rules: Rules
    territory: Territory
    ask: Ask | None = None
    """None when there is nobody to ask."""
    task_commands: Collection[str] = field(default_factory=tuple)
    """The present task's check. The user wrote it, or it passed this gate when the task was made."""

    async def check(self, call_id: str, tool: str, accesses: Sequence[Access]) -> Refusal | None:
        if tool in self.rules.deny:
            return Refusal(f"the user ruled it out with --deny {tool}.")
        verdicts = [self._judge(call_id, tool, access) for access in accesses]
        if refusal := next((verdict for verdict in verdicts if isinstance(verdict, Refusal)), None):
            return refusal
        for verdict in verdicts:
            if isinstance(verdict, Question) and (refusal := await self._put_to_user(verdict)):
                return refusal
        return None

    async def check_merge(self, call_id: str, paths: Sequence[Path]) -> Refusal | None:
        """The edits passed a gate no wider than this one when they were made. But a command can write anywhere in its
        worktree, so protected paths, and paths outside this agent's directory, are judged again.
        """
        inside = [path for path in paths if path.resolve().is_relative_to(self.territory.root)]
        protected = [path for path in inside if _is_protected(path.relative_to(self.territory.root))]
        doubtful = [*protected, *sorted(set(paths) - set(inside))]
        return await self.check(call_id, "Merge", [WritesPath(path.parent.resolve() / path.name) for path in doubtful])

    def _judge(self, call_id: str, tool: str, access: Access) -> Refusal | Question | None:
        if isinstance(access, RunsCommand):
            return self._judge_command(call_id, access.command)
        return self._judge_path(call_id, tool, access)

    def _judge_command(self, call_id: str, command: str) -> Refusal | Question | None:
        """A command is judged as a `Bash` call, whichever tool carries it."""
        if command.strip() in map(str.strip, (*self.rules.own_commands, *self.task_commands)):
            return None
        if "Bash" in self.rules.deny:
            return Refusal("the user ruled out commands with --deny Bash.")
        return None if self.rules.lets_run_commands() else Question(call_id, "Bash", command)

    def _judge_path(self, call_id: str, tool: str, access: ReadsPath | WritesPath) -> Refusal | Question | None:
        path, territory = access.path, self.territory
        writes = isinstance(access, WritesPath)
        own_folders = (territory.scratch, territory.root) + (() if writes else (territory.outputs,))
        home = next((folder for folder in own_folders if path.is_relative_to(folder)), None)
        local = path.relative_to(home) if home else path
        if territory.confined and (home is None or (writes and ".git" in map(str.casefold, local.parts))):
            return Refusal(f"{path} is outside the files of your worktree, {territory.root}. Use a path inside it.")
        if self.rules.mode == "bypassPermissions":
            return None
        is_state = path.is_relative_to(territory.state) and not (home and home.is_relative_to(territory.state))
        if writes and (is_state or _is_protected(local)):
            return Question(call_id, f"{tool} (protected)", str(path))
        if tool in self.rules.allow or (home and (not writes or self.rules.mode == "acceptEdits")):
            return None
        return Question(call_id, tool, str(path))

    async def _put_to_user(self, question: Question) -> Refusal | None:
        if self.ask and self.rules.mode != "dontAsk":
            return await self.ask(question)
        why = "the mode is dontAsk" if self.rules.mode == "dontAsk" else "there is no terminal to ask at"
        reason = f"{question.tool} needs the user's permission, and {why}."
        if question.tool == "Bash" and (commands := [*self.rules.own_commands, *self.task_commands]):
            reason += f" These exact commands are allowed: {', '.join(f'`{each}`' for each in commands)}."
        return Refusal(reason)


def _is_protected(path: Path) -> bool:
    return any(part.casefold() in _PROTECTED_FOLDERS for part in path.parts)
