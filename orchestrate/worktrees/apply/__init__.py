"""Merging a run's result into the user's checkout, whole or not at all."""
