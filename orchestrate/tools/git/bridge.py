"""Takes git calls from a sandboxed shell, through two named pipes, and has each judged by its actual words."""

import os
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import trio

from orchestrate.errors import OrchestrateError
from orchestrate.mailbox.blocks import Block
from orchestrate.policy.access import Attempt, RunsCommand
from orchestrate.policy.commands import analyse
from orchestrate.policy.commands.findings import Part
from orchestrate.policy.commands.programs import git as read_only_git
from orchestrate.policy.commands.programs.options import NotReadOnlyError
from orchestrate.policy.gate import Gate
from orchestrate.policy.sandbox import Layout, SandboxedCommand
from orchestrate.store import fifos
from orchestrate.store.files import StoreError, real_path, remove_tree
from orchestrate.text import one_line, packaged_text, well_formed
from orchestrate.tools.git.calls import SUBCOMMANDS, GitCall, GitRefusedError
from orchestrate.tools.git.hooks import SandboxedHooks
from orchestrate.tools.git.outside import OutsideGit
from orchestrate.tools.unblocking import Clock, Questions
from orchestrate.worktrees.checkout import Checkout

_MAY_CALL_GIT = re.compile(rf"\bgit\s.*\b({'|'.join(SUBCOMMANDS)})\b", re.DOTALL)
_VARIABLES = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE")
_MAX_REQUEST_BYTES = 2_000_000

_Reply = tuple[str, str, str]
"""`inside`, `read` and a file's name, or an exit code with the output and the errors."""


@dataclass(frozen=True)
class GitAccess:
    gate: Gate
    environment: Mapping[str, str]
    """The user's own."""
    started_at: float
    """When the job began. A file that has changed since may be an agent's."""


@asynccontextmanager
async def open_bridge(
    access: GitAccess, command: RunsCommand, call_id: str, outputs: Path, questions: Questions, clock: Clock
) -> AsyncIterator["Bridge | None"]:
    """None if the command needs none. `outputs` is a folder that commands can read and not write."""
    root = access.gate.permissions.agent_paths.root
    if not (_MAY_CALL_GIT.search(command.command) and (checkout := await Checkout.around(root))):
        yield None
        return
    async with AsyncExitStack() as stack:
        (pipes := outputs / f"git-{secrets.token_hex(8)}" / "pipes").mkdir(parents=True)
        stack.callback(remove_tree, pipes.parent, within=outputs)
        streams = []
        for name in ("request", "reply"):  # Opened now: the command can put anything in their place.
            os.mkfifo(pipes / name, 0o600)
            streams.append(await stack.enter_async_context(trio.lowlevel.FdStream(os.open(pipes / name, os.O_RDWR))))
        pipes.with_name("function.sh").write_text(packaged_text(__package__, "shell_function.sh"))
        hooks = await SandboxedHooks.find(checkout, pipes.parent)
        hooks.lfs_tree.mkdir()
        yield Bridge(access, command, call_id, questions, clock, checkout, hooks, pipes, *streams)


