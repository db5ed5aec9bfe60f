"""Takes the snapshot of the user's shell and of CLAUDE_ENV_FILE, once for all the processes of an execution."""

import json
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrate.checks.shell.capture import Captured, CaptureError, capture_script, capture_start_up
from orchestrate.checks.shell.definitions import code_for, without_secrets
from orchestrate.errors import UsageError
from orchestrate.models.endpoints import without_credentials
from orchestrate.policy.sandbox import variables
from orchestrate.policy.sandbox.places import home_of
from orchestrate.policy.sandbox.redaction import holds_secret, without_logins
from orchestrate.runs.run import Run
from orchestrate.store.files import make_private_folder, remove_tree, write_atomically
from orchestrate.store.locks import Mutex
from orchestrate.text import MB, check_regular, listing, read_user_file
from orchestrate.worktrees.git import REPOSITORY_VARIABLES
from orchestrate.worktrees.merge.screening import holds_key

ENV_FILE = "CLAUDE_ENV_FILE"
_SYSTEM_PROGRAMS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_MIN_SECRET_LENGTH = 8


@dataclass(frozen=True)
class Snapshot:
    variables: dict[str, str] = field(default_factory=dict)
    """Those that commands get beside the caller's, or in their place."""
    definitions: dict[str, str] = field(default_factory=dict)


def env_file_of_hooks(run: Run) -> Path:
    """Where SessionStart and Setup hooks write their exports. No agent can read or write there."""
    return _folder(run) / "hooks.sh"


def forget_snapshot(run: Run) -> None:
    remove_tree(_folder(run), within=run.store.folder)


async def snapshot_of(run: Run) -> Snapshot:
    """The first call takes it."""
    stored = _folder(run) / "snapshot.json"
    if not (run.environment.get("SHELL") or run.environment.get(ENV_FILE) or env_file_of_hooks(run).exists()):
        return Snapshot()
    if not stored.exists():
        make_private_folder(stored.parent)
        async with Mutex(stored.with_name("lock")).held():
            if not stored.exists():
                write_atomically(stored, json.dumps(asdict(await _take(run))).encode(), mode=0o600)
    return Snapshot(**json.loads(stored.read_bytes()))  # msgspec refuses the surrogates that stand for odd bytes.


def _folder(run: Run) -> Path:
    return run.store.shell_snapshot


async def _take(run: Run) -> Snapshot:
    snapshot, shell = Snapshot(), run.environment.get("SHELL", "")
    try:
        home = home_of(run.environment)
        if home.is_dir() and (found := await capture_start_up(shell, run.environment_without_keys, home, _folder(run))):
            snapshot = _of_start_up(run, found)
    except CaptureError as error:
        await run.store.warn(
            f"Your shell, {shell}, {error}. So commands lack what those set up, and have only the variables that "
            "orchestrate was started with. To skip this step, start it with SHELL empty."
        )
    named = run.environment.get(ENV_FILE)
    for path in filter(Path.exists, [*([run.directory / named] if named else []), env_file_of_hooks(run)]):
        try:
            snapshot = await _with_env_file(run, snapshot, path)
        except CaptureError as error:
            await run.store.warn(f"{ENV_FILE} {error}, so commands lack what it sets up.")
        except UsageError as error:
            await run.store.warn(f"{ENV_FILE} is not used. {error}")
    if named and not (run.directory / named).exists():
        await run.store.warn(f"{ENV_FILE} names {named}, which does not exist.")
    return snapshot


def _of_start_up(run: Run, found: Captured) -> Snapshot:
    """It only adds. What the caller has set, such as an activated environment, stays and comes first."""
    passed = variables.passed(_without_keys(run, found.variables), run.policy.sandbox)
    added = {name: value for name, value in passed.items() if name not in run.environment}
    added["PATH"] = _merged_path(run.environment.get("PATH") or os.defpath, passed.get("PATH", ""))
    return Snapshot(added, _safe_definitions(run, found))


def _safe_definitions(run: Run, found: Captured) -> dict[str, str]:
    secrets = (
        value
        for name, value in (*run.environment.items(), *found.variables.items())
        if len(value) >= _MIN_SECRET_LENGTH and holds_secret(f"{name}={value}")
    )
    return without_secrets(found.definitions, secrets)


def _merged_path(callers: str, shells: str) -> str:
    """What the shell puts before the system's programs goes just before them, so that pyenv's python is found."""

    def first_of_system(entries: list[str]) -> int:
        return next((index for index, entry in enumerate(entries) if entry in _SYSTEM_PROGRAMS), len(entries))

    own, theirs = callers.split(os.pathsep), [entry for entry in shells.split(os.pathsep) if entry.startswith("/")]
    early = [entry for entry in theirs[: first_of_system(theirs)] if entry not in own]
    return os.pathsep.join(dict.fromkeys([*own[: first_of_system(own)], *early, *own, *theirs]))


async def _with_env_file(run: Run, snapshot: Snapshot, path: Path) -> Snapshot:
    """Its exports are meant for commands, so they need not be ordinary ones, and they replace the caller's."""
    if not (text := read_user_file(check_regular(path), max_bytes=MB)).strip():
        return snapshot
    script = _folder(run) / "script.sh"
    write_atomically(script, f"{code_for(text, snapshot.definitions)}{text}".encode(errors="surrogateescape"))
    # It starts from what a command would have, so an export that repeats the caller's value shows too.
    before = _as_commands_have(run, run.environment_without_keys) | snapshot.variables
    project = Path(run.policy.project)
    before["CLAUDE_PROJECT_DIR"] = str(project)
    try:
        found = await capture_script(f". {shlex.quote(str(script))}", before, project, _folder(run))
    finally:
        with suppress(OSError):
            script.unlink()
    changed = {name: value for name, value in found.variables.items() if before.get(name) != value}
    passed = _without_keys(run, changed)
    if run.policy.is_sandboxed:
        plain = {name: without_logins(value) for name, value in passed.items()}
        harmless = {k: v for k, v in plain.items() if not (holds_secret(f"{k}={v}") or holds_key(v))}
        passed = harmless | variables.passed(passed, run.policy.sandbox)
        passed = {name: value for name, value in passed.items() if name not in run.policy.sandbox.hidden_variables}
    if withheld := [name for name, value in changed.items() if passed.get(name) != value]:
        await run.store.warn(
            f"{ENV_FILE} sets {listing(withheld)}, but credentials are kept from commands. To pass one: --pass-env NAME"
        )
    return Snapshot(snapshot.variables | passed, snapshot.definitions | _safe_definitions(run, found))


def _as_commands_have(run: Run, environment: dict[str, str]) -> dict[str, str]:
    return variables.passed(environment, run.policy.sandbox) if run.policy.is_sandboxed else environment


def _without_keys(run: Run, given: Mapping[str, str]) -> dict[str, str]:
    """A model's key is passed only by its whole name."""
    named = {name: given[name] for name in run.policy.sandbox.passed_variables if name in given}
    kept = without_credentials(given, run.options.providers.values()) | named
    return {name: value for name, value in kept.items() if name not in REPOSITORY_VARIABLES}
