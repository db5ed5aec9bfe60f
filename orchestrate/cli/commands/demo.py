"""`orchestrate demo`: a real run in a scratch repository, with a scripted model."""

import os
import runpy
import shlex
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import trio
import typer

import orchestrate
from orchestrate.cli.arguments.flags import reports, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.swarm import attend_swarm
from orchestrate.cli.foreground.attend import Attendant
from orchestrate.cli.output.terminal import Format, plain, show
from orchestrate.config.model_variables import CHOOSING
from orchestrate.policy.sandbox import why_unavailable
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.git import Git

_OPENING = (
    "This demo needs no key, because the model is scripted: its replies are fixed, and its costs are make-believe.\n"
    "The rest is real: the SDK, the worktrees, the merges and the tests."
)
_CLOSING = """
The model was scripted, so nothing was spent. The commands above work after:
  cd {project}

To do the same with a real model, in a repository of your own:
  export ANTHROPIC_API_KEY=your-key
  orchestrate run "YOUR GOAL" --verify "YOUR TEST COMMAND"\
"""


@uses_store
@reports
def demo(*, environment: Environment, output: Format) -> None:
    """Watch a team build a small project. The model is scripted, so it needs no key.

    Examples:
      orchestrate demo
    """
    from orchestrate.testing import ScriptedServer

    example = _example_folder()
    scripted = runpy.run_path(str(example / "script.py"))
    show(plain(_OPENING, "bold"), "", f"Goal: {scripted['GOAL']}", "", stderr=True)

    async def main() -> int:
        project = await _scratch_repository(example / "project")
        # The same interpreter, by a short name that reads well in the output.
        python = Path(sys.executable)
        path = f"{python.parent}{os.pathsep}{environment.get('PATH', os.defpath)}"
        options = {"agents": 3, "yes": True, "verify": f"{shlex.quote(python.name)} -m unittest", "allow": ("Bash",)}
        if await why_unavailable(environment):  # All that runs is the demo's own code.
            options["sandbox"] = "off"
        with ScriptedServer(scripted["script"], reviewer=scripted["reviewer"]) as server:
            variables = {**environment, **dict.fromkeys(CHOOSING, ""), **server.environment, "PATH": path}
            attendant = Attendant(project, variables, label="scripted model")
            async with attendant.launcher.swarm(scripted["GOAL"], None, options) as launch:
                await launch.store.amend_record(is_demo=True)
                code = await attend_swarm(attendant, launch, output)
        if output is Format.TEXT:
            show(_CLOSING.format(project=shlex.quote(str(project))))
        return code

    raise typer.Exit(trio.run(main))


def _example_folder() -> Path:
    package = Path(orchestrate.__file__).parent
    in_wheel = package / "examples" / "demo"
    return in_wheel if in_wheel.is_dir() else package.parent / "examples" / "demo"


async def _scratch_repository(template: Path) -> Path:
    project = Path(tempfile.mkdtemp(prefix="orchestrate-demo-")).resolve()
    shutil.copytree(template, project, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    await Git(project).run("init", "--quiet", "--initial-branch=main")
    checkout = await Checkout.find(project)
    git = replace(checkout.git, environment=await checkout.identity())
    await git.run("add", "--all", "--force")
    await git.run("commit", "--quiet", "--message", "Start tally")
    return project
