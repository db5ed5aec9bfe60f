"""The commands that answer questions, trust a repository and explain decisions."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import trio
import typer

from orchestrate.cli.arguments.flags import RunOption, reports, takes_options, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.commands.observe import find_run, look_in_home
from orchestrate.cli.output.questions import as_json, question_lines, read_answer
from orchestrate.cli.output.terminal import Format, plain, show, show_json
from orchestrate.config import trust as trusting
from orchestrate.config.configuration import Configurator
from orchestrate.config.home import orchestrate_home, user_home
from orchestrate.config.options import Chosen
from orchestrate.config.validation import TOOL_NAMES
from orchestrate.errors import UsageError
from orchestrate.policy.access import Access, Attempt, ReadsPath, RunsCommand, StartsAgent, WritesPath
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.judgement import decide
from orchestrate.policy.path_patterns import Anchors
from orchestrate.policy.rules import EDITORS, READERS, is_known_tool, parse_rule
from orchestrate.runs import approvals
from orchestrate.runs.approvals import Answer, Pending
from orchestrate.runs.home import Home
from orchestrate.runs.store import RunStore
from orchestrate.text import listing, one_line, well_formed
from orchestrate.tools.contract import ToolError
from orchestrate.tools.web.url import Url

_HELP = """See what agents may do here, and why.

Examples:
  orchestrate permissions explain 'Bash(git push)'
"""

app = typer.Typer(no_args_is_help=True, help=_HELP)

Which = Annotated[
    str | None, typer.Argument(metavar="QUESTION", help="Its id or its agent. Not needed if only one is open.")
]
_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}


@uses_store
@reports
def approve(
    which: Which = None,
    always: Annotated[
        bool,
        typer.Option("--always", help="And the like of it, until the run ends. What the sandbox blocked is saved."),
    ] = False,
    for_run: Annotated[bool, typer.Option("--for-run", help="Like --always, but nothing is saved.")] = False,
    answer: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="For AskUserQuestion: an option's number, or words. One for each question."),
    ] = None,
    run: RunOption = None,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Say yes to an agent's question, or answer it. `orchestrate status` shows the open ones.

    Examples:
      orchestrate approve
      orchestrate approve worker-1 --always
      orchestrate approve --answer 2 --answer "Keep the old name"
    """
    _answer(environment, run, which, partial(_approval, always=always, for_run=for_run, typed=answer or []), output)


@uses_store
@reports
def deny(
    which: Which = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="The agent is told this.")] = "",
    run: RunOption = None,
    *,
    environment: Environment,
    output: Format,
) -> None:
    """Say no to an agent's question.

    Examples:
      orchestrate deny worker-1 --reason "Do not push"
    """
    _answer(environment, run, which, lambda _: Answer(allowed=False, reason=well_formed(reason)), output)


def _approval(question: Pending, *, always: bool, for_run: bool, typed: Sequence[str]) -> Answer:
    if always and for_run:
        raise UsageError("Give either --always or --for-run.")
    if not question.questions:
        if typed:
            raise UsageError(f"{question.agent} asks for permission to use {question.tool}. Leave out --answer.")
        if (always or for_run) and not (question.always or question.may_last):
            flag = "--always" if always else "--for-run"
            raise UsageError(f"No rule can spare this question: {question.reason} Leave out {flag} to allow it once.")
        return Answer(allowed=True, always=always, for_run=for_run)
    count = len(question.questions)
    if always or for_run or len(typed) != count:
        lines = [line.plain for number in range(count) for line in question_lines(question, number)]
        how = f"To answer, with numbers or words: orchestrate approve {question.id}{' --answer TEXT' * count}"
        raise UsageError("\n".join([*lines, how]))
    return read_answer(question, typed)


async def _run_that_asks(environment: Environment, question_id: str) -> RunStore | None:
    """The advice gives only the id, and has to work with no clone, and beside a later run."""
    home, asking = look_in_home(environment), []
    for record in await home.records() if re.fullmatch(r"[0-9a-f]+", question_id) else ():
        if record.state == "running":
            store = await home.open(record.id)
            asking += [store for each in await approvals.pending(store) if each.id == question_id]
    return asking[0] if len(asking) == 1 else None


def _answer(
    environment: Environment, run: str | None, which: str | None, answer_to: Callable[[Pending], Answer], output: Format
) -> None:
    async def main() -> tuple[Pending, Answer]:
        store = (run is None and which and await _run_that_asks(environment, which)) or await find_run(environment, run)
        question = await approvals.choose(store, which)
        await approvals.answer(store, question, given := answer_to(question))
        return question, given

    question, given = trio.run(main)
    if output is not Format.TEXT:
        show_json({"question": question, "allowed": given.allowed, "always": given.always, "answers": given.answers})
    elif given.allowed and given.answers:
        show(f"Answered {question.agent}: {'; '.join(given.answers)}")
    else:
        verb = "Allowed" if given.allowed else "Denied"
        subject = question.block.action if question.block else f"{question.tool} {question.detail}"
        show(f"{verb} for {question.agent}: {one_line(subject, 200)}")
        if question.block and (given.always or given.for_run):
            span = "Saved in your settings for this project" if given.always else "Until the run ends"
            show(f"{span}: {as_json(question.block.settings)}")
        elif given.always or given.for_run:
            show(f"Until the run ends, these pass: {listing(question.always)}")


