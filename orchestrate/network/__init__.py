"""How our own clients reach the network: the user's proxies and certificates."""
