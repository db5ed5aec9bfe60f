"""Measures orchestrate beside its peers, with a scripted model. docs/performance.md has the figures."""
