"""Measures orchestrate beside its peers, with a scripted model. docs/design/performance.md has the figures."""
