"""Seeing to it that no process outlives whoever started it. Start reading at `guard.py`."""
