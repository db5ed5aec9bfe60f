"""The names by which a run's own parts go in its roster and its mail. No agent can take one."""

LEAD = "lead"
MAIN = "main"
USER = "user"
RUNTIME = "runtime"
"""The inbox of the process that drives the run, and the sender of its mail."""
MERGE_QUEUE = "merge-queue"
RESERVED_NAMES = (LEAD, MAIN, USER, RUNTIME, MERGE_QUEUE)
