"""`orchestrate acp`: a chat as an editor sees it, over the Agent Client Protocol. Start reading at `server.py`."""
