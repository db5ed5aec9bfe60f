"""`orchestrate mcp`: the Model Context Protocol, in both directions."""

import os
from pathlib import Path
from typing import Annotated

import trio
import typer
from rich.padding import Padding

from orchestrate.cli.arguments.flags import reports, takes_options
from orchestrate.cli.commands.serve import serve
from orchestrate.cli.output.terminal import Format, plain, show, show_json, state_label
from orchestrate.config.options import Chosen
from orchestrate.control.mcp_logins import change_login
from orchestrate.control.mcp_survey import survey
from orchestrate.text import listing, plural

_HELP = """Work with MCP servers and clients.

Examples:
  orchestrate mcp list
  orchestrate mcp login tracker
  orchestrate mcp serve --budget 10
"""

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The server, as `orchestrate mcp list` names it.")]

app = typer.Typer(no_args_is_help=True, help=_HELP)


@app.command("list")
@takes_options("mcp list")
@reports
def list_(*, options: Chosen, output: Format) -> None:
    """Start the MCP servers that apply here, and show what each offers.

    It exits with 1 if one fails.

    Examples:
      orchestrate mcp list
      orchestrate mcp list --mcp-config servers.json --json
    """
    servers, warnings = trio.run(survey, Path.cwd(), os.environ, options)
    show(*(plain(warning, "yellow") for warning in warnings), stderr=True)
    if output is not Format.TEXT:
        show_json(servers)
    elif not servers:
        show("There are no MCP servers here. They go in .mcp.json, or in mcp.json in ORCHESTRATE_HOME.")
    for each in servers if output is Format.TEXT else ():
        origin = f"  {each.transport} · {each.source}" + (f" · only for {each.agent}" if each.agent else "")
        show(plain(f"{each.name}  ", "bold") + state_label(each.status) + plain(origin, "dim"))
        offers = {"tool": each.tools, "prompt": [f"/{name}" for name in each.prompts]}
        lines = [f"{plural(len(names), noun)}: {listing(names, 12)}" for noun, names in offers.items() if names]
        show(*(Padding.indent(plain(line), 2) for line in (*lines, each.error) if line))
    raise typer.Exit(1 if any(each.status == "failed" for each in servers) else 0)


@app.command()
@takes_options("mcp login")
def login(name: _Name, *, options: Chosen) -> None:
    """Log in to a remote MCP server, in your browser.

    Runs then use the login and keep it fresh. Agents cannot read it.

    Examples:
      orchestrate mcp login tracker
    """
    from orchestrate.tools.mcp.oauth import log_in  # Late: the `mcp` package takes a second.

    trio.run(change_login, log_in, name, Path.cwd(), os.environ, options)
    show(plain(f"You are logged in to {name}."))


@app.command()
@takes_options("mcp logout")
def logout(name: _Name, *, options: Chosen) -> None:
    """Delete your login to a remote MCP server, and ask the server to revoke it.

    Examples:
      orchestrate mcp logout tracker
    """
    from orchestrate.tools.mcp.oauth import log_out

    is_revoked = trio.run(change_login, log_out, name, Path.cwd(), os.environ, options)
    if is_revoked is None:
        show(plain(f"You are not logged in to {name}."))
    else:
        rest = "" if is_revoked else " Its tokens are deleted here, but the server did not revoke them."
        show(plain(f"You are logged out of {name}.{rest}"))


app.command()(serve)
