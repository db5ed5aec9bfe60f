"""The one way that git is run: in a thread, on a named git directory, with nothing an agent wrote able to run."""

import hashlib
import os
import re
import signal
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.processes.guard import git_variable
from orchestrate.store.files import StoreError, blame_full_disk, writing
from orchestrate.store.location import NOTIFY_VARIABLE, STORE_VARIABLE
from orchestrate.text import well_formed

OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
OLDEST_VERSION = (2, 38)
GITLINK_MODE = "160000"
STAY_OUT_OF_SUBMODULES = "--ignore-submodules=dirty"
"""For `git status`, which otherwise runs in each nested repository, with the filters of that one's own config."""
FETCH_ONLY = (
    *("-c", "fetch.writeCommitGraph=false", "fetch", "--no-tags", "--no-prune"),
    *("--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-maintenance"),
)
"""A `git fetch` that brings what it is asked for and does nothing else."""
DEADLINE_SECONDS = 3600.0

_GITLINK_ENTRY = re.compile(rf"\x00{GITLINK_MODE} (\w+) \d\t([^\x00]+)".encode())
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "safe.bareRepository": "explicit",  # Or a folder with HEAD, objects, refs and a config would count as a repository.
    "core.quotePath": "false",
    "core.safecrlf": "false",
    "core.splitIndex": "false",  # An index is copied as one file.
    "commit.gpgSign": "false",
    "log.showSignature": "false",
    "merge.verifySignatures": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
    "protocol.file.allow": "always",
    "protocol.version": "2",  # Older ones cannot fetch a commit that no ref names.
    "color.ui": "false",
    "i18n.commitEncoding": "UTF-8",
    "i18n.logOutputEncoding": "UTF-8",
}
_FLAGS = ["--no-optional-locks", *(word for key, value in _SETTINGS.items() for word in ("-c", f"{key}={value}"))]

# Set when we are started from a hook or an alias. They would point every git command at the user's repository.
REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_CONFIG",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_GRAFT_FILE",
)
# These would change what our own commands match, print or record.
_UNSET_VARIABLES = {
    *REPOSITORY_VARIABLES,
    *(f"GIT_{mode}_PATHSPECS" for mode in ("LITERAL", "GLOB", "NOGLOB", "ICASE")),
    *("GIT_DIFF_OPTS", "GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"),
}
_SET_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "C", "LC_ALL": "C"}  # We read some of its messages.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class GitError(OrchestrateError):
    def __init__(self, command: str, stderr: str) -> None:
        super().__init__(f"git {command} failed: {stderr}")
        self.stderr = stderr


@dataclass(frozen=True)
class Output:
    status: int
    stdout: bytes

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).removesuffix("\n")

    @property
    def fields(self) -> list[str]:
        """The output of a command that was given `-z`."""
        return os.fsdecode(self.stdout).split("\0")[:-1]


