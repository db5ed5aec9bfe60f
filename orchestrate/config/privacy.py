"""Only its owner can read what is stored in `ORCHESTRATE_HOME`.

A folder that the user chose may be shared, or be their home, so its own mode stays. Each thing of ours in it is closed.
"""

import re
import stat
from contextlib import suppress
from pathlib import Path

_OUR_ENTRIES = {
    "runs": r"[0-9a-f]{8}",
    "batches": r"[0-9a-f]{16}",
    "reports": r"[0-9a-f]{8}\.html",
    "history": r".*-[0-9a-f]{12}\.jsonl",
    "memory": r"projects|agents",
    "workers": r"\d+",
    ".sync": r"trust\.json\..*",
}
_OTHERS = 0o077
_MEANT_TO_BE_SHARED = stat.S_ISVTX | stat.S_ISGID


def make_private(home: Path) -> None:
    """In a folder that holds something of the user's too, such as their own `reports`, only our entries are closed."""
    with suppress(OSError):
        if home.name == ".orchestrate" and not home.stat().st_mode & _MEANT_TO_BE_SHARED:
            _close(home)
    _close(home / "trust.json")
    for name, pattern in _OUR_ENTRIES.items():
        with suppress(OSError):
            if (folder := home / name).stat().st_mode & _OTHERS:
                entries = [each for each in folder.iterdir() if each.name != ".gitignore"]
                ours = [each for each in entries if re.fullmatch(pattern, each.name) and not each.is_symlink()]
                for path in [*ours, *([folder] if ours and ours == entries else [])]:
                    _close(path)


def _close(path: Path) -> None:
    with suppress(OSError):  # It is not there, or is another user's.
        if (mode := path.stat().st_mode) & _OTHERS:
            path.chmod(mode & ~_OTHERS)
