"""Skills at work: what an agent is shown of them, what using one does, and the terms that then hold."""
