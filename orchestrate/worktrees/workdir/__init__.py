"""One agent's working directory: making it, setting it up and resetting it. Start at `worktree.py`."""
