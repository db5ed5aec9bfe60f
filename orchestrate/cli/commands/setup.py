"""The commands that show how this machine and this repository are set up."""

import os
from pathlib import Path

import trio
import typer
from rich.padding import Padding

from orchestrate.cli.arguments.flags import reports, takes_options, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.cli.output.terminal import Format, plain, show, show_json, state_label
from orchestrate.config.configuration import Configurator
from orchestrate.config.library import find_definitions
from orchestrate.config.options import Chosen
from orchestrate.control.doctor import Doctor
from orchestrate.extensions.skills.skill import Skill
from orchestrate.text import one_line


@takes_options("agents")
@reports
def agents(*, options: Chosen, output: Format) -> None:
    """List the agent definitions that apply here.

    Examples:
      orchestrate agents
      orchestrate agents --json
    """
    library = trio.run(find_definitions, Path.cwd(), os.environ, (), options.get("plugin_dir", ()))
    show(*(plain(warning, "yellow") for warning in library.warnings), stderr=True)
    definitions = library.definitions.values()
    installed = {each.name: bool(each.installed_at(os.environ)) for each in definitions if each.is_ready_made_agent}
    if output is not Format.TEXT:
        fields = ("name", "description", "tools", "disallowed_tools", "model", "source")
        show_json(
            [
                {name: getattr(each, name) for name in fields}
                | ({"installed": installed[each.name]} if each.name in installed else {})
                for each in definitions
            ]
        )
        return
    for each in definitions:
        tools = "all tools" if each.tools is None else ", ".join(each.tools) or "no tools"
        tools += f" except {', '.join(each.disallowed_tools)}" if each.disallowed_tools else ""
        if each.name in installed:
            tools = "installed" if installed[each.name] else f"not installed: {each.program} is not on PATH"
        show(
            plain(each.name, "bold") + plain(f"  {each.source}", "dim"),
            Padding.indent(plain(one_line(each.description, 200)), 2),
            Padding.indent(plain(tools + (f" · {each.model}" if each.model else ""), "dim"), 2),
        )


@takes_options("skills")
@reports
def skills(*, options: Chosen, output: Format) -> None:
    """List the skills and commands that apply here.

    Examples:
      orchestrate skills
      orchestrate skills --plugin-dir ../my-plugin --json
    """
    settings, _ = trio.run(Configurator(Path.cwd(), os.environ).settings, options.get("plugin_dir", ()))
    show(*(plain(warning, "yellow") for warning in settings.extensions.warnings), stderr=True)
    found = [skill for _, skill in sorted(settings.extensions.namespace.skills.items())]
    if output is not Format.TEXT:
        show_json([_facts(skill) for skill in found])
        return
    if not found:
        show("There are no skills here. Write one as .orchestrate/skills/NAME/SKILL.md, or give --plugin-dir.")
    for each in found:
        terms = (
            not each.is_for_model and "not for the model",
            not each.is_for_user and "not a slash command",
            each.agent and f"in a subagent ({each.agent})",
            each.paths and f"for {', '.join(each.paths)}",
            each.model,
            *(f"{rule.behaviour} {rule.text}" for rule in each.rules),
        )
        lines = (plain(one_line(each.description, 200)), plain(" · ".join(map(str, filter(None, terms))), "dim"))
        show(
            plain(f"/{each.name}", "bold") + plain(f"{each.hint and ' '}{each.hint}  {each.source}", "dim"),
            *(Padding.indent(line, 2) for line in lines if line),
        )


def _facts(skill: Skill) -> dict[str, object]:
    return {
        **{name: getattr(skill, name) for name in ("name", "description", "source", "model", "agent", "paths")},
        "argument_hint": skill.hint or None,
        "user_invocable": skill.is_for_user,
        "model_invocable": skill.is_for_model,
        "allowed_tools": [rule.text for rule in skill.rules if not rule.restricts],
        "disallowed_tools": [rule.text for rule in skill.rules if rule.restricts],
    }


@takes_options("doctor")
@uses_store
@reports
def doctor(*, environment: Environment, options: Chosen, output: Format) -> None:
    """Check git, this repository, the key and the model. It costs nothing.

    Examples:
      orchestrate doctor
      orchestrate doctor --provider bedrock
    """
    findings = trio.run(Doctor(Path.cwd(), environment, options).examine)
    healthy = all(finding.status != "error" for finding in findings)
    if output is Format.TEXT:
        for finding in findings:
            label = state_label(finding.status)
            label.align("left", 8)
            show(plain(f"{finding.name:<11}", "bold") + label + plain(finding.detail.replace("\n", "\n" + " " * 19)))
    else:
        show_json({"ok": healthy, "checks": findings})
    raise typer.Exit(0 if healthy else 1)
