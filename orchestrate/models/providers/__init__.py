"""Each provider's wire format and client. Start at `switchboard.py`."""
