"""What particular programs do with their arguments: which only read, and which run another command."""