@dataclass(frozen=True)
class Git:
    cwd: Path
    git_dir: Path | None = None
    work_tree: Path | None = None
    environment: Mapping[str, str] = field(default_factory=dict)

    def with_variables(self, **variables: str) -> "Git":
        return replace(self, environment={**self.environment, **variables})

    def with_index(self, index: Path) -> "Git":
        return self.with_variables(GIT_INDEX_FILE=str(index))

    async def run(self, *arguments: str | Path, stdin: bytes = b"", ok: Collection[int] = (0,)) -> Output:
        """Cancellation waits for git to finish, so it never leaves a lock or half a checkout behind."""
        return await trio.to_thread.run_sync(self._run, [str(each) for each in arguments], stdin, ok)

    async def text(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        return (await self.run(*arguments, stdin=stdin)).text

    async def succeeds(self, *arguments: str | Path) -> bool:
        return (await self.run(*arguments, ok=range(256))).status == 0

    async def has_commit(self, commit: str) -> bool:
        return await self.resolve(f"{commit}^{{commit}}") is not None

    async def contains(self, commit: str, ancestor: str) -> bool:
        return await self.succeeds("merge-base", "--is-ancestor", ancestor, commit)

    async def resolve(self, revision: str) -> str | None:
        found = await self.run("rev-parse", "--verify", "--quiet", "--end-of-options", revision, ok=(0, 1))
        return found.text or None

    async def settings(self, pattern: str) -> dict[str, str]:
        """The configuration entries whose keys match a regular expression. To git, a key with no value is true."""
        found = await self.run("config", "-z", "--get-regexp", pattern, ok=(0, 1))
        entries = (entry.partition("\n") for entry in found.fields)
        return {key: value if has_value else "true" for key, has_value, value in entries}

    async def object_format_and_common_dir(self) -> tuple[str, Path]:
        facts = await self.text("rev-parse", "--path-format=absolute", "--show-object-format", "--git-common-dir")
        object_format, _, location = facts.partition("\n")
        return object_format, Path(location)

    def command(self, arguments: Sequence[str]) -> list[str]:
        places = {"--git-dir": self.git_dir, "--work-tree": self.work_tree}
        flags = [f"{flag}={path}" for flag, path in places.items() if path]
        return ["git", "-C", str(self.cwd), *_FLAGS, *flags, *arguments]

    def variables(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if _is_inherited(name)}
        return {**inherited, **_SET_VARIABLES, **self.environment, **git_variable()}

    def _run(self, arguments: list[str], stdin: bytes, ok: Collection[int]) -> Output:
        process = self._start(arguments)
        name = next(word for word in arguments if not word.startswith("-") and "=" not in word)
        stdout, stderr = _finish(process, stdin, name)
        if process.returncode not in ok:
            complaint = (stderr or stdout).decode(errors="replace").strip()
            if self.git_dir or name == "init":
                blame_full_disk(self.git_dir or self.cwd, complaint)
            raise GitError(name, complaint)
        return Output(process.returncode, stdout)

    def _start(self, arguments: list[str]) -> subprocess.Popen[bytes]:
        with starting_git():
            return subprocess.Popen(
                self.command(arguments),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self.variables(),
                start_new_session=True,  # Ctrl-C is for us to handle, not for git in mid-write.
            )


def _is_inherited(variable: str) -> bool:
    """Filters, helpers and a local remote's hooks see what git does, and have no business with the database."""
    return variable not in (*_UNSET_VARIABLES, STORE_VARIABLE, NOTIFY_VARIABLE) and not variable.startswith("PG")


@contextmanager
def starting_git() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise UsageError("git was not found on PATH. Install git 2.38 or newer.") from error


def _finish(process: subprocess.Popen[bytes], stdin: bytes, name: str) -> tuple[bytes, bytes]:
    """A git that hangs or is killed is no task's fault, and leaves locks that only resuming clears."""
    try:
        output = process.communicate(stdin, DEADLINE_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        with process:
            raise StoreError(f"git {name} hung for {DEADLINE_SECONDS:g} s. Check the repository's filters.") from None
    if process.returncode < 0 and process.returncode != -signal.SIGPIPE:
        raise StoreError(f"git {name} was killed by signal {-process.returncode}. Check that memory is not short.")
    return output


async def check_git_version() -> str:
    version = (await Git(Path("/")).text("version")).removeprefix("git version ")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_VERSION:
        raise UsageError(f"git {version} is too old. Install git 2.38 or newer.")
    return version


def nul_separated(paths: Collection[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def blob_id(data: bytes, *, like: str) -> str:
    """`like` is any object id of the same repository."""
    return hashlib.new("sha1" if len(like) == 40 else "sha256", b"blob %d\0%s" % (len(data), data)).hexdigest()


async def attribute(git: Git, name: str, paths: Collection[str], *flags: str) -> dict[str, str]:
    """Its value for each path, or `unspecified`."""
    if not paths:
        return {}
    fields = (await git.run("check-attr", *flags, "-z", "--stdin", name, stdin=nul_separated(paths))).fields
    return dict(zip(fields[::3], fields[2::3], strict=True))


def _as_flags(settings: Iterable[str]) -> list[str]:
    return [word for each in settings for word in ("-c", each)]


async def gitlinks(git: Git) -> dict[str, str]:
    """The index's submodules, each with its commit."""
    found = _GITLINK_ENTRY.findall(b"\0" + (await git.run("ls-files", "-sz")).stdout)
    return {os.fsdecode(path): commit.decode() for commit, path in found}


async def stage_all(git: Git, *settings: str) -> None:
    """`git add --all`, kept from running in nested repositories: an agent may have written their config."""
    nested = nul_separated(await gitlinks(git))
    if nested:
        await git.run("update-index", "--assume-unchanged", "-z", "--stdin", stdin=nested)
    await git.run(*_as_flags(settings), "add", "--all")
    if remaining := nested and nul_separated(await gitlinks(git)):
        await git.run("update-index", "--no-assume-unchanged", "-z", "--stdin", stdin=remaining)
        await git.run("update-index", "--remove", "-z", "--stdin", stdin=remaining)


@dataclass(frozen=True)
class Change:
    path: str
    status: str
    old: str
    """A mode and an object id, with a space between. Both are zeros where there is no file."""
    new: str

    @property
    def is_gitlink(self) -> bool:
        return self.old.startswith(GITLINK_MODE) or self.new.startswith(GITLINK_MODE)


async def changes(git: Git, old: str, new: str | None = None) -> list[Change]:
    """Each path that differs between `old` and `new`, or the index."""
    command, trees = (("diff-tree", "-r"), (old, new)) if new else (("diff-index", "--cached"), (old,))
    fields = (await git.run(*command, "-z", "--ignore-submodules=none", *trees, "--")).fields
    records = ((path, *facts[1:].split()) for facts, path in zip(fields[::2], fields[1::2], strict=True))
    return [
        Change(path, status, f"{old_mode} {old_id}", f"{new_mode} {new_id}")
        for path, old_mode, new_mode, old_id, new_id, status in records
    ]


async def unstage(git: Git, unwanted: Iterable[Change]) -> None:
    if entries := [f"{each.old}\t{each.path}" for each in unwanted]:
        await git.run("update-index", "-z", "--index-info", stdin=nul_separated(entries))


@dataclass(frozen=True)
class Merge:
    tree: str
    """Where there are conflicts, the files hold markers."""
    conflicts: tuple[str, ...]
    clean: bool


async def merge_trees(git: Git, ours: str, theirs: str, *settings: str) -> Merge:
    """Merge two commits without touching any file. `.gitattributes` counts only if `git` has a work tree."""
    command = (*_as_flags(settings), "merge-tree", "--write-tree", "--no-messages", "-z")
    output = await git.run(*command, ours, theirs, ok=(0, 1))
    if not output.fields:
        raise GitError("merge-tree", f"{ours} and {theirs} cannot be merged")
    tree, *entries = output.fields
    sides: dict[str, list[list[str]]] = {}
    for facts, _, path in (entry.partition("\t") for entry in entries if entry):
        sides.setdefault(path, []).append(facts.split())
    merge = Merge(tree, tuple(sides), clean=output.status == 0)
    return await _merge_filtered(git, merge, sides, (ours, theirs)) if sides and git.work_tree else merge


async def _merge_filtered(git: Git, merge: Merge, sides: dict[str, list[list[str]]], names: tuple[str, str]) -> Merge:
    """git merges blobs, so any two changes to an encrypted file conflict. Merge such files as they are checked out.

    `sides` has the mode, the blob and the stage of each version of a path.
    """
    filters = await attribute(git, "filter", sides)
    filtered = [path for path in sides if filters[path] not in ("unspecified", "unset", "lfs")]
    entries, resolved = [], set()
    for path, driver in (await attribute(git, "merge", filtered)).items():
        modes, blobs = ({stage: each[n] for *each, stage in sides[path]} for n in (0, 1))
        if driver in ("unset", "binary") or not {"2", "3"} <= blobs.keys() or modes["2"] != modes["3"]:
            continue
        with suppress(GitError), TemporaryDirectory() as folder:  # It stays a conflict if a filter fails, or is binary.
            smudge = ("cat-file", "--filters", f"--path={path}")
            for stage in "123":
                text = (await git.run(*smudge, blobs[stage])).stdout if stage in blobs else b""
                await trio.Path(folder, stage).write_bytes(text)
            how = ("-L", names[0], "-L", "base", "-L", names[1], *(["--union"] if driver == "union" else []))
            merged = await git.run("merge-file", "-p", *how, *(Path(folder, each) for each in "213"), ok=range(128))
            blob = await git.text("hash-object", "-w", "--stdin", f"--path={path}", stdin=merged.stdout)
            if (await git.run(*smudge, blob)).stdout == merged.stdout:
                entries.append(f"{modes['2']} {blob}\t{path}")
                resolved |= set() if merged.status else {path}
    if not entries:
        return merge
    with TemporaryDirectory() as folder:
        git = git.with_index(Path(folder, "index"))
        await git.run("read-tree", merge.tree)
        await git.run("update-index", "-z", "--index-info", stdin=nul_separated(entries))
        conflicts = tuple(path for path in merge.conflicts if path not in resolved)
        return Merge(await git.text("write-tree"), conflicts, clean=not conflicts)


async def commit_tree(git: Git, tree: str, message: str, *parents: str) -> str:
    flags = [word for parent in parents for word in ("-p", parent)]
    return await git.text("commit-tree", tree, *flags, stdin=well_formed(message).replace("\0", "").encode())


async def merge_into_files(git: Git, present: str, base: str, theirs: str, *, only_if_clean: bool) -> Merge:
    """Apply what `theirs` changed since `base` to a work tree. Its index must hold `present`, the tree of its files."""
    merge = await merge_trees(git, await commit_tree(git, present, "Stand-in", base), theirs)
    if merge.clean or not only_if_clean:
        await git.run("update-index", "-q", "--refresh", ok=(0, 1))
        await git.run("read-tree", "-m", "-u", present, merge.tree)
    return merge


def add_settings(file: Path, settings: Mapping[str, str]) -> None:
    """Append settings to a git config file, overriding what it holds. No git process may be using it yet."""
    with writing(file), file.open("ab") as config:
        config.write(config_text(settings))


def config_text(settings: Mapping[str, str]) -> bytes:
    return os.fsencode("".join(_entry(key, value) for key, value in settings.items()))


def _entry(key: str, value: str) -> str:
    section, *subsection, name = key.split(".")
    header = f"{section} {_quoted('.'.join(subsection))}" if subsection else section
    return f"[{header}]\n\t{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'
