"""MCP servers in a run: where they come from, and who may use them. docs/mcp.md is their manual."""
