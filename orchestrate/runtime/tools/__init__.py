"""The tools that need a run: spawning, the board, messages, skills, memory and the web."""
