"""Starting, driving, resuming and finishing a run. Start at `launch.py`."""
