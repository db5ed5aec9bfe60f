"""The tools that need a run, such as spawning, the board and messages. `toolset.py` lists all tools."""
