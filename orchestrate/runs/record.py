"""A run's `run.json`: what was asked for, how far it has got, and the format of everything beside it."""

import shlex
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import msgspec
from msgspec.structs import force_setattr, replace

from orchestrate.agents.turn import Ending
from orchestrate.config.options import Options
from orchestrate.errors import UsageError
from orchestrate.forges.forge import Place
from orchestrate.mailbox.mail import StopCause
from orchestrate.policy.modes import Mode
from orchestrate.store.damage import DamagedError
from orchestrate.store.document import spare_of
from orchestrate.store.files import StoreError
from orchestrate.store.shared_file import decode

FORMAT_VERSION = 1
_OLD_IDLE_TIMEOUT = 90.0

RunKind = Literal["run", "exec", "chat"]
"""A conversation can pass between `exec` and `chat`, and has the kind of its latest execution."""
RunState = Literal["running", "completed", "failed", "stopped"]

CLIENT = "mcp-client"
"""The creator of an MCP client's tasks, which therefore never count as the user's."""


def usual_mode(kind: RunKind) -> Mode:
    return "acceptEdits" if kind == "run" else "default"


class DriverLocation(msgspec.Struct, frozen=True, kw_only=True):
    """Of a run in a database: the machine that drove it last, and how any other knows its repository."""

    machine: str
    """The id in the run's folder there."""
    host: str
    landmarks: tuple[Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40,64}$")], ...] = ()
    """A repository with one of these commits is a clone: the first one and, for shallow clones, the starting one."""
    subfolder: str = "."
    """From the top of the checkout to the run's directory."""
    moves: int = 0


class Location(msgspec.Struct, frozen=True):
    """How a run's project is recognised after its folder has moved."""

    stamps: tuple[str, ...]
    """A folder that has one of these is the project."""
    root: str
    """The top of the checkout, or the run's directory outside a repository."""
    linked_worktree: str | None = None
    """The checkout's name, if it is not the repository's main one."""
    earlier_roots: tuple[str, ...] = ()


class DiskFill(msgspec.Struct, frozen=True):
    """A check or a set-up filled the disk."""

    subjects: tuple[str, ...]
    """The tasks that it judged, or else the agent that it ran for."""
    command: str
    tree: str
    size: int
    """The bytes that it wrote."""


class GoalReview(msgspec.Struct, frozen=True, kw_only=True):
    tip: str
    met: bool | None
    """None if the reviewer gave no verdict."""
    findings: tuple[str, ...] = ()
    """If the goal is met, these are only notes."""
    refusals: int = 0
    """How often the goal has been found unmet, this time included."""
    is_passed_on: bool = False
    """The lead has been sent the findings."""


class Checks(msgspec.Struct, frozen=True):
    verify: str
    setup: str | None

    @property
    def as_options(self) -> str:
        return shlex.join([*(["--setup", self.setup] if self.setup else []), "--verify", self.verify])


class Dropping(msgspec.Struct, frozen=True, kw_only=True):
    """A `task drop` that has passed its check. It is written down first, so that it can be finished after a kill."""

    task: str
    head: str | None
    """Where the user's branch stood."""
    tip: str
    reverts: bool
    kept: dict[str, tuple[str, str] | None]
    """Each task that goes, with the branch and the commit that keep its work."""
    rewritten: dict[str, str]
    """The new id of each commit that was made again."""


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """Something on the pull request that has become a task, and is owed an answer."""

    sources: tuple[str, ...]
    """The ids of the comment, or of the CI jobs."""
    about: str
    """How the answer names it."""
    place: Place | None = None
    mark: str
    """The answer holds it, so one that was posted just before a kill is found. Nobody can guess it."""
    is_answered: bool = False


class PullRequestRecord(msgspec.Struct, frozen=True, kw_only=True):
    number: int
    url: str
    branch: str
    """Its name on the forge."""
    is_draft: bool
    """As the run last had it. A person may have changed it since."""
    rounds: int = 0
    requests: dict[str, Request] = {}
    """By the id of the task."""


