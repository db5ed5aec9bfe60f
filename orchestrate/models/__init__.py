"""Message types, the provider, retries and the model catalogue."""
