"""`orchestrate mcp`: the Model Context Protocol, in both directions."""

import typer

from orchestrate.cli.commands.serve import serve

_HELP = """Work with MCP servers and clients.

Examples:
  orchestrate mcp list
  orchestrate mcp serve --budget 10
"""

app = typer.Typer(no_args_is_help=True, help=_HELP)
app.command()(serve)
