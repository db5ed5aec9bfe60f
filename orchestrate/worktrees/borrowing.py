"""Makes a repository that reads another's objects in place, and turns them into the same files."""

import os
import shutil
from pathlib import Path

from orchestrate.errors import UsageError
from orchestrate.store.files import write_atomically
from orchestrate.worktrees.config_file import add_settings
from orchestrate.worktrees.git import Git
from orchestrate.worktrees.objects import set_lenders

# The settings that decide how a blob becomes a file and how files merge.
_CARRIED_SETTINGS = r"^(filter\.|merge\..*\.driver$|core\.(autocrlf|eol|attributesfile)$|lfs\.storage$)"
_LFS_SETTINGS = {
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.required": "true",
    "lfs.skipdownloaderrors": "true",  # What the user never downloaded stays a pointer, as it is for them.
}
# Running a project's checks makes these. Committed, they would conflict in every merge.
_ALWAYS_IGNORED = (
    *("__pycache__/", "*.pyc", "*.egg-info/", ".venv/", "node_modules/", ".DS_Store"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/"),
)


async def init_borrowing(path: Path, lender: Git, *others: Path) -> Path:
    """Make a bare repository at `path`. `lender` is at the root of a checkout. Returns its folder of objects.

    `others` are further folders of objects to read.
    """
    facts = await lender.text("rev-parse", "--path-format=absolute", "--show-object-format", "--git-common-dir")
    object_format, _, location = facts.partition("\n")
    common_dir = Path(location)
    settings, ignore_rules = await _settings(lender, common_dir), await _ignore_rules(lender, common_dir)
    path.parent.mkdir(parents=True, exist_ok=True)
    await Git(path.parent).run("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}", path)
    set_lenders(path / "objects", [common_dir / "objects", *others])
    if shallow := _contents(common_dir / "shallow"):
        write_atomically(path / "shallow", shallow)
    (path / "info").mkdir(exist_ok=True)
    write_atomically(path / "info/exclude", ignore_rules)
    write_atomically(path / "info/attributes", _contents(common_dir / "info/attributes"))
    add_settings(path / "config", settings)
    return common_dir / "objects"


async def _settings(lender: Git, common_dir: Path) -> dict[str, str]:
    found = await lender.run("config", "-z", "--get-regexp", _CARRIED_SETTINGS, ok=(0, 1))
    entries = (entry.partition("\n") for entry in found.fields)
    settings = {key: value if has_value else "true" for key, has_value, value in entries}
    if "lfs.storage" in settings:
        settings["lfs.storage"] = str(common_dir / settings["lfs.storage"])
    return settings | await lfs_settings(lender)


async def lfs_settings(checkout: Git) -> dict[str, str]:
    """What turns the pointers in its index into files, whether or not the user has run `git lfs install`."""
    if not await checkout.text("ls-files", "--", ":(attr:filter=lfs)"):
        return {}
    if not shutil.which("git-lfs"):
        raise UsageError(f"{checkout.cwd} uses Git LFS, but git-lfs was not found on PATH. Install git-lfs.")
    return _LFS_SETTINGS


async def _ignore_rules(lender: Git, common_dir: Path) -> bytes:
    configured = await lender.run("config", "--path", "core.excludesFile", ok=(0, 1))
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    personal = lender.cwd / configured.text if configured.text else config_home / "git" / "ignore"
    # git skips a byte order mark only at the start of a file.
    rules = [_contents(source).removeprefix(b"\xef\xbb\xbf") for source in (personal, common_dir / "info/exclude")]
    return b"\n".join([*map(str.encode, _ALWAYS_IGNORED), *rules, b""])


def _contents(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
