"""Staying with a run that this process drives: its progress, its questions and its input."""
