"""Checks on options and tasks that need no repository and no model. What they refuse costs nothing."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from orchestrate.errors import UsageError
from orchestrate.models.catalogue import Catalogue
from orchestrate.runtime.options import Options
from orchestrate.runtime.roster import RESERVED_NAMES
from orchestrate.tasks.task import TaskSpec
from orchestrate.text import did_you_mean

TOOL_NAMES = (
    *("Bash", "Edit", "Glob", "Grep", "Read", "SendMessage"),
    *("TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "TodoWrite", "Write"),
)
AGENT_TYPES = ("general-purpose", "worker")


def settle_options(options: Options, catalogue: Catalogue) -> Options:
    """Return the options with aliases and spellings resolved, or refuse them."""
    options = replace(
        options,
        model=catalogue.resolve(options.model),
        lead_model=options.lead_model and catalogue.resolve(options.lead_model),
        fallback_model=options.fallback_model and catalogue.resolve(options.fallback_model),
        tools=None if options.tools is None else _tool_names("--tools", options.tools),
        allow=_tool_names("--allow", options.allow),
        deny=_tool_names("--deny", options.deny),
    )
    if not options.model:
        raise UsageError("--model is empty. Give a model's id, or sonnet, opus, haiku or fable.")
    for model in filter(None, (options.model, options.lead_model, options.fallback_model)):
        check_effort(model, options, catalogue)
    for flag, command in (("--verify", options.verify), ("--setup", options.setup)):
        if command is not None and not command.strip():
            raise UsageError(f"{flag} is empty. Give a command, or leave the option out.")
    if options.allow_failing_base and not options.verify:
        raise UsageError("--allow-failing-base needs a check to apply to. Add --verify COMMAND.")
    if options.base_url and re.match(r"[^/]*//[^/]*@", options.base_url):
        raise UsageError("--base-url is stored with the run, so it cannot hold a password. Use ANTHROPIC_BASE_URL.")
    return options


def check_effort(model: str, options: Options, catalogue: Catalogue) -> None:
    if options.effort and not catalogue.supports(model, options.effort):
        raise UsageError(f"{model} does not support --effort {options.effort}. Leave it out, or choose another model.")


def check_task(task: TaskSpec) -> None:
    label = f"Task {task.id or task.subject!r}"
    if task.agent is not None and task.agent not in AGENT_TYPES:
        raise UsageError(
            f"{label} names the agent {task.agent!r}, which is not defined. Use {' or '.join(AGENT_TYPES)}."
        )
    if task.assignee is not None and task.assignee.lower() in RESERVED_NAMES:
        raise UsageError(f"{label} has the owner {task.assignee!r}, which is a reserved name. Choose another.")


def _tool_names(flag: str, values: Iterable[str]) -> tuple[str, ...]:
    by_lower_case = {name.lower(): name for name in TOOL_NAMES}
    names = []
    for value in values:
        if "(" in value:
            raise UsageError(f"{flag} takes whole tools, such as Bash. It cannot enforce the pattern in {value!r}.")
        for word in value.replace(",", " ").split():
            if word.lower() not in by_lower_case:
                suggestion = did_you_mean(word, TOOL_NAMES) or f" The tools are: {', '.join(TOOL_NAMES)}."
                raise UsageError(f"{flag}: there is no tool {word!r}.{suggestion}")
            names.append(by_lower_case[word.lower()])
    return tuple(names)
