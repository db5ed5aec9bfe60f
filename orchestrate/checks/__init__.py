"""Running a project's own set-up and checks in a worktree, and what their sandbox holds."""
