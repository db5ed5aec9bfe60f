"""Fetching a page, and turning it into text."""
