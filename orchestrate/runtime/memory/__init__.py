"""Notes that outlast a run: where they are kept, how they come back, and the tool that saves them."""
