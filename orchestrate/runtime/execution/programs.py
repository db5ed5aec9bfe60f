"""Agents that are commands: where one may be used, who may choose it, and how it gets its prompt."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from orchestrate.config.policy import Policy
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.policy.decision import Decision, by_rule
from orchestrate.policy.judgement import as_refusal
from orchestrate.policy.permissions import Permissions
from orchestrate.policy.rules import EDITORS, READERS, Rule
from orchestrate.runs.run import Run
from orchestrate.tasks.task import ANY_GUEST, Task, TaskSpec
from orchestrate.text import listing

_PLACEHOLDER = "{prompt}"
_AS_ARGUMENT = re.compile(r"(--?[\w-]+=)?\{prompt\}")
_AS_WRITTEN = re.compile(r"""(?<!\S)(["']?)(--?[\w-]+=)?(["']?)\{prompt\}\3\1(?![^\s;&|)<>])""")
_UNENFORCEABLE = ("Bash", "WebFetch", *READERS, *EDITORS)


def role_for(run: Run, task: TaskSpec | None) -> Definition | None:
    """With no model of ours behind the lead, there may be none for a definition that it names."""
    named = run.definition(task.agent) if task and task.agent else None
    usual = run.definition(run.options.agent) if run.options.agent and run.record.kind == "run" else None
    is_leads_choice = isinstance(task, Task) and task.creator and run.options.lead_agent
    return usual if not named or (is_leads_choice and usual and usual.command and not named.command) else named


def chosen_agents(run: Run) -> list[Definition]:
    """Those that the user gave a seat in a swarm."""
    options = run.options
    names = (options.agent, options.lead_agent, options.review_agent) if run.record.kind == "run" else ()
    return [run.definition(name) for name in names if name]


async def outside_agents_of(run: Run) -> list[str]:
    """Those that the run is known to use."""
    named = {(task.agent or "").lower() for task in (await run.store.board.read()).tasks.values()} | {"reviewer"}
    roles = [*chosen_agents(run), *(each for each in run.definitions.values() if each.name.lower() in named)]
    return list(dict.fromkeys(each.name for each in roles if each.protocol))


def about_installed_agents(run: Run) -> str:
    """Advice for a user with no key."""
    ready = (each for each in run.definitions.values() if each.is_ready_made_agent)
    if not (found := [each.name for each in ready if each.installed_at(run.environment)]):
        return ""
    return (
        f"Or use a coding agent that is installed here ({listing(found)}), which needs no key of ours:\n"
        f'  orchestrate run "GOAL" --agent {found[0]}'
    )


def uses_model(run: Run, tasks: Iterable[Task]) -> bool:
    """Not if the lead, if there is one, and all who do the work are other agents, programs and guests."""
    if run.record.kind != "run":
        return True
    usual = role_for(run, None)
    if run.record.prompt is not None and not (run.options.lead_agent and usual and usual.command):
        return True
    return not all(_is_for_outsider(run, task) for task in tasks if not (task.already_done or task.is_plain_sync))


async def has_outsiders_work(run: Run) -> bool:
    """Such work leaves no trace in the ledger."""
    has_guests = any(member.is_guest for member in (await run.store.roster.read()).members.values())
    tasks = (await run.store.board.read()).tasks.values()
    return has_guests or any(task.fence and _is_for_outsider(run, task) for task in tasks)


def check_is_no_program(role: Definition | None) -> None:
    if role and role.command:
        raise UsageError(
            f"The agent type {role.name!r} is a program, which works only as a teammate. "
            "Give it to `run --agent`, name it as the agent of a task, or spawn it with a name in a team."
        )


def script_for(role: Definition, prompt_file: Path) -> str:
    """The prompt reaches the shell only as a variable's value or as input, so none of it is ever read as code."""
    command, file = role.command or "", shlex.quote(str(prompt_file))
    if _PLACEHOLDER not in command:
        return f"exec <{file}\n{command}"
    return f"orchestrate_prompt=$(cat {file})\n" + _AS_WRITTEN.sub(r'\2"$orchestrate_prompt"', command)


def why_unusable(role: Definition, policy: Policy) -> str | None:
    command = role.command or ""
    if role.protocol and _PLACEHOLDER in command:
        return f"{role.source}: this agent gets its prompts over its protocol. Remove {_PLACEHOLDER}."
    if command and policy.ceiling and role.name not in policy.ceiling.definitions:
        return f"The agent type {role.name!r} is a program, and a worker runs only those that it defines itself."
    if command and role.is_repository and command not in policy.programs:
        return (
            f"The agent type {role.name!r} runs a command that this repository supplies ({role.source}), which is "
            "not trusted. To see it and trust it: orchestrate trust"
        )
    is_argument = all(_AS_ARGUMENT.fullmatch(word) for word in _words_with_prompt(command))
    if _PLACEHOLDER in command and (_PLACEHOLDER in _AS_WRITTEN.sub("", command) or not is_argument):
        return (
            f"{role.source}: {_PLACEHOLDER} must be an argument of its own, or the value of --option={_PLACEHOLDER}. "
            "Put other words below the front matter, and they come first in the prompt."
        )
    return None


def check_programs(run: Run, tasks: Iterable[TaskSpec]) -> None:
    named = [run.definition(name) for name in dict.fromkeys(task.agent for task in tasks) if name]
    for role in (*chosen_agents(run), *named):
        if problem := why_unusable(role, run.policy):
            raise UsageError(problem)
        if role.is_ready_made_agent and run.options.backend != "remote" and not role.installed_at(run.environment):
            raise UsageError(
                f"The agent {role.name} is not installed: {role.program} is not on PATH. {role.description}."
            )


def refusal_of(
    role: Definition, permissions: Permissions, *, is_users_choice: bool, lacks_sandbox: bool = False
) -> Decision | None:
    """A program keeps the user's home and network, and obeys no rule. So where our agents may not, the user decides."""
    if permissions.ceiling and (finding := refusal_of(role, permissions.ceiling, is_users_choice=False)):
        return as_refusal(finding)
    command = " ".join((role.command or "").split())
    if rule := permissions.restriction(lambda rule: bool(rule.specifier) and rule.matches_command(command)):
        return by_rule(rule, command)
    if permissions.first("allow", lambda rule: bool(rule.specifier) and rule.matches_agent(role.name)):
        return None

    def limits(rule: Rule) -> bool:
        return any(map(rule.is_about, _UNENFORCEABLE)) and not (is_users_choice and rule.specifier)

    mode = permissions.mode
    if rule := permissions.restriction(limits):
        limit = str(rule)
    elif is_users_choice or mode == "bypassPermissions":
        return None
    elif permissions.is_sandboxed or lacks_sandbox or mode in ("default", "dontAsk"):
        limit = "the sandbox of commands" if permissions.is_sandboxed else f"the mode {mode}"
    elif role.is_ready_made_agent:  # The user never defined it, and it would get their keys and spend their plan.
        limit = "the limit on spending"
    else:
        return None
    reason = f"{role.name} is a program, which {limit} cannot hold. To let it run: --allow 'Agent({role.name})'."
    return Decision("ask", reason, command, is_firm=True)


def _is_for_outsider(run: Run, task: Task) -> bool:
    return task.assignee == ANY_GUEST or bool((role := role_for(run, task)) and role.command)


def _words_with_prompt(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return [word for word in lexer if _PLACEHOLDER in word]
    except ValueError:  # With an open quote, nobody can tell where it stands.
        return [command]
