"""Kills a command with SIGKILL around each of its git commands that moves a ref."""

import os
import shutil

from tests.support.user import finish


def kill_at_each_step(user, folder, arguments):
    """Yields after each kill, one step later each time, until the command gets through. `arguments` is a function."""
    (folder / "bin").mkdir()
    wrapper, left = folder / "bin/git", folder / "steps-left"
    wrapper.write_text(
        f"""#!/bin/sh
step() {{ n=$(cat {left}); echo $((n - 1)) > {left}; [ $n != 0 ] || {{ kill -9 $PPID; exit 1; }}; }}
case "$*" in
  *"update-ref "*refs/*|*" fetch "*refs/heads/*) step; {shutil.which("git")} "$@" || exit; step;;
  *) exec {shutil.which("git")} "$@";;
esac
"""
    )
    wrapper.chmod(0o755)
    environment = {**os.environ, "PATH": f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}"}
    for step in range(100):
        left.write_text(str(step))
        if finish(user.spawn(*arguments(), env=environment)).code == 0:
            assert step > 2, "it was hardly ever killed"
            return
        yield
