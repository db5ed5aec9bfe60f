"""One agent: its loop, its conversation, and compaction."""
