"""Whether this system can sandbox a command, and what to do if it cannot."""

import shutil
import subprocess
from collections.abc import Mapping

import trio


async def why_unavailable(environment: Mapping[str, str]) -> str | None:
    """Try a sandboxed command. If that fails, say why and how to get a sandbox here."""
    if not (bwrap := shutil.which("bwrap", path=environment.get("PATH"))):
        return "bubblewrap is not installed. Install the package bubblewrap."
    trial = [bwrap, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", ":"]
    done = await trio.run_process(trial, capture_stdout=True, stderr=subprocess.STDOUT, check=False, env={})
    return f"bubblewrap does not work here: {done.stdout.decode(errors='replace').strip()}" if done.returncode else None
