"""One agent: its loop, its conversation and its prompt."""
