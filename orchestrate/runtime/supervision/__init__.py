"""Keeping agents running: hiring, restarts, and clearing up after them."""
