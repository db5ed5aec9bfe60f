"""What the user's shell and CLAUDE_ENV_FILE set up, for the commands of a run. Start at `setup.py`."""
