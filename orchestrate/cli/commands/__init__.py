"""One function per command. Each parses, calls the runtime, and prints."""