@dataclass(frozen=True)
class Bridge:
    access: GitAccess
    command: RunsCommand
    call_id: str
    questions: Questions
    clock: Clock
    checkout: Checkout
    hooks: SandboxedHooks
    pipes: Path
    requests: trio.lowlevel.FdStream
    replies: trio.lowlevel.FdStream

    @property
    def preamble(self) -> str:
        """One line, so that the shell's messages count the command's lines rightly. Other programs get the real git."""
        function = shlex.quote(str(self.pipes.with_name("function.sh")))
        return f'. {function}; git() {{ orchestrate_git {shlex.quote(str(self.pipes))} "$@"; }}; '

    def widened(self, layout: Layout) -> Layout:
        return self.hooks.widened(replace(layout, shared=(*layout.shared, self.pipes)))

    async def serve(self, inside: SandboxedCommand) -> None:
        access = self.access
        git = OutsideGit(self.checkout, self.hooks, inside, access.environment, self.pipes.parent, access.started_at)
        while True:
            try:
                reply = await self._answer(git, await self._receive())
            except StoreError:
                raise
            except (OrchestrateError, OSError) as error:
                reply = ("1", "", f"[Sandbox] {error}\n")
            await self.replies.send_all(b"".join(os.fsencode(each).replace(b"\0", b"") + b"\0" for each in reply))

    async def _receive(self) -> list[str]:
        """The fields that `shell_function.sh` sends, after the count of the arguments among them."""
        data = b""
        while len(data) < _MAX_REQUEST_BYTES:
            data += await fifos.receive(self.requests)
            count, *fields = map(os.fsdecode, data.split(b"\0"))
            if re.fullmatch(r"[0-9]{1,7}", count) and len(fields) > (size := 4 + len(_VARIABLES) + int(count)):
                return fields[:size]
        raise GitRefusedError("The call is too long.")

    async def _answer(self, git: OutsideGit, fields: list[str]) -> _Reply:
        folder, has_message, message, git_dir, *rest = fields
        variables = {name: value for name, value in zip(_VARIABLES, rest, strict=False) if value}
        written = rest[len(_VARIABLES) :]
        words = read_only_git.without_global_options(written)
        cwd, others = _after_global_options(Path(folder), written[: len(written) - len(words)])
        is_other_repository = git_dir or any(each.startswith("--git-dir") for each in others) or not self._is_users(cwd)
        if not words or words[0] not in SUBCOMMANDS or is_other_repository or _only_reads(words):
            return "inside", "", ""
        if others:
            raise GitRefusedError(f"Here git {words[0]} runs with the user's own settings. Leave out {others[0]}.")
        call = GitCall.parse(words)
        if call.message_file is not None and not has_message:
            return "read", "-" if call.message_file == "-" else str(cwd / call.message_file), ""
        protected = await git.protected_changes(call)
        with self.clock.paused():
            await self._check(words, cwd, protected)
        code, out, errors = await git.run(call, cwd, message, variables)
        return str(code), out, errors

    def _is_users(self, cwd: Path) -> bool:
        """A repository that the agent has made is its own affair, in the sandbox."""
        markers = (each / ".git" for each in (cwd, *cwd.parents))  # An empty one only reserves the name.
        top = next((each.parent for each in markers if each.is_file() or (each / "HEAD").exists()), None)
        return top == self.checkout.root and cwd.is_dir()

    async def _check(self, words: Sequence[str], cwd: Path, protected: Sequence[Path]) -> None:
        gate, whole = self.access.gate, self.command
        text, own_id = well_formed(shlex.join(["git", *words])), f"{self.call_id}/{secrets.token_hex(4)}"
        analysis = await trio.to_thread.run_sync(analyse, whole.command, whole.cwd, gate.permissions.agent_paths.home)
        parts = [part for part in analysis.parts if not part.read_only]
        is_written = any(_fits(part, " ".join(["git", *words])) for part in parts)
        patterns = [f"git {name}" for name in SUBCOMMANDS if any(_starts(part, f"git {name}") for part in parts)]
        step = Attempt("Bash", [RunsCommand(text, cwd, leaves_sandbox=True)], id=self.call_id if is_written else own_id)
        rules = [f"Bash({each} *)" for each in patterns if is_written]
        refusal = await gate.check_step(step, whole.command if is_written else None, rules)
        if refusal and refusal.was_question:
            block = Block("git", one_line(text, 200), tuple(dict.fromkeys((f"git {words[0]}", *patterns))))
            await self.questions.note(block, is_refused=True)
        if not refusal and protected:
            refusal = await gate.check_step_writes(own_id, text, protected)
        if refusal:
            raise GitRefusedError(f"Permission denied: {refusal.reason}")


def _after_global_options(cwd: Path, options: Sequence[str]) -> tuple[Path, list[str]]:
    """The folder that `-C` leads to, and the options that are not harmless."""
    others, words = [], iter(options)
    for word in words:
        if word == "-C":
            cwd /= next(words, "")
        elif word not in ("--no-pager", "-P"):
            others.append(word)
    return real_path(cwd), others


def _only_reads(words: Sequence[str]) -> bool:
    with suppress(NotReadOnlyError):
        read_only_git.reading(words)
        return True
    return False


def _fits(part: Part, call: str) -> bool:
    return call in part.spellings or any(start.count(" ") > 1 and call.startswith(start) for start in part.known_starts)


def _starts(part: Part, start: str) -> bool:
    return any(f"{each} ".startswith(f"{start} ") for each in part.spellings)
