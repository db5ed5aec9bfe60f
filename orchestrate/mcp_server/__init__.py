"""`orchestrate mcp serve`: runs, the board and guests, for a client that is a model and not the user."""
