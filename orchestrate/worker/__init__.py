"""`orchestrate worker`: a machine that hosts the agents of runs that were started elsewhere."""
