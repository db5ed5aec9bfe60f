"""A run's private repository, its worktrees and its merge queue."""
