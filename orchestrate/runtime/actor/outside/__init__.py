"""Another vendor's coding agent, which takes an actor's turns in place of our loop. Start at `agent.py`."""
