"""Durable inboxes with priorities and acknowledgement."""
