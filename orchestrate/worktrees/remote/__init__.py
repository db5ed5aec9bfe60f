"""The git remote through which a run's machines share code. Start at `remote.py`."""
