"""Many agents: the lead, the pool of teammates, landing, and the tools they coordinate with."""
