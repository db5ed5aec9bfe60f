"""What a process holds only while it works on a run: metered models and MCP servers."""
