"""Many agents at work on one run. Each folder imports only from those that `pyproject.toml` lists after it."""
