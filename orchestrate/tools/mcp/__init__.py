"""A client of MCP servers. Only `client`, `oauth` and `transports` import the `mcp` package, which takes a second."""
