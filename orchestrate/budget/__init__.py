"""Money: the rules of reservations, the account that processes share, and the ledger."""
