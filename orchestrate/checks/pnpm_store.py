"""pnpm refuses to change a `node_modules` unless it has the store that filled it, and the user's is read-only.

So in the user's checkout, a folder of the agent's own stands in for that store, at the same path.
"""

import re
from contextlib import suppress
from pathlib import Path

from orchestrate.store.files import open_real

_STORE = re.compile(rb'storeDir"?: "?(/[^"\r\n\0]*/v\d+)"?,?\r?$', re.MULTILINE)


def users_store(project: Path, run_folder: Path) -> Path | None:
    """The folder for one version of pnpm, such as `~/.local/share/pnpm/store/v10`. It blocks."""
    with suppress(OSError, ValueError), open(project / "node_modules/.modules.yaml", "rb", opener=open_real) as file:
        if found := _STORE.search(file.read(20_000_000) or b""):
            store = Path(found[1].decode())
            is_writable = any(store.resolve().is_relative_to(each) for each in (project, run_folder))
            return store if store.is_dir() and not is_writable else None
    return None
