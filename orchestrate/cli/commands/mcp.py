"""`orchestrate mcp`: the Model Context Protocol, in both directions."""

import typer

_HELP = """Work with MCP servers and clients.

Examples:
  orchestrate mcp list
"""

app = typer.Typer(no_args_is_help=True, help=_HELP)
