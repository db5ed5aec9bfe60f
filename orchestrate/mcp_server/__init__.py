"""What `mcp serve` does for its client, which is a model and not the user."""
