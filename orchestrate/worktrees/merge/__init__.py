"""Merging agents' work: what is screened out, the queue, and where the result goes. Start at `queue.py`."""
