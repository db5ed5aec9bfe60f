"""A client of MCP servers. Only `client` and `transports` import the `mcp` package, which takes a second."""
