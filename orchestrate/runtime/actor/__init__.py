"""One agent as a member of a run, and its parts. Start reading at `actor.py`."""
