"""Locks, durable writes, logs and doorbells: what lets processes share state in a folder."""
