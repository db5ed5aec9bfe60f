"""`orchestrate mcp serve`: runs, their boards and their mail as tools for an MCP client."""
