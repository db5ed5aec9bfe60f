"""Makes sure that no child process outlives the one that started it. Start at `guard.py`."""
