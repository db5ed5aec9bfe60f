"""From an agent's worktree to the run's branch: gates, the merge queue, and keeping what does not land."""