class RunRecord(msgspec.Struct, frozen=True, kw_only=True):
    format: int
    id: str
    kind: RunKind
    prompt: str | None
    """Of a chat: its first words, once there are any."""
    options: Options
    has_old_defaults: bool = True
    """As stored by a release whose default `idle_timeout` was too short for a model that thinks."""
    directory: str
    """Where the user started it, or resumed it on another machine."""
    project: str
    """What groups runs: the repository's git directory, or `directory` outside a repository."""
    location: Location | None = None
    driven_from: DriverLocation | None = msgspec.field(default=None, name="whereabouts")
    can_ask: bool
    """Whether someone is there to answer a permission question."""
    is_clients: bool = False
    """An MCP client started it, so its prompt is a model's word and not the user's."""
    is_demo: bool = False
    """Its model was scripted, which a report has to say."""
    started_at: float = msgspec.field(default_factory=time.time)
    ended_at: float | None = None
    state: RunState = "running"
    reason: str | None = None
    cause: StopCause | None = None
    result: str | None = None
    ending: Ending | None = None
    """How the last turn of an `exec` ended."""
    api_error_status: int | None = None
    structured_output: Any = None
    waiting_prompts: dict[str, str] = {}
    """Prompts of `exec --resume` that the conversation may not hold yet, by an id that it remembers."""
    requests: tuple[str, ...] = ()
    """The user's latest messages in a chat, by which the mode `auto` judges."""
    plan_awaits_approval: bool = False
    """While it does, only the lead and agents that read may work."""
    new_tasks_counted_from: int = 0
    """So many tasks that agents have added no longer count against `--max-new-tasks`."""
    session_context: tuple[str, ...] | None = None
    """What `SessionStart` hooks have had to tell the agents. None until the run has started once."""
    real_windows: dict[str, int | None] = {}
    """Of a chat's models, as their servers gave them."""
    team: str | None = None
    teams: tuple[str, ...] = ()
    """Every name that the run's team has had."""
    left_out: dict[str, str] = {}
    """The items of the backlog that did not become tasks, each with the reason."""
    checklist: str | None = None
    """The file whose boxes are ticked as tasks land, from the top of the checkout."""
    left_undone: tuple[str, ...] = ()
    """The tasks that were open when the main agent chose to stop a teammate or the team."""

    has_repository: bool = False
    shared_start: str | None = None
    """The first commit that went to `--remote`. Workers' clones stand at it."""
    base: str | None = None
    base_is_checked: bool = False
    other_checks: tuple[Checks, ...] | None = None
    """While the set-up and the check are suggestions that have yet to pass: those to fall back on."""
    base_is_snapshot: bool = False
    started_on: str | None = None
    """The user's branch as a full ref, or `HEAD` if that was detached."""
    branch: str | None = None
    tip: str | None = None
    merged_tip: str | None = None
    """How much of the branch the main agent has merged into its own files."""
    tolerated_failure: str | None = None
    """Under `--allow-failing-base`: why `--verify` fails on the tip, until it first passes."""
    deleted_tests: tuple[str, ...] = ()
    flaky_checks: dict[str, str] = {}
    """The checks that failed and then passed on the same files, each with its first such failure."""
    disk_fills: tuple[DiskFill, ...] = ()
    goal_review: GoalReview | None = None
    pushed: str | None = None
    """The commit of the run's branch that was last pushed for a pull request."""
    pull_request: PullRequestRecord | None = None
    pull_request_error: str | None = None
    """Why `--pr` could not open or update it, until that succeeds."""
    feedback: tuple[str, ...] = ()
    """What the user has added to the goal, with `resume --feedback`."""
    dropping: Dropping | None = None

    @property
    def goal(self) -> str:
        """The prompt, with all that the user has asked for since."""
        later = (f"The user then saw the result, and asked for this. It comes first:\n{each}" for each in self.feedback)
        return "\n\n".join([self.prompt or "", *later])

    def __post_init__(self) -> None:
        if self.has_old_defaults and self.options.idle_timeout == _OLD_IDLE_TIMEOUT:
            force_setattr(self, "options", replace(self.options, idle_timeout=Options().idle_timeout))
        force_setattr(self, "has_old_defaults", False)

    @property
    def most_new_tasks(self) -> int:
        return self.new_tasks_counted_from + self.options.max_new_tasks


class _Versioned(msgspec.Struct):
    format: int


def read_record(folder: Path) -> RunRecord:
    """From the spare copy, if need be: the record is how everything else is found."""
    path = folder / "run.json"
    try:
        return _read(path, folder.name)
    except DamagedError as damage:
        with suppress(DamagedError):
            return _read(spare_of(path), folder.name)
        raise StoreError(
            f"{damage} So is its spare copy, and without its limits and permissions the run cannot go on. "
            f"What it landed is on its branch, by default orchestrate/{folder.name}. "
            f"Other work is in {folder / 'worktrees'}"
        ) from damage


def _read(path: Path, run_id: str) -> RunRecord:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DamagedError(path, str(error.strerror)) from error
    _check_format(decode(path, data, msgspec.json.Decoder(_Versioned)).format, run_id)
    return decode(path, data, msgspec.json.Decoder(RunRecord))


def decode_record(data: msgspec.Raw, run_id: str) -> RunRecord:
    """From a database."""
    try:
        _check_format(msgspec.json.decode(data, type=_Versioned).format, run_id)
        return replace(msgspec.json.decode(data, type=RunRecord), id=run_id)
    except msgspec.DecodeError as error:
        raise StoreError(f"The record of run {run_id} in the database cannot be read ({error}).") from error


def _check_format(version: int, run_id: str) -> None:
    if version > FORMAT_VERSION:
        raise UsageError(
            f"Run {run_id} is stored in format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade orchestrate to open it."
        )


class RecordUpdate(TypedDict, total=False):
    """The fields of `RunRecord` that change after a run has begun."""

    kind: RunKind
    prompt: str | None
    options: Options
    directory: str
    project: str
    location: Location | None
    driven_from: DriverLocation | None
    can_ask: bool
    is_clients: bool
    is_demo: bool
    ended_at: float | None
    state: RunState
    reason: str | None
    cause: StopCause | None
    result: str | None
    ending: Ending | None
    api_error_status: int | None
    structured_output: Any
    waiting_prompts: dict[str, str]
    requests: tuple[str, ...]
    plan_awaits_approval: bool
    session_context: tuple[str, ...] | None
    real_windows: dict[str, int | None]
    team: str | None
    teams: tuple[str, ...]
    left_out: dict[str, str]
    checklist: str | None
    left_undone: tuple[str, ...]
    new_tasks_counted_from: int
    has_repository: bool
    shared_start: str | None
    started_on: str | None
    base: str | None
    base_is_checked: bool
    other_checks: tuple[Checks, ...] | None
    base_is_snapshot: bool
    branch: str | None
    tip: str | None
    merged_tip: str | None
    tolerated_failure: str | None
    deleted_tests: tuple[str, ...]
    flaky_checks: dict[str, str]
    goal_review: GoalReview | None
    pushed: str | None
    pull_request: PullRequestRecord | None
    pull_request_error: str | None
    dropping: Dropping | None


def commits_are_gone(run_id: str) -> str:
    return f"The commits of run {run_id} are gone: it was cleaned, and its branch deleted."
