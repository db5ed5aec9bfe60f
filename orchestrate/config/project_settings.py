"""The user's own settings for one project. They are kept in `ORCHESTRATE_HOME`, out of reach of its repository."""

import hashlib
import json
from pathlib import Path
from typing import Any

from orchestrate.errors import UsageError
from orchestrate.formats import load_data
from orchestrate.store.files import make_private_folder, write_atomically, writing
from orchestrate.store.locks import Mutex
from orchestrate.text import MB, safe_name


def project_settings_path(home: Path, project: Path) -> Path:
    digest = hashlib.sha256(bytes(project)).hexdigest()[:12]
    return home / "projects" / f"{safe_name(project.name)}-{digest}" / "settings.json"


async def add_project_settings(home: Path, project: Path, settings: dict[str, Any]) -> None:
    """Lists are extended. Whatever else the file holds stays."""
    path = project_settings_path(home, project)
    with writing(path):
        make_private_folder(path.parent)
    async with Mutex(path.with_suffix(".lock")).held():
        old = load_data(path, max_bytes=MB) if path.exists() and path.read_bytes().strip() else None
        text = json.dumps(_merged(old, settings, path), indent=2, ensure_ascii=False)
        with writing(path):
            write_atomically(path.resolve(), f"{text}\n".encode(), mode=0o600)


def _merged(old: object, new: object, path: Path) -> object:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value, path) for key, value in new.items()}
    if isinstance(old, list) and isinstance(new, list):
        return old + [each for each in new if each not in old]
    if isinstance(new, dict | list) and old is not None:
        raise UsageError(f"{path} has {json.dumps(old)} where {json.dumps(new)} should go. Correct the file.")
    return new
