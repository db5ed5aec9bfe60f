"""Whether this system can sandbox a command, and what to do if it cannot."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from orchestrate.errors import OrchestrateError
from orchestrate.policy.sandbox.bubblewrap import MissingProgramError, NoSandboxError
from orchestrate.policy.sandbox.sandbox import Sandbox
from orchestrate.policy.sandbox.settings import SandboxSettings
from orchestrate.policy.sandbox.view import Layout
from orchestrate.text import one_line

_TRIAL_SECONDS = 60
_CONFINED = ": > allowed && ! (: > inner/.git/refused) 2>/dev/null"
_EVERYDAY_WORK = """\
file=$(mktemp) && cat > "$file" <<END && rm "$file" || { echo "A temporary file cannot be written."; exit 1; }
text
END
git init --quiet --template= trial || { echo "git does not work."; exit 1; }
"""
_INSTALLERS = {"apt-get": "install", "dnf": "install", "zypper": "install", "pacman": "-S", "apk": "add"}
_APPARMOR = """\
AppArmor limits user namespaces here, as it does on Ubuntu since 23.10. To exempt bubblewrap, put this line in
/etc/apparmor.d/bwrap, and run: sudo apparmor_parser -r /etc/apparmor.d/bwrap
  abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }"""
_CONTAINER = """\
This is a container, and it must be allowed to make namespaces. For Docker, start it with:
  --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined
Or, if the container holds nothing of value, let it be the sandbox: --sandbox off --allow Bash"""
_SWITCHES = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15000}


async def why_unavailable(environment: Mapping[str, str]) -> str | None:
    """Try a sandboxed command. If that fails, say why and how to get a sandbox here."""
    if sys.platform not in ("linux", "darwin"):
        return f"There is no sandbox for {platform.system()}. It needs Linux or macOS."
    try:
        with trio.fail_after(_TRIAL_SECONDS):
            await _trial(environment, _CONFINED, {})
    except MissingProgramError as error:
        return f"{error} {_how_to_install(error.package, environment)}"
    except (OrchestrateError, OSError, trio.TooSlowError) as error:
        return f"A trial command failed: {one_line(str(error), 300) or 'it hung'}\n{advice(Path('/'))}"
    return None


def advice(root: Path) -> str:
    """For a system that has the programs. `root` is where its files are."""

    def setting(name: str) -> str | None:
        try:
            return (root / "proc/sys" / name.replace(".", "/")).read_text().strip()
        except OSError:
            return None

    if sys.platform == "darwin":
        return "Seatbelt cannot start inside another sandbox. Run this from an ordinary terminal."
    if (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        return _CONTAINER
    if setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR
    for name, value in _SWITCHES.items():
        if setting(name) == "0":
            return f"User namespaces are turned off. To turn them on: sudo sysctl {name}={value}"
    return "bubblewrap needs unprivileged user namespaces, and must not be setuid. WSL 1 and most containers lack them."


def _how_to_install(package: str, environment: Mapping[str, str]) -> str:
    for installer, verb in _INSTALLERS.items():
        if shutil.which(installer, path=environment.get("PATH")):
            return f"To install it: sudo {installer} {verb} {package}"
    return f"Install the package {package}."


async def trouble_with_tools(environment: Mapping[str, str]) -> str | None:
    """What goes wrong, in a sandbox that starts, with the things that every build does."""
    try:
        with trio.fail_after(_TRIAL_SECONDS):
            await _trial(environment, _EVERYDAY_WORK, {"PATH": environment.get("PATH", os.defpath)})
    except (OrchestrateError, OSError, trio.TooSlowError) as error:
        return one_line(str(error), 300) or "A trial command hung."
    return None


async def _trial(environment: Mapping[str, str], script: str, variables: Mapping[str, str]) -> None:
    sandbox = Sandbox(SandboxSettings(), environment)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        root = folder / "work"
        (root / "inner").mkdir(parents=True)
        layout = Layout(root, folder / "tmp", folder / "cache", read_only=(root / "inner/.git",))
        given = {**variables, "TMPDIR": str(layout.scratch)}
        async with sandbox.running(), sandbox.enclose(layout, root, given) as sandboxed:
            done = await trio.run_process(
                [*sandboxed.prefix, "/bin/sh", "-c", script],
                cwd=sandboxed.directory,
                env=sandboxed.environment,
                capture_stdout=True,
                stderr=subprocess.STDOUT,
                check=False,
            )
    if done.returncode:
        raise NoSandboxError(done.stdout.decode(errors="replace").strip() or "a read-only folder could be written.")
