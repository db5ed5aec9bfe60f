"""Checks on options and tasks that need no repository and no model. What they refuse costs nothing."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from orchestrate.config.names import RESERVED_NAMES
from orchestrate.config.options import MODEL_OPTIONS, OPTIONS, Options, flag_of
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.models.catalogue import Catalogue
from orchestrate.tasks.task import TaskSpec
from orchestrate.text import did_you_mean, listing
from orchestrate.worktrees.workdir.isolation import check_setup_is_local

TOOL_NAMES = (
    *("Agent", "Bash", "Edit", "EnterWorktree", "ExitWorktree", "Glob", "Grep", "Merge", "Read", "SendMessage"),
    *("TaskCreate", "TaskGet", "TaskList", "TaskOutput", "TaskStop", "TaskUpdate", "TeamCreate", "TeamDelete"),
    *("Skill", "TodoWrite", "Write", "EnterPlanMode", "ExitPlanMode", "AskUserQuestion", "NotebookEdit", "Memory"),
    *("WebFetch", "WebSearch", "ToolSearch", "ListMcpResources", "ReadMcpResource", "Diff", "TeamNote"),
)


def settle_options(options: Options, catalogue: Catalogue, own_tools: Sequence[str]) -> Options:
    """Return the options with aliases and spellings resolved, or refuse them."""
    _check_aliases_have_meaning(options, catalogue)
    options = replace(
        options,
        provider=catalogue.provider,
        model=catalogue.resolve(options.model),
        lead_model=options.lead_model and catalogue.resolve(options.lead_model),
        review_model=options.review_model and catalogue.resolve(options.review_model),
        fallback_model=options.fallback_model and catalogue.resolve(options.fallback_model),
        tools=None if options.tools is None else _tool_names("--tools", options.tools, [*TOOL_NAMES, *own_tools]),
    )
    if any(math.isnan(getattr(options, name) or 0) for name, option in OPTIONS.items() if option.value == "SECONDS"):
        raise UsageError("A time limit must be a number of seconds.")
    if options.hard_budget is not None and not 0 < options.hard_budget < math.inf:
        raise UsageError("--budget must be an amount of US dollars above zero, such as 5 or 0.50, or none.")
    if not options.model:
        raise UsageError("--model is empty. Give a model's id, or sonnet, opus, haiku or fable.")
    for model in filter(None, (getattr(options, name) for name in MODEL_OPTIONS)):
        check_model(model, options, catalogue)
    for flag, command in (("--verify", options.verify), ("--setup", options.setup)):
        if command is not None and not command.strip():
            raise UsageError(f"{flag} is empty. Give a command, or leave the option out.")
    check_setup_is_local(options.setup or "")
    if options.allow_failing_base and not options.verify:
        raise UsageError("--allow-failing-base needs a check to apply to. Add --verify COMMAND.")
    if options.coordinator and (options.agent or options.isolated or options.system_prompt):
        raise UsageError("--coordinator has its own prompt and worktree. Leave out --agent and --system-prompt.")
    if options.base_url and re.match(r"[^/]*//[^/]*@", options.base_url):
        raise UsageError(
            "--base-url is stored with the run, so it cannot hold a password. "
            "Use the provider's variable, such as ANTHROPIC_BASE_URL."
        )
    return options


def _check_aliases_have_meaning(options: Options, catalogue: Catalogue) -> None:
    if catalogue.kind(catalogue.provider) != "openai":
        return
    for name in MODEL_OPTIONS:
        if (alias := (getattr(options, name) or "").strip().lower().removesuffix("[1m]")) in catalogue.aliases:
            raise UsageError(
                f"The provider {catalogue.provider} has no {alias}. Give {flag_of(name)} the id of one of "
                f"its models, or write anthropic:{alias}."
            )


def check_model(model: str, options: Options, catalogue: Catalogue) -> None:
    if why := catalogue.why_barred(model):
        raise UsageError(why)
    if options.effort and not catalogue.supports(model, options.effort):
        raise UsageError(f"{model} does not support --effort {options.effort}. Leave it out, or choose another model.")
    if options.hard_budget and catalogue.facts(model) is None:
        raise UsageError(price_is_missing(model))


def price_is_missing(model: str) -> str:
    return (
        f"The price of {model} is not known, so --budget cannot hold for it. Choose another model, or add its price "
        "per million tokens (0 for a local one) to settings.json in ORCHESTRATE_HOME: "
        + json.dumps({"models": {model: {"input": 2, "output": 10}}})
    )


def find_definition(definitions: Mapping[str, Definition], name: str) -> Definition:
    if found := next((each for key, each in definitions.items() if key.lower() == name.lower()), None):
        return found
    raise UsageError(
        f"The agent type {name!r} is not defined.{did_you_mean(name, definitions)} "
        f"There are: {listing(definitions, 30)}."
    )


def check_task(task: TaskSpec, definitions: Mapping[str, Definition]) -> None:
    label = f"Task {task.id or task.subject!r}"
    if task.agent is not None:
        try:
            find_definition(definitions, task.agent)
        except UsageError as error:
            raise UsageError(f"{label}: {error}") from error
    if task.assignee is not None and task.assignee.lower() in RESERVED_NAMES:
        raise UsageError(f"{label} has the owner {task.assignee!r}, which is a reserved name. Choose another.")


def check_may_stay(role: Definition | None) -> None:
    """For an agent on the driver's machine."""
    if role and role.is_remote:
        raise UsageError(
            f"The agent type {role.name!r} has `isolation: remote`, so it cannot work on this machine. "
            "Spawn it with the Agent tool, or give it tasks in a run with --backend remote."
        )


def _tool_names(flag: str, values: Iterable[str], known: Sequence[str]) -> tuple[str, ...]:
    by_lower_case = {name.lower(): name for name in known}
    names = []
    for value in values:
        if "(" in value:
            raise UsageError(f"{flag} takes whole tools, such as Bash. Put the pattern {value!r} in --allow.")
        for word in value.replace(",", " ").split():
            if word.lower().startswith("mcp__"):
                by_lower_case[word.lower()] = f"mcp__{word[5:]}"
            if word.lower() not in by_lower_case:
                suggestion = did_you_mean(word, known) or f" The tools are: {', '.join(known)}."
                raise UsageError(f"{flag}: there is no tool {word!r}.{suggestion}")
            names.append(by_lower_case[word.lower()])
    return tuple(names)


def check_schema(schema: dict[str, Any]) -> None:
    from jsonschema import SchemaError, validators

    try:
        validators.validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise UsageError(
            f"--json-schema is not a valid JSON Schema: {error.message} (at {error.json_path})."
        ) from error
    if outside := re.search(r'"\$ref":"([^#"][^"]*)"', msgspec.json.encode(schema).decode()):
        raise UsageError(f"--json-schema refers to {outside[1]}, and nothing is fetched. Put that part under $defs.")
