"""Runs the git commands that talk to a remote. git's message, not its exit code, decides whether one is retried."""

import os
import random
import re
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from tempfile import TemporaryFile
from typing import IO

import trio

from orchestrate.store.files import StoreError
from orchestrate.store.outages import OutageError, OutageRetry
from orchestrate.text import one_line, printable
from orchestrate.worktrees.git import Git, starting_git
from orchestrate.worktrees.remote.transfer import ORIGIN
from orchestrate.worktrees.remote.url import TRANSPORTS, check_url

SILENCE_SECONDS = 60.0
"""A command that reports no progress for this long counts as hung."""
HURRIED_SILENCE_SECONDS = 15.0
"""The limit for the remote's first output, when the caller does not wait out outages."""

PING = ("ls-remote", "--heads", ORIGIN, "orchestrate")
"""The cheapest command that shows whether the remote can be reached."""

_GRACE_SECONDS = 2.0
_NO_PROMPTS = {"GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}


class Cause(Enum):
    REFUSAL = auto()
    LOCK = auto()
    OUTAGE = auto()
    UNKNOWN = auto()


_TRIES = {Cause.REFUSAL: 1, Cause.OUTAGE: 1, Cause.UNKNOWN: 3, Cause.LOCK: 10}
_DENIED = (
    *("permission denied", "permission to .*denied", "authentication (failed|required)", "(error:|http) 40[137]"),
    *("could not read (username|password)", "host key verification failed", "authorization error"),
)
_DECLINED = (
    *("hook declined", "denying ", "deletion prohibited", "shallow update not allowed", "exists; cannot create"),
    *("not our ref", "unadvertised object", "does not support", "mismatched algorithms", "dubious ownership"),
    *("certificate (problem|verif|signed)", "transport '.*' not allowed", "read.only", "not allowed to", "not enabled"),
    *("exceeds maximum", "http 413", "no space left", "quota exceeded", "ssh: (command )?not found"),
)
_LOCKED = ("file exists", "cannot (lock|update) ref", "failed to (update ref|delete|lock)", "incorrect old value")
_DAMAGED = ("bad (tree )?object", "unable to read [0-9a-f]{40}", "is corrupt")
_OUT_OF_REACH = (
    *("could not read from remote", "does not appear to be a git repository", "repository +not (found|exported)"),
    *("unable to (access|connect|look up)", "connection (refused|reset|closed)", "timed out", "timeout"),
    *("hung up", "early eof", "unexpected (disconnect|eof)", "broken pipe", "rpc failed", "no such (host|repository)"),
    *("dial tcp", "server error", "rate limit"),
)
# In this order, since a remote that refuses also hangs up.
_SIGNS = (
    ((*_DENIED, *_DECLINED), Cause.REFUSAL),
    (_LOCKED, Cause.LOCK),
    (_DAMAGED, Cause.UNKNOWN),
    (_OUT_OF_REACH, Cause.OUTAGE),
)
_FIXES = (
    (_DENIED, "Give git access with an ssh key or a credential helper, in your global git configuration."),
    (("shallow update",), "Your checkout is shallow, and the remote lacks its history. Type: git fetch --unshallow"),
    (("denying non-fast",), "In that repository, type: git config receive.denyNonFastForwards false"),
    (("hash algorithm", "mismatched algorithms"), "Use a remote with the same --object-format as your repository."),
    (_DAMAGED, "Check both repositories with git fsck. A partial clone needs a remote that has its history."),
)
_USUAL_FIX = "A run has to create, force-push and delete branches under orchestrate/ there."

_CHATTER = re.compile(
    r"(remote: )?(\w+ (LFS )?objects:|Resolving deltas|Total \d|Delta compression|Checking connectivity|hint:)"
    r"|To |From |Done$|[*+=-]?\t|\* |Please make sure|and the repository|error: failed to push|fetch: "
    r"|.*(negotiat|expected 'acknowledgments'|wait-for-done|deleting a non-existent ref)"
)
_REJECTED_REF = re.compile(r"^!\t\S+\t")  # The reason follows, and is mostly the same for each.
_USER_IN_URL = re.compile(r"(?<=://)[^/\s]*@")  # The user's `insteadOf` may have put a token there.
_NAME = re.compile(r"\S*(/|\w\.\w)\S*")


class RefusedError(StoreError):
    """The remote said no, and would say so again."""

    def __init__(self, url: str, said: str) -> None:
        fix = next((fix for signs, fix in _FIXES if mentions(said, *signs)), _USUAL_FIX)
        super().__init__(f"The git remote {url} refused: {one_line(said, 600).rstrip('.')}. {fix}")
        self.said = said


def complaint_in(output: str) -> str:
    lines = (_REJECTED_REF.sub("", line).strip(" ") for line in re.split(r"[\r\n]", output))
    said = " ".join(dict.fromkeys(line for line in lines if line and not _CHATTER.match(line)))
    return printable(_USER_IN_URL.sub("", said))


def cause_of(said: str) -> Cause:
    return next((cause for signs, cause in _SIGNS if mentions(said, *signs)), Cause.UNKNOWN)


def mentions(said: str, *patterns: str) -> bool:
    """Paths, hosts and branches do not count: a task may well be called `read-only`."""
    return bool(re.search("|".join(patterns), _NAME.sub("", said), re.IGNORECASE))


@dataclass(frozen=True)
class _Result:
    status: int | None
    """None if it fell silent."""
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        if self.status is None:
            return "it timed out without an answer"
        return complaint_in(f"{self.stderr}\n{self.stdout}") or f"git ended with status {self.status}"


class Transport:
    """Runs git against a remote. Its commands never prompt, end when cancelled, and are repeated through an outage."""

    def __init__(self, url: str, patience: OutageRetry, ping: Sequence[str] = PING) -> None:
        check_url(url)  # A worker has it from the database.
        self.url = url
        self.patience = patience
        self._ping = ping
        self._variables: dict[str, str] = {}
        self._longest_silence = SILENCE_SECONDS

    async def run(self, git: Git, *arguments: str) -> str:
        """The command must be safe to repeat, and should report its progress. Returns its output."""
        self._variables = self._variables or await _variables(git)
        git = git.with_variables(**self._variables)
        return await self.patience.wait_out("git remote", partial(self._try, git, arguments))

    async def _try(self, git: Git, arguments: Sequence[str]) -> str:
        tries = 0
        while (result := await self._run(git, arguments)).status != 0:
            # git-lfs, or a git that was cut off half-way, may not say that the remote has gone.
            if cause_of(result.complaint) is Cause.UNKNOWN and (ping := await self._run(git, self._ping)).status != 0:
                result = ping
            said, tries = result.complaint, tries + 1
            if tries >= _TRIES[cause := cause_of(said)]:
                raise self._failure(cause, said)
            await trio.sleep(random.uniform(0, 0.05 * tries))
        return result.stdout

    def _failure(self, cause: Cause, said: str) -> Exception:
        if cause in (Cause.REFUSAL, Cause.UNKNOWN):
            return RefusedError(self.url, said)
        state = "has a lock that stays taken" if cause is Cause.LOCK else "is out of reach"
        return OutageError(f"The git remote {self.url} {state}: {one_line(said, 300).rstrip('.')}.")

    async def _run(self, git: Git, arguments: Sequence[str]) -> _Result:
        # Not pipes, which a shared ssh connection or a credential cache would hold open after git has gone.
        with TemporaryFile() as stdout, TemporaryFile() as stderr:
            with starting_git():
                process = await trio.lowlevel.open_process(
                    git.command(arguments),
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    env=git.variables(),
                    start_new_session=True,  # With no terminal, nothing can ask for a password there.
                )
            try:
                status = await self._wait(process, stdout, stderr)
            finally:
                await _end(process)
            return _Result(status, _text_of(stdout), _text_of(stderr))

    async def _wait(self, process: trio.Process, *outputs: IO[bytes]) -> int | None:
        heard, silence = 0, 0.0  # Counted in ticks, so that time for which this process was frozen is left out.
        while silence < self._allowed_silence(has_answered=heard > 0):
            tick = min(1.0, self._longest_silence / 4)
            with trio.move_on_after(tick):
                return await process.wait()
            written = sum(os.fstat(each.fileno()).st_size for each in outputs)
            heard, silence = written, (silence + tick if written == heard else 0.0)
        if heard:  # It may be a slow hook, or one large file, of which git reports nothing. Those have to get through.
            self._longest_silence *= 2
        return None

    def _allowed_silence(self, *, has_answered: bool) -> float:
        if has_answered:
            return self._longest_silence
        return min(SILENCE_SECONDS, max(self.patience.seconds, HURRIED_SILENCE_SECONDS))


async def _variables(git: Git) -> dict[str, str]:
    variables = {**_NO_PROMPTS, "GIT_ALLOW_PROTOCOL": ":".join(TRANSPORTS), "GIT_LFS_FORCE_PROGRESS": "1"}
    has_own_ssh = os.environ.keys() & {"GIT_SSH", "GIT_SSH_COMMAND"} or await git.succeeds("config", "core.sshCommand")
    return variables if has_own_ssh else {**variables, "GIT_SSH_COMMAND": "ssh -o BatchMode=yes"}


async def _end(process: trio.Process) -> None:
    """End git and its helpers. On SIGTERM each removes its locks, also those in a remote on this machine."""
    if process.returncode is not None and process.returncode >= 0:
        return
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with trio.move_on_after(_GRACE_SECONDS, shield=True):
            await process.wait()
            return


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
