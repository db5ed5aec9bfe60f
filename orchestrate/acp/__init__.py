"""The Agent Client Protocol (ACP), version 1, for either side: JSON-RPC on a pair of streams, and its messages."""
