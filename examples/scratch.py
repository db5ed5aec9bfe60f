"""What lets the examples run with no key: a throwaway repository, and a scripted server in place of a model."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrate.testing import Script, ScriptedServer


@contextmanager
def scripted(script: Script) -> Iterator[dict[str, Any]]:
    """Yields the `cwd` and `env` arguments of `open_agent` and `open_run`."""
    print("The model is scripted: its replies are written in this example.")
    with tempfile.TemporaryDirectory() as folder, ScriptedServer(script) as server:
        env = {"PATH": os.environ["PATH"], "HOME": folder, **server.environment}
        project = Path(folder, "project")
        project.mkdir()
        git = ["git", "-c", "user.name=Example", "-c", "user.email=example@example.invalid"]
        for arguments in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "Start"]):
            subprocess.run([*git, *arguments], cwd=project, env=env, check=True)
        yield {"cwd": project, "env": env}
