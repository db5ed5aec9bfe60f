"""The commands that show how this machine and this repository are set up."""

import os
from pathlib import Path
from typing import Any

import trio
import typer
from rich.padding import Padding

from orchestrate.cli.flags import reports, takes_options
from orchestrate.cli.terminal import Format, plain, show, show_json, state_label
from orchestrate.runtime.doctor import Doctor
from orchestrate.runtime.library import find_definitions
from orchestrate.text import one_line


@reports
def agents(*, output: Format) -> None:
    """List the agent definitions that apply here.

    Examples:
      orchestrate agents
      orchestrate agents --json
    """
    library = trio.run(find_definitions, Path.cwd(), os.environ)
    show(*(plain(warning, "yellow") for warning in library.warnings), stderr=True)
    definitions = library.definitions.values()
    if output is not Format.TEXT:
        fields = ("name", "description", "tools", "disallowed_tools", "model", "source")
        show_json([{name: getattr(each, name) for name in fields} for each in definitions])
        return
    for each in definitions:
        tools = "all tools" if each.tools is None else ", ".join(each.tools) or "no tools"
        tools += f" except {', '.join(each.disallowed_tools)}" if each.disallowed_tools else ""
        show(
            plain(each.name, "bold") + plain(f"  {each.source}", "dim"),
            Padding.indent(plain(one_line(each.description, 200)), 2),
            Padding.indent(plain(tools + (f" · {each.model}" if each.model else ""), "dim"), 2),
        )


@takes_options("model", "provider", "base_url")
@reports
def doctor(*, options: dict[str, Any], output: Format) -> None:
    """Check git, this repository, the key and the model. It costs nothing.

    Examples:
      orchestrate doctor
      orchestrate doctor --provider openai --model qwen3:8b --base-url http://localhost:11434/v1
    """
    findings = trio.run(Doctor(Path.cwd(), os.environ, options).examine)
    healthy = all(finding.status != "error" for finding in findings)
    if output is Format.TEXT:
        for finding in findings:
            label = state_label(finding.status)
            label.align("left", 8)
            show(plain(f"{finding.name:<11}", "bold") + label + plain(finding.detail.replace("\n", "\n" + " " * 19)))
    else:
        show_json({"ok": healthy, "checks": findings})
    raise typer.Exit(0 if healthy else 1)
