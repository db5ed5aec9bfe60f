"""One agent as a member of a run, and what plugs into it."""
