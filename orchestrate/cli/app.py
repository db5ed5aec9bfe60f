"""The `orchestrate` command. It imports a command's module only to run it, so that each starts quickly."""

import os
import sys
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import typer

from orchestrate import __version__
from orchestrate.cli.arguments import mistakes
from orchestrate.cli.arguments.parsing import Command, Group, Listed, command_from
from orchestrate.errors import OrchestrateError


class Entry(NamedTuple):
    section: str | None
    """Where help lists it. None hides it."""
    home: str
    """A function or a `typer.Typer` in `cli/commands`."""
    summary: str


COMMANDS = {
    "chat": Entry("Start", "chat.chat", "Talk with an agent in this directory"),
    "run": Entry("Start", "swarm.run", "Give a goal to a team, and get back one verified branch"),
    "exec": Entry("Start", "job.exec_", "Run one agent, headless, in this directory"),
    "batch": Entry("Start", "batch.batch", "Run a file of headless jobs"),
    "resume": Entry("Start", "resume.resume", "Go on with a run that was stopped or killed"),
    "worker": Entry("Start", "worker.worker", "Lend this machine to runs that span several"),
    "demo": Entry("Start", "demo.demo", "See a team at work, with a scripted model and no key"),
    "status": Entry("Look", "observe.status", "Show a run's tasks, agents and cost"),
    "watch": Entry("Look", "watch.watch", "See a run live, and steer it"),
    "runs": Entry("Look", "observe.runs", "List this repository's runs"),
    "logs": Entry("Look", "observe.logs", "Read the agents' transcripts"),
    "report": Entry("Look", "report.report", "Write a run's graph, timeline, costs and diffs as HTML"),
    "send": Entry("Steer", "steer.send", "Write to an agent"),
    "stop": Entry("Steer", "steer.stop", "Stop a run or one of its agents"),
    "approve": Entry("Steer", "permissions.approve", "Say yes to an agent's question"),
    "deny": Entry("Steer", "permissions.deny", "Say no to an agent's question"),
    "task": Entry("Steer", "tasks.app", "Read and edit a run's tasks"),
    "review": Entry("Finish", "review.review", "Go through a run's tasks, and keep, drop or redo each"),
    "diff": Entry("Finish", "deliver.diff", "Show what a run has landed"),
    "sync": Entry("Finish", "sync.sync", "Merge what your branch has gained into a run's branch"),
    "apply": Entry("Finish", "deliver.apply", "Merge what a run has landed into your branch"),
    "pr": Entry("Finish", "pull_request.pr", "Open a pull request, and answer its CI and reviews"),
    "undo": Entry("Finish", "undo.undo", "Take back what a job or a chat changed in your files"),
    "clean": Entry("Finish", "deliver.clean", "Free a run's disk"),
    "doctor": Entry("Set up", "setup.doctor", "Check git, this repository, the key and the model"),
    "agents": Entry("Set up", "setup.agents", "List the agent definitions that apply here"),
    "skills": Entry("Set up", "setup.skills", "List the skills and commands that apply here"),
    "mcp": Entry("Set up", "mcp.app", "List your MCP servers, or be one"),
    "acp": Entry("Set up", "acp.acp", "Be the agent of an editor, such as Zed"),
    "trust": Entry("Set up", "permissions.trust", "Let this repository's own settings count"),
    "permissions": Entry("Set up", "permissions.app", "See what agents may do here, and why"),
    "completion": Entry("Set up", "completion.completion", "Print the script for Tab completion in your shell"),
    "complete": Entry(None, "completion.complete", ""),
    "detached": Entry(None, "detached.detached", ""),
    "host": Entry(None, "hosted.host", ""),
    "warm": Entry(None, "hosted.warm", ""),
}

_ABOUT = """Give a goal to a team of coding agents, and get back one branch of merged, verified work.

On a terminal, `orchestrate` alone starts a chat. `orchestrate COMMAND --help` explains a command, and
`orchestrate --version` shows the version.

Examples:
  orchestrate demo
  orchestrate run "Add CSV export" --verify "pytest -q"
  orchestrate apply
"""


class _Root(Group):
    def listing(self) -> list[Listed]:
        return [Listed(entry.section, name, entry.summary) for name, entry in COMMANDS.items() if entry.section]

    def get_command(self, ctx: Any, cmd_name: str) -> Command | Group | None:
        return load(cmd_name) if cmd_name in COMMANDS else None


@cache
def load(name: str) -> Command | Group:
    module, _, attribute = COMMANDS[name].home.rpartition(".")
    return command_from(name, getattr(import_module(f"orchestrate.cli.commands.{module}"), attribute))


app = _Root("orchestrate", _ABOUT)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # A terminal that is not UTF-8 must not end a run.
    try:
        sys.exit(_dispatch(sys.argv[1:]))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails again.
        sys.exit(1)
    except typer.Abort:
        sys.exit(1)
    except (OrchestrateError, OSError) as error:
        from orchestrate.cli.arguments.store_flag import without_typed_passwords
        from orchestrate.cli.output.terminal import plain, show

        show(plain("Error: ", "bold red") + plain(without_typed_passwords(str(error))), stderr=True)
        sys.exit(error.exit_code if isinstance(error, OrchestrateError) else 1)


def _dispatch(arguments: list[str]) -> int:
    first = arguments[0] if arguments else ""
    if first in ("--version", "-V"):
        typer.echo(f"orchestrate {__version__}")
        return 0
    if first == "help":
        arguments = [*arguments[1:], "--help"]
    elif not arguments or (first.startswith("-") and first not in ("-h", "--help")):
        can_chat = sys.stdin.isatty() and sys.stdout.isatty()
        if mistake := mistakes.options_first(arguments, COMMANDS, can_chat=can_chat):
            raise mistake
        arguments = ["chat", *arguments] if can_chat else []
    return app.main(arguments, prog_name="orchestrate", standalone_mode=False) or 0