@reports
def trust(
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the trust back.")] = False,
    only_show: Annotated[bool, typer.Option("--show", help="Change nothing.")] = False,
    *,
    output: Format,
) -> None:
    """Let this repository's own hooks, allow rules, mode, commands and endpoint count, until they change.

    Examples:
      orchestrate trust --show
      orchestrate trust
      orchestrate trust --revoke
    """
    if revoke and only_show:
        raise UsageError("--show changes nothing, and --revoke does. Give one of them.")

    async def main() -> tuple[trusting.Offer, bool]:
        home = orchestrate_home(os.environ)
        _, offer = await Configurator(Path.cwd(), os.environ).settings()
        if not only_show:
            await trusting.remember(home, offer.project, None if revoke else offer.digest)
        return offer, await trusting.trusted_digest(home, offer.project) == offer.digest

    offer, is_trusted = trio.run(main)
    if output is not Format.TEXT:
        show_json({"project": str(offer.project), "trusted": is_trusted, "settings": offer.items})
    elif not offer.items:
        show(f"{offer.project} has no settings that need trust.")
        show(f"Your own MCP servers start {'in it' if is_trusted else 'outside it, until you trust it'}.")
    else:
        show(f"{offer.project} is {'trusted. These count' if is_trusted else 'not trusted. These do not count'}:")
        show(*(plain(f"  {item}", "cyan") for item in offer.items))
        show(plain(f"To change that: orchestrate trust{' --revoke' if is_trusted else ''}", "dim"))


@app.command()
@takes_options("permissions explain")
@reports
def explain(
    call: Annotated[str, typer.Argument(metavar="CALL", help="Such as 'Bash(git push)' or 'Edit(src/app.py)'.")],
    *,
    options: Chosen,
    output: Format,
) -> None:
    """Show what would be decided about a call of `exec`'s main agent here, and why. Nothing is run.

    Examples:
      orchestrate permissions explain 'Bash(npm test && git push)'
      orchestrate permissions explain 'Edit(src/app.py)' --sandbox off
    """
    directory, home = Path.cwd().resolve(), user_home(os.environ)
    attempt = _attempt(well_formed(call), directory)
    configuration = trio.run(Configurator(directory, os.environ).configure, options, {})
    policy, settled, state = configuration.policy, configuration.options, Home.locate(os.environ).path
    agent_paths = AgentPaths(directory, state, directory, directory, home, Path(policy.project))
    mode = settled.permission_mode or "default"
    decision = decide(
        policy.permissions(mode, agent_paths, tuple(filter(None, (settled.verify, settled.setup)))), attempt
    )
    behaviour, reason = decision.behaviour, decision.reason
    if behaviour == "ask" and mode == "dontAsk":
        behaviour, reason = "deny", f"{reason} The mode dontAsk denies what would be asked."
    elif behaviour == "ask" and mode == "auto" and not decision.is_firm:
        reason += " In the mode auto, a model answers."
    show(*(plain(warning, "yellow") for warning in configuration.warnings), stderr=True)
    if output is not Format.TEXT:
        facts = {"mode": mode, "sandbox": policy.is_sandboxed, "always": decision.suggestions}
        show_json({"decision": behaviour, "reason": reason, **facts})
        return
    show(plain(f"{behaviour}: ", f"bold {_COLOURS[behaviour]}") + plain(reason))
    if decision.suggestions:
        show(f"To let it pass, allow: {listing(decision.suggestions)}")
    hooks = ", and hooks may decide otherwise" if policy.hooks else ""
    show(plain(f"The mode is {mode}, the sandbox is {'on' if policy.is_sandboxed else 'off'}{hooks}.", "dim"))


def _attempt(call: str, directory: Path) -> Attempt:
    found = re.fullmatch(r"\s*([\w.-]+)\s*(?:\((.*)\))?\s*", call, re.DOTALL)
    tool = parse_rule(found[1], "deny", "", Anchors(*[directory] * 4), TOOL_NAMES).tool if found else ""
    if not (found and is_known_tool(tool, TOOL_NAMES)):
        raise UsageError(f"{one_line(call)!r} is not a call of a tool. Write it like 'Bash(git push)' or 'Read(.env)'.")
    if not (subject := found[2] or "") and tool in ("Bash", "Agent", "WebFetch", *READERS, *EDITORS):
        raise UsageError(f"Say what {tool} is called on, like '{tool}(…)'.")
    accesses: list[Access] = []
    if tool == "Bash":
        return Attempt(tool, [RunsCommand(subject, directory)], {"command": subject})
    if tool in (*READERS, *EDITORS):
        path = Path(os.path.normpath(directory / os.path.expanduser(subject)))  # noqa: PTH111
        accesses = [(ReadsPath if tool in READERS else WritesPath)(Path(os.path.realpath(path)), path)]
    elif tool == "Agent":
        accesses = [StartsAgent(subject)]
    elif tool == "WebFetch":
        try:
            accesses = [Url.parse(subject.removeprefix("domain:")).access]
        except ToolError as error:
            raise UsageError(str(error)) from error
    return Attempt(tool, accesses)
